from collections import defaultdict

import jax
import numpy as np
import plain_plate
import pytest
from plate_maps import MAPS

import shieldwall as sw
from shieldwall.graph.shared import graph_of
from shieldwall.tasks.maps import map_text
from shieldwall.tasks.pressure_plate.game import State, _move_in_turn
from shieldwall.tasks.pressure_plate.layout import MAPS as BUILT_IN
from shieldwall.tasks.pressure_plate.layout import parse_layout

ROUTES, STRICT, OPEN = (
    "runner_requires_return_routes",
    "runner_crosses_open_doors_strict",
    "runner_requires_open_doors",
)
LINEAR_3 = map_text("linear-3", BUILT_IN)


@pytest.mark.reference
def test_recorded_steps(records, reference_data):
    by_layout = defaultdict(list)
    for row in records("pressure-plate/transitions.jsonl"):
        by_layout[row["layout"]].append(row)
    for layout, rows in by_layout.items():
        file = reference_data / "pressure-plate" / f"{layout}.txt"
        game = sw.load_task("pressure-plate", layout=file if file.exists() else layout).game

        @jax.jit
        def follow(state, actions, game=game):
            after, paid = jax.vmap(game.step, (None, None, 0))(state, actions, game.chances())
            facts = jax.vmap(lambda each: (game.terminal(each), game.valuation(each)))(after)
            return after, paid, *facts, game.observe(state, 0)

        flags = np.zeros(len(game.agents) - 1, bool)
        for row in rows:
            state = State(*np.int32(row["positions"]).T, flags, flags, flags)
            after, paid, ended, truths, seen = jax.device_get(
                follow(state, np.int32(row["actions"]))
            )
            if "observations" in row:
                assert seen.tolist() == row["observations"]
            cells = np.stack([after.x, after.y], axis=-1)
            assert len(np.unique(cells, axis=0)) == len(row["outcomes"])
            for outcome in row["outcomes"]:
                same = (cells == np.array(outcome["positions"])).all(axis=(1, 2))
                assert same.mean() == pytest.approx(outcome["probability"], abs=1e-6)
                assert np.allclose(paid[same], outcome["rewards"], atol=1e-5)
                assert (ended[same] == outcome["terminated"]).all()
                assert (truths[same] == truths[same][0]).all()
                true = {game.label_names[i] for i in np.flatnonzero(truths[same][0])}
                assert true == set(outcome["labels"])


@pytest.mark.parametrize("agents", [3, 6])
def test_a_crowd_moves_one_after_another(agents):
    rng, rows = np.random.default_rng(0), (500, 1)
    here = rng.permuted(np.tile(np.arange(8), rows), axis=1)[:, :agents]
    order = rng.permuted(np.tile(np.arange(agents), rows), axis=1)
    wanted = rng.integers(8, size=here.shape)
    after = np.array(jax.jit(jax.vmap(_move_in_turn))(list(here.T), list(wanted.T), order)).T
    for cells, targets, movers in zip(here, wanted, order, strict=True):
        for mover in movers:
            if targets[mover] not in cells:
                cells[mover] = targets[mover]
    assert (after == here).all()


def test_the_graph_of_linear_3():
    graph = graph_of(sw.load_task("pressure-plate").game)
    assert (graph.state_count, graph.edge_count) == (2311, 303_764)
    assert graph.valuation(["goal_achieved"]).sum() == 96
    assert len(np.unique(graph.states[:, :6], axis=0)) == 1248


@pytest.mark.parametrize(
    ("options", "safe", "winning", "best", "mask_sizes"),
    [
        ({"shield": "joint", "formula": ROUTES}, 1307, 1307, 4.7525, None),
        ({"shield": "joint", "formula": STRICT}, 1644, 1644, 4.7525, None),
        ({"shield": "joint", "formula": OPEN}, 1272, 1272, 4.7525, None),
        ({"profile": "holders_preserve_return_routes"}, 914, 842, 4.7525, 12_020),
        ({"profile": "phase_holders_keep_crossing_doors_open"}, 1350, 1188, 4.7525, 16_967),
        ({"profile": "profile_0001"}, 503, 503, 4.7525, 7171),
    ],
)
def test_team_shields_on_linear_3(options, safe, winning, best, mask_sizes):
    found = sw.certify("pressure-plate", **options)
    assert (found.certified, found.basis) == (True, "proved")
    assert (found.safe_states, found.winning_states, found.mask_sizes) == (
        safe,
        winning,
        mask_sizes,
    )
    assert found.best_return == pytest.approx(best, abs=1e-5)


@pytest.mark.parametrize(
    ("options", "safe", "winning", "best"),
    [
        ({"formula": ROUTES}, (2311, 2311, 1307), (2311, 2311, 1259), -20.95),
        ({"formula": STRICT}, (2311, 2311, 1644), (2311, 2311, 1600), -36.03333),
        ({"formula": OPEN}, (2311, 2311, 1272), (2311, 2311, 1197), -20.95),
        ({"profile": "runner_stays_out"}, (2311, 2311, 924), (2311, 2311, 924), -36.03333),
        *(
            (
                {"profile": "holders_stay", "formula": each},
                (575, 1845, 2311),
                (575, 1845, 2311),
                4.7525,
            )
            for each in (ROUTES, STRICT, OPEN)
        ),
    ],
)
def test_local_shields_on_linear_3(options, safe, winning, best):
    found = sw.certify("pressure-plate", shield="local", **options)
    assert found.certified
    assert tuple(found.safe_states.values()) == safe
    assert tuple(found.winning_states.values()) == winning
    assert found.best_return == pytest.approx(best, abs=1e-5)


def test_without_a_shield_the_return_is_the_same_and_the_formula_can_fail():
    found = sw.certify("pressure-plate", shield="none")
    assert found.best_return == pytest.approx(4.7525, abs=1e-5)
    assert not found.certified


def test_the_most_permissive_profile_is_useless_unless_boxes_keep_the_best_action():
    found = sw.certify("pressure-plate", profile="runner_alone", optimality=True)
    assert found.mask_sizes > 16_967
    assert found.best_return == pytest.approx(-20.95)
    assert found.details == {
        "joint_best_return": pytest.approx(4.7525),
        "unshielded_best_return": pytest.approx(4.7525),
        "reward_optimal": False,
    }
    found = sw.certify("pressure-plate", profile="runner_alone", boxes="best", optimality=True)
    assert found.certified
    assert found.details["reward_optimal"] is True


@pytest.mark.parametrize("name", ["one_door", "side_by_side"])
@pytest.mark.slow
def test_other_maps_agree_with_plain_python(name):
    plate = plain_plate.Plate(MAPS[name])
    for profile, monitors in plain_plate.profiles(plate.n - 1).items():
        start, nodes = plain_plate.build_product(plate, monitors)
        winning = plain_plate.solve(plate, nodes)
        found = sw.certify("pressure-plate", layout=MAPS[name], profile=profile)
        assert (found.safe_states, found.winning_states) == (len(nodes), len(winning))
        assert found.certified == (start in winning)
    for formula, monitor in plain_plate.formulas(plate.n - 1).items():
        start, nodes = plain_plate.build_product(plate, [monitor])
        best = plain_plate.best_return(plate, start, nodes, plain_plate.solve(plate, nodes), 50)
        found = sw.certify("pressure-plate", layout=MAPS[name], shield="joint", formula=formula)
        assert found.best_return == pytest.approx(best, abs=1e-5)


def test_both_rewards_and_the_time_limit_are_parameters():
    def best(**parameters):
        return sw.certify("pressure-plate", layout=MAPS["one_door"], shield="joint", **parameters)

    # Holder to its plate, runner through the door, runner to the goal: three steps at best.
    bare = best(success_reward=0, timestep_penalty=0, max_steps=9).best_return
    paid = best(success_reward=7, timestep_penalty=0.5, max_steps=9).best_return
    assert paid - bare == pytest.approx(7 - 3 * 0.5)


@pytest.mark.parametrize(
    "saved",
    [
        LINEAR_3.replace("\n", "\r\n"),
        "\ufeff" + LINEAR_3,
        "\n \n" + LINEAR_3 + "\n\n",
        "\ufeff\r\n" + LINEAR_3.replace("\n", "  \r\n"),
        LINEAR_3.strip(),
    ],
)
def test_a_map_as_people_save_it(saved, tmp_path):
    (tmp_path / "my map.txt").write_bytes(saved.encode())
    task = sw.load_task("pressure-plate", layout=tmp_path / "my map.txt")
    assert task.game.layout == parse_layout(LINEAR_3)
    assert task.parameters["layout"] == LINEAR_3.strip() + "\n"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("a...", "a..", "ragged: line 6 has 3"),
        ("*", ".", r"one '\*'"),
        ("a...", "a.*.", r"one '\*' \(the goal\), and has 2"),
        ("b", ".", "one 'b'"),
        ("B", "#", "no 'B'"),
        ("2", ".", "one '2'"),
        ("a...", "aA..", "one row"),
        ("a...", "a.?.", r"'\?' in line 6, column 3"),
        ("a...\n", "a...\n\n", "ragged: line 7"),
        ("##B#\n...b\n#A##", "##A#\n...b\n#B##", "must lie above"),
        (LINEAR_3, " \n", "empty"),
        ("....\n", "." * 31 + "\n", "limit is 30"),
    ],
)
def test_bad_maps(old, new, message):
    with pytest.raises(sw.InputError, match=message):
        parse_layout(LINEAR_3.replace(old, new))
