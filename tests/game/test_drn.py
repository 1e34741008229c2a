import gzip
import json
import lzma
import re
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import stormpy
from hypothesis import given, settings
from hypothesis import strategies as st
from storm_oracle import storm_risks

import shieldwall as sw
from shieldwall.errors import AmbiguityWarning, InputError, LimitError
from shieldwall.game.joint_graph import EXPANDED, FRONTIER, TERMINAL, JointGraph
from shieldwall.graph import drn_reader
from shieldwall.graph.drn import read_drn, write_drn
from shieldwall.limits import Limits

# Storm 2.0 exported these from one small model, with state valuations and two reward models.
SAMPLES = Path(__file__).parents[1] / "samples"
CLEAN = """@type: MDP
@parameters

@reward_models

@nr_states
2
@nr_choices
3
@model
state 0 init
\taction 0
\t\t0 : 0.75
\t\t1 : 0.25
\taction dash
\t\t1 : 1
state 1 unsafe
\taction 0
\t\t1 : 1
"""


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("drn") / "model.drn"

    def read_text(text, **options):
        path.write_bytes(text.encode())
        return read_drn(path, **options)

    return read_text


def described(graph):
    states = range(graph.state_count)
    return graph.starts.tolist(), [(graph.true_labels(s), sorted(graph.edges(s))) for s in states]


def test_a_file_is_the_graph_of_one_agent(read):
    graph = read(CLEAN)
    assert graph.action_counts == (2,) and graph.choice.tolist() == [[0, 1], [0, -1]]
    first = [((0,), 0, 0.75, None), ((0,), 1, 0.25, None), ((1,), 1, 1.0, None)]
    assert described(graph) == ([0], [(set(), first), ({"unsafe"}, [((0,), 1, 1.0, None)])])


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", " \n\n"),
        CLEAN.replace("\n\n", "\n").replace("\t", "").replace(" : ", ":").rstrip(),
        CLEAN.replace("\n", "\n// state 7 unsafe\n"),
        re.sub(r"(?m)^(?!state).*", r"\g<0> // state 7 unsafe", CLEAN),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("unsafe\n\taction 0", "unsafe"),
        CLEAN.replace("0.75", "[3/4, 0.75]").replace("0.25", "0.5/2"),
        CLEAN.replace("0.25", "$1").replace("@model", "@placeholders\n$0 : 1/4\n$1 : $0\n@model"),
        CLEAN.replace("0.75", "3/4").replace("0.25", "2.5E-1"),
        CLEAN.replace("1 : 0.25", "1 : 0.125\n1 : .125\n0 : 0.0e-5"),
        CLEAN.replace("unsafe", '"unsafe"').replace("@nr_choices\n3\n", ""),
    ],
)
def test_other_spellings_mean_the_same(read, text):
    assert described(read(text)) == described(read(CLEAN))


@pytest.mark.parametrize(
    ("name", "first_row"),
    [("mdp", [1 / 3, 2 / 3]), ("rational", [1 / 3, 2 / 3]), ("dtmc", [1 / 2, 1 / 6, 1 / 3])],
)
def test_what_storm_writes(name, first_row):
    graph = read_drn(SAMPLES / f"storm-{name}.drn")
    assert graph.label_names == ("unsafe", "deadlock") and graph.reward is None
    assert graph.probability[: graph.edge_start[1]] == pytest.approx(first_row, abs=1e-10)
    assert np.add.reduceat(graph.probability, graph.edge_start[:-1]) == pytest.approx(1, abs=1e-15)


def test_quoted_labels_several_starts_and_one_reward_model(read):
    text = CLEAN.replace("1 unsafe", '1 [2] "(a // b)" init').replace("dash", "dash [-1/2]")
    graph = read(text)
    assert graph.label_names == ("(a // b)",) and graph.start_weights.tolist() == [0.5, 0.5]
    assert graph.team_reward.tolist() == [0, -0.5, 2]


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        ("0.75\n\t\t1 : 0.25", "0.5\n1 : 0.4", 12, "state 0, action 0 sum to 0.9,"),
        ("0.75\n\t\t1 : 0.25", "1.2\n1 : 2.0", 12, "state 0, action 0 sum to 3.2,"),
        ("0.25", "0.2499999", 12, "sum to 0.9999999,"),
        ("dash\n\t\t1 : 1", "dash", 15, "state 0, action dash sum to 0,"),
        ("0.25", "-0.25", 14, "state 0, action 0 is negative"),
        ("0.25", "1e-400", 14, "too small"),
        *[("0.25", bad, 14, "expected a number") for bad in ("0,25", "nan", "1/0", "1e999", "p")],
        ("1 : 0.25", "1 0.25", 14, "found '1 0.25'"),
        ("1 : 0.25", "2 : 0.25", 14, "there is no state 2"),
        ("state 1", "state 0", 17, "expected state 1"),
        ("unsafe", "unsafe [1]", 17, "found '[1]' among the labels"),
        ("dash", "dash [1, 2", 15, "expected rewards"),
        ("0.25", "$3", 14, "not among the @placeholders"),
        ("0.25", "[0.3, 0.2]", 14, "runs backwards"),
        ("0.25", "[0.1, 0.2]", 12, "sum to 0.85 to 0.95,"),
        ("init\n\taction 0", "init", 12, "must follow an 'action'"),
        ("state 0 init\n", "", 11, "must follow a 'state'"),
        ("unsafe\n\taction 0\n\t\t1 : 1", "unsafe", 17, "state 1 has no action"),
        ("@nr_states\n2", "@nr_states\n3", 6, "cut off"),
        ("@nr_choices\n3", "@nr_choices\n4", 8, "cut off"),
        ("@nr_states\n2", "@nr_states\ntwo", 6, "whole number"),
        ("@nr_states\n2\n", "", 8, "@nr_states must come before"),
        ("MDP", "DTMC", 11, "state 0 has several actions"),
        ("dash", "dash [-1e300]", 15, "the reward -1e+300 is past"),
        ("MDP", "CTMC", 1, "must be MDP or DTMC"),
        ("MDP", "MDP\n@value_type: parametric", 2, "must be double or rational"),
        ("@parameters\n", "@parameters\np", 2, "parameters"),
        ("@model", "@modle", 10, "found '@modle'"),
        (CLEAN, "", 1, "without an @model"),
    ],
)
@pytest.mark.parametrize("block", [7, 2**20])
def test_mistakes_are_named_with_their_line(read, old, new, line, message, block, monkeypatch):
    monkeypatch.setattr(drn_reader, "_BLOCK", block)
    with pytest.raises(InputError, match=f"model.drn, line {line}: .*{re.escape(message)}"):
        read(CLEAN.replace(old, new))


@pytest.mark.parametrize("action", ["dash off [2]", "dash[2]", "[2]", "dash 0 : 1"])
def test_what_is_dropped_from_an_actions_line_draws_a_warning(read, action):
    text = CLEAN.replace("@reward_models\n", "@reward_models\ngain")
    with pytest.warns(AmbiguityWarning, match="with the reward 0"):
        read(text.replace("dash", action))
    assert read(text.replace("dash", "dash[1] [2] // [3]")).team_reward.tolist() == [0, 2, 0]


@pytest.mark.parametrize("share", ["0.000025", "[0.00002, 0.000025]"])
def test_a_successor_on_many_lines_is_rounded_once(read, share):
    graph = read(CLEAN.replace("1 : 0.25", f"1 : {share}\n" * 10_000))
    ends = graph.probability if graph.interval is None else graph.interval
    assert ends[1] == pytest.approx([0.2, 0.25] if "[" in share else 0.25, abs=1e-16, rel=0)


def test_files_that_cannot_be_used(read, tmp_path):
    with pytest.raises(InputError, match="no start state"):
        read(CLEAN.replace(" init", ""))
    with pytest.raises(LimitError, match="--max-states"):
        read(CLEAN.replace("\n2\n", "\n999999999999\n"))
    with pytest.raises(LimitError, match="--max-edges"):
        read(CLEAN, limits=Limits(max_edges=3))
    with pytest.raises(InputError, match="Cannot read"):
        read_drn(tmp_path / "absent.drn")


@pytest.mark.filterwarnings("ignore::shieldwall.errors.AmbiguityWarning")
@settings(max_examples=150, deadline=None)
@given(st.integers(0, len(CLEAN)), st.integers(0, 9), st.text('019 .-e/:[]"@\n\u0663', max_size=4))
def test_a_damaged_file_is_refused_or_is_a_graph(read, at, cut, inserted):
    try:
        graph = read(CLEAN[:at] + inserted + CLEAN[at + cut :])
    except InputError:
        return
    assert np.add.reduceat(graph.probability, graph.edge_start[:-1]) == pytest.approx(1)
    assert graph.successor.max() < graph.state_count


def with_header(states, body, value_type="double"):
    head = f"@type: MDP\n@value_type: {value_type}\n@parameters\n\n@reward_models\n\n"
    return f"{head}@nr_states\n{states}\n@nr_choices\n{body.count('action')}\n@model\n{body}"


@pytest.mark.filterwarnings("ignore::shieldwall.errors.AmbiguityWarning")
def test_labels_are_those_that_storm_finds(tmp_path):
    rng = np.random.default_rng(0)
    pieces = [*'ab"" \t,;#{}]!$=', "//", " ", "é"]
    texts = ["init", *("".join(rng.choice(pieces, rng.integers(9))) for _ in range(400))]
    body = "".join(f"state {i} {text}\n\taction 0\n\t\t0 : 1\n" for i, text in enumerate(texts))
    (path := tmp_path / "m.drn").write_text(with_header(len(texts), body), encoding="utf-8")
    graph, model = read_drn(path, reserved_labels=True), stormpy.build_model_from_drn(str(path))
    for state, text in enumerate(texts):
        assert graph.true_labels(state) == model.labeling.get_labels_of_state(state), text


@pytest.mark.parametrize("labels", ["unsafe // note", "unsafe, x", 'unsafe"', "unsafe\xa0"])
def test_labels_that_may_be_meant_otherwise_draw_a_warning(read, labels):
    with pytest.warns(AmbiguityWarning, match="as Storm reads it"):
        read(CLEAN.replace("unsafe", labels))


def test_rewards_as_storm_writes_them_beside_intervals(read):
    assert read(CLEAN.replace("dash", "dash [[2, 2]]")).team_reward.tolist() == [0, 2, 0]
    assert read(CLEAN.replace("dash", "dash [[1, 2]]")).reward is None


def test_reserved_labels_change_no_answer(tmp_path):
    (path := tmp_path / "m.drn").write_text(CLEAN.replace("init", "init shieldwall_terminal"))
    assert sw.risk(path).lower == 1
    assert sw.risk(path, formula="G(init -> X init)", horizon=1).upper == pytest.approx(0.25)


@pytest.mark.parametrize("spell", [repr, "{:.30f}".format, Fraction])
def test_numbers_are_rounded_correctly_across_blocks(read, spell, monkeypatch):
    monkeypatch.setattr(drn_reader, "_BLOCK", 1000)
    chances = np.random.default_rng(0).random(200).tolist()
    body = "".join(
        f"state {i} init\naction 0\n{(i + 1) % 200} : {spell(p)}\n{i} : {spell(1 - p)}\n"
        for i, p in enumerate(chances)
    )
    graph = read(with_header(200, body))
    assert graph.probability[::2].tolist() == chances
    assert graph.successor[1::2].tolist() == list(range(200))


@pytest.mark.parametrize("seed", range(4))
def test_intervals_give_storms_worst_case(tmp_path, seed):
    rng, body = np.random.default_rng(seed), ""
    for state in range(6):
        body += f"state {state}{' init' * (state == 0)}\n"
        for action in range(2):
            body += f"\taction {action}\n"
            successors = sorted([*rng.choice(6, 2, replace=False), 6, 7])
            for successor, p in zip(successors, rng.dirichlet([2] * 4), strict=True):
                body += f"\t\t{successor} : [{0.7 * p}, {min(1, 1.4 * p)}]\n"
    body += "state 6 unsafe\n\taction 0\n\t\t6 : [1, 1]\nstate 7\n\taction 0\n\t\t7 : [1, 1]\n"
    (path := tmp_path / "m.drn").write_text(with_header(8, body, "double-interval"))
    model = stormpy.build_model_from_drn[stormpy.Interval](str(path))
    for goal in "min", "max":
        query = stormpy.parse_properties(f'P{goal}=? [F "unsafe"]')[0]
        mode = stormpy.UncertaintyResolutionMode.MAXIMIZE
        wanted = stormpy.model_checking(model, query, uncertainty_resolution_mode=mode).get_value(0)
        found = sw.risk(path, maximal=goal == "max")
        assert found.converged and found.upper == pytest.approx(wanted, abs=1e-5)


@pytest.mark.parametrize(("suffix", "packer"), [("gz", gzip), ("xz", lzma)])
def test_packed_files(read, tmp_path, suffix, packer):
    wanted, path = read(CLEAN), tmp_path / f"m.drn.{suffix}"
    write_drn(wanted, path)
    assert stormpy.build_model_from_drn(str(path)).nr_choices == 3
    packed = path.read_bytes(), packer.compress(CLEAN.encode())
    for content in *packed, CLEAN.encode():
        path.write_bytes(content)
        assert described(read_drn(path)) == described(wanted)
    for content in packed:
        path.write_bytes(content[:-6])
        with pytest.raises(InputError, match="Cannot unpack"):
            read_drn(path)


@pytest.mark.parametrize("filler", ["1 : 0\n", "action 0\n", "\n", "x"])
@pytest.mark.parametrize("start", [CLEAN, ""], ids=["model", "header"])
def test_an_oversized_file_is_refused_before_its_end(tmp_path, monkeypatch, start, filler):
    monkeypatch.setattr(drn_reader, "_BLOCK", 1000)
    monkeypatch.setattr(drn_reader, "_MOST_TEXT", 10_000)
    cut_off = gzip.compress((start + filler * 10**6).encode())[:-10]
    (path := tmp_path / "m.drn.gz").write_bytes(cut_off)
    with pytest.raises(InputError, match=r"more than 50|limit|near its start|line 1: expected"):
        read_drn(path, limits=Limits(max_edges=50))


def test_a_prism_file_is_told_how_to_become_drn():
    with pytest.raises(InputError, match=r"storm --prism .* --exportbuild"):
        sw.risk("coin.nm")


@pytest.fixture
def game():
    """Two agents. Joint actions (0, 0) and (1, 1) share a row, and (1, 0) is not available."""
    return JointGraph(
        agents=("left", "right"),
        action_counts=(2, 2),
        label_names=("(a = b)", "a_b", "init", "1\nß"),
        states=np.arange(3)[:, None],
        kind=np.array([EXPANDED, TERMINAL, FRONTIER], np.int8),
        labels=np.array([[0, 1, 0, 0], [0, 0, 1, 1], [1, 0, 0, 0]], bool),
        starts=np.array([0]),
        start_weights=np.ones(1),
        choice=np.array([[0, 1, -1, 0], [-1] * 4, [-1] * 4]),
        row_start=np.array([0, 2, 2, 2]),
        edge_start=np.array([0, 3, 5]),
        successor=np.array([2, 0, 1, 1, 2]),
        probability=np.array([1 / 6, 1 / 2, 1 / 3, 1 - 1e-7, 1e-7]),
        reward=np.array([[1, 3]] * 5, np.float32),
    )


def test_storm_reads_joint_actions_and_plain_labels(game, tmp_path):
    write_drn(game, tmp_path / "game.drn")
    model = stormpy.build_model_from_drn(str(tmp_path / "game.drn"))
    assert (model.nr_states, model.nr_choices, list(model.initial_states)) == (3, 5, [0])
    assert model.labeling.get_labels_of_state(2) == {"a_b_2", "shieldwall_frontier"}
    assert storm_risks(model, label="a_b_2")[0] == pytest.approx(1e-7, abs=1e-9)
    assert storm_risks(model, label="a_b_2", maximal=True)[0] == pytest.approx(1 / 3, abs=1e-9)


def test_kinds_and_rewards_survive_the_trip(game, tmp_path):
    write_drn(game, tmp_path / "game.drn")
    graph = read_drn(tmp_path / "game.drn")
    assert graph.kind.tolist() == game.kind.tolist() and graph.edge_count == game.edge_count
    assert set(graph.label_names) == {"a_b_2", "a_b", "init_2", "label_1"}
    assert graph.team_reward == pytest.approx([2, 2, 2])


def test_a_graph_without_exact_probabilities_is_not_exported(game, tmp_path):
    for changes in {"probability": None}, {"interval": np.tile([0.0, 1.0], (5, 1))}:
        with pytest.raises(InputError, match="needs exact probabilities"):
            write_drn(replace(game, **changes), tmp_path / "game.drn")
    assert not list(tmp_path.iterdir())


@pytest.mark.reference
def test_reference_files_survive_the_trip_and_storm_agrees(reference_data, tmp_path):
    answers = json.loads((reference_data / "mdp/answers.json").read_text())
    assert answers
    for name, answer in answers.items():
        graph = read_drn(reference_data / "mdp" / name)
        assert (graph.state_count, graph.edge_count) == (answer["states"], answer["transitions"])
        write_drn(graph, tmp_path / name)
        assert described(read_drn(tmp_path / name)) == described(graph)
        risks = storm_risks(stormpy.build_model_from_drn(str(tmp_path / name)), horizon=20)
        assert risks[answer["initial"]] == pytest.approx(answer["pmin_20"], rel=1e-9, abs=0)
