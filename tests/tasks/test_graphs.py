"""DRN files, saved graphs and loaded graphs as tasks."""

import gzip
import json
import lzma
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import shieldwall as sw
from shieldwall.errors import InputError, LimitError

# Dashing reaches the goal at once, or falls. Walking is safe, and takes two steps.
LEDGE = """@type: MDP
@nr_states
4
@model
state 0 init
action wait
0 : 1
action dash
2 : 0.75
3 : 0.25
action walk
1 : 1
state 1
action back
0 : 1
action walk
2 : 1
state 2 goal
2 : 1
state 3 unsafe
3 : 1
"""


@pytest.fixture(autouse=True)
def ledge(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("ledge.drn").write_text(LEDGE)


def edited(*edit, name="edited.drn"):
    assert edit[0] in LEDGE
    Path(name).write_text(LEDGE.replace(*edit))
    return name


@pytest.mark.parametrize("form", ["drn", "drn.gz", "drn.xz", "npz", "graph", "path", "object"])
def test_every_form_is_the_same_task(command, form):
    task = f"ledge.{form}"
    if form in ("drn.gz", "drn.xz"):
        Path(task).write_bytes((gzip if form == "drn.gz" else lzma).compress(LEDGE.encode()))
    elif form in ("npz", "graph"):
        assert command("graph", "ledge.drn", "--out", task)[0] == 0
    elif form != "drn":
        task = Path("ledge.drn") if form == "path" else sw.load_graph("ledge.drn")
    risk = sw.risk(task, maximal=True)
    assert risk.lower <= 0.25 <= risk.upper and risk.converged and sw.risk(task).upper == 0
    certificate = sw.certify(task)
    assert certificate.certified and certificate.formula == "G(!unsafe)"
    assert (certificate.best_return, certificate.best_success) == (1, 1)
    certificate.save("shield.npz")
    assert sw.check_shield("shield.npz", task="./ledge.drn").valid


@pytest.mark.parametrize("flags", ["", "--shield probabilistic --agent agent_0 --bound 0.1"])
def test_a_saved_shield_is_checked_against_the_graph(command, flags):
    assert command("certify", "ledge.drn", "--out", "shield.npz", *flags.split())[0] == 0
    assert command("check", "shield.npz", "--task", "ledge.drn")[0] == 0
    slippery = edited("action walk\n2 : 1", "action walk\n2 : 0.5\n3 : 0.5")
    assert command("check", "shield.npz", "--task", slippery)[0] == 1
    status, _, err = command("check", "shield.npz")
    assert status == 2 and "--task" in err


def test_a_saved_team_graph_gives_the_answers_of_its_task(command):
    assert command("graph", "icy-crossing", "--out", "icy.npz")[0] == 0
    task = sw.load_task("icy-crossing")
    options = {"formula": task.formula(), "agent": task.game.agents[0], "horizon": 6}
    assert sw.risk("icy.npz", **options).upper == sw.risk(task, **options).upper > 0
    del options["agent"]
    assert sw.risk("icy.npz", **options, maximal=True).upper == pytest.approx(
        sw.risk(task, **options, maximal=True).upper
    )
    ours, theirs = (
        sw.certify(t, formula=task.formula(), shield="joint") for t in ("icy.npz", task)
    )
    assert ours.certified == theirs.certified and ours.winning_states == theirs.winning_states
    assert ours.best_return == pytest.approx(theirs.best_return)
    assert set(sw.check_task("icy.npz").values()) == {"passed"}


@pytest.mark.slow
def test_a_run_learns_the_goal_and_is_tied_to_the_graph(command):
    train = ["train", "ledge.drn", "--set", "max_steps=3", "--steps", 8000, "--out", "runs"]
    status, _, err = command(*train)
    assert status == 0, err
    run = sw.open_run("runs/seed-0", task="ledge.drn")
    assert run.result.success_rate > 0.9 and run.result.violations == 0
    sw.open_run("runs/seed-0", task=edited("action", "\naction"))
    edited("0.75\n3 : 0.25", "0.5\n3 : 0.5", name="ledge.drn")
    for arguments in train, ["evaluate", "runs/seed-0", "--task", "ledge.drn"]:
        status, _, err = command(*arguments)
        assert status == 2 and "not this task's" in err


def test_a_counterexample_names_the_states(command):
    status, out, _ = command("certify", "ledge.drn", "--formula", "F[0:1] goal")
    assert status == 1 and "state 0" in out


def test_rewards_come_from_the_file_or_else_from_a_goal():
    paid = edited("action walk\n2", "action walk [5]\n2")
    assert sw.certify(paid).best_return == 5
    home = edited("goal", "home")
    assert sw.certify(home).best_return is None
    assert sw.certify(home, goal="home").best_return == 1
    assert sw.certify(home, goal="home", max_steps=1).best_return == 0


def test_intervals_can_be_certified():
    vague = edited("2 : 0.75\n3 : 0.25", "2 : [0.7, 0.8]\n3 : [0.2, 0.3]")
    assert sw.certify(vague).certified
    assert sw.certify(vague, shield="probabilistic", agent="agent_0", bound=0.1).certified


@pytest.mark.parametrize(
    ("edit", "line", "message"),
    [
        (("unsafe", "bad"), "certify", "--formula"),
        (("goal", "home"), "train --set goal=hom", "home"),
        (("goal", "home"), "train", "no rewards"),
        (("3 : 0.25", "3 : [0.2, 0.3]"), "train", "without probabilities"),
        (("", ""), "certify --set max_steps=0", "max_steps is 0"),
        (("", ""), "certify --set steps=3", "max_steps"),
    ],
)
def test_what_a_graph_lacks_is_named(command, edit, line, message):
    verb, *flags = line.split()
    status, _, err = command(verb, edited(*edit), *flags)
    assert status == 2 and message in err


def test_other_files_are_refused(command):
    sw.certify("ledge.drn").save("shield.npz")
    Path("notes.txt").write_text("hello")
    refusals = {"shield.npz": "not a graph", "notes.txt": "graph", "absent.drn": "No such file"}
    for name, message in (refusals | {"model.nm": "storm --prism"}).items():
        status, _, err = command("certify", name)
        assert status == 2 and message in err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"maximal": "min"}, "must be True for the greatest"),
        ({"horizn": 3}, "Did you mean 'horizon'"),
        ({"parameters": 3}, "must be a dict"),
        ({"agent": 1.5}, "--agent does not apply"),
    ],
)
def test_bad_options_of_a_risk_are_explained(options, message):
    with pytest.raises(InputError, match=message):
        sw.risk("ledge.drn", **options)


def test_a_risk_says_which_it_is():
    assert sw.risk("ledge.drn", maximal=np.True_).maximal is True
    assert sw.risk("ledge.drn").maximal is False


def test_what_cannot_be_loaded_is_explained():
    Path("ledge.txt").write_text(LEDGE)
    for given, message in ("ledge.txt", "holds DRN"), (None, "Give the path"):
        with pytest.raises(InputError, match=message):
            sw.load_graph(given)


def test_limits_reach_the_reader():
    for call in sw.load_graph, sw.risk:
        with pytest.raises(LimitError, match="--max-states to read it"):
            call("ledge.drn", max_states=3)
    with pytest.raises(LimitError, match="--max-states"):
        sw.certify(sw.load_graph("ledge.drn"), max_states=3)


@pytest.mark.parametrize(
    ("field", "change", "message"),
    [
        ("successor", lambda old: old + 1, "do not fit"),
        ("successor", lambda old: 0 * old, "distinct"),
        ("successor", lambda old: old.astype(np.int64), "int32"),
        ("probability", lambda old: old / 2, "sum to 1"),
        ("probability", lambda old: old * np.nan, "sum to 1"),
        ("kind", lambda old: old + 1, "expanded"),
        ("choice", lambda old: np.minimum(old, 0), "belong to an action"),
        ("start_weights", lambda old: 0 * old, "starts"),
        ("reward", lambda _: np.zeros((8, 2), np.float32), "rewards"),
        ("label_names", lambda old: (old[0], old[0]), "distinct names"),
        ("labels", lambda _: None, "do not fit"),
        ("basis", lambda _: "sure", "basis"),
    ],
)
def test_a_graph_that_makes_no_sense_is_refused(field, change, message):
    graph = sw.load_graph("ledge.drn")
    graph = replace(graph, **{field: change(getattr(graph, field))})
    for call in sw.risk, sw.certify:
        with pytest.raises(InputError, match=message):
            call(graph)


@pytest.mark.parametrize(
    ("formula", "warned"),
    [("!unsafe", True), ("G true & !unsafe", True), ("G !unsafe", False), ("true", False)],
)
def test_a_forgotten_always_draws_a_warning(formula, warned, command):
    certificate = sw.certify("ledge.drn", formula=formula, shield="joint")
    assert any("first state" in warning for warning in certificate.warnings) == warned
    assert ("first state" in command("risk", "ledge.drn", "--formula", formula)[2]) == warned


def test_an_edit_of_the_graph_reaches_later_calls_only(command):
    graph = sw.load_graph("ledge.drn")
    task = sw.load_task(graph)
    graph.labels[1, graph.label_names.index("unsafe")] = True
    assert (sw.certify(task).best_return, sw.certify(graph).best_return) == (1, 0)
    status, out, _ = command("certify", "ledge.drn", "--json")
    assert status == 0 and json.loads(out)["certified"]
