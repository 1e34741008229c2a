"""What certificates say of success, and masks that keep it within reach."""

import itertools
import json
from collections import Counter

import jax.numpy as jnp
import numpy as np
import pytest
from goal_games import JOINT, Maze, allowed_by, best_chance, hopeful, ledge

import shieldwall as sw
from shieldwall.game.success import has_goal
from shieldwall.limits import Limits
from shieldwall.logic.monitor import Monitor
from shieldwall.play.outlook import _of_saved
from shieldwall.spec.request import Request
from shieldwall.synthesis.certificate import certified_shield

FORMULAS = ("G !bad", "G(rung -> X !bad)")


def assert_figures(maze, certificate, monitor, file):
    seen = maze.observe if certificate.sees == "own" else int
    choices, starts = maze.product(monitor, allowed_by(certificate, file, seen))

    def won(node):
        return node[0] in maze.won

    dead = len(choices) - len(hopeful(choices, won))
    assert certificate.dead_ends == dead
    assert certificate.best_success == pytest.approx(
        best_chance(choices, won, starts, maze.horizon)
    )
    assert any("Success is impossible" in each for each in certificate.warnings) == (dead > 0)
    return choices


@pytest.mark.parametrize("shield", ["joint", "contract", "local"])
def test_the_figures_and_the_kept_goal_equal_brute_force(shield, tmp_path):
    met, file = Counter(), tmp_path / "shield.npz"
    for seed in range(40):
        maze, monitor = Maze(seed), Monitor.from_formula(FORMULAS[seed % 2])
        options = {"shield": shield, "formula": monitor.formula}
        if shield == "local":
            options["profile"] = {"a": monitor.formula}
        if not (plain := sw.certify(maze.game, **options)):
            continue
        safe = assert_figures(maze, plain, monitor, file)
        choices, starts = maze.product(monitor)
        region = maze.kept(safe if shield == "local" else choices, goal=True)
        keeping = sw.certify(maze.game, keep_goal=True, **options)
        assert keeping.certified == all(start in region for start in starts)
        met[plain.dead_ends > 0, keeping.certified] += 1
        if not keeping:
            assert "success" in keeping.counterexample.cause
            continue
        left = assert_figures(maze, keeping, monitor, file)
        assert keeping.dead_ends == 0
        assert shield != "joint" or all(own == region[node] for node, own in left.items())
        assert seed > 9 or sw.check_shield(file, task=maze.game).valid
    assert met[True, True] >= 3 and met[True, False] >= 3


def test_own_observations_keep_the_goal_whenever_masks_without_memory_can(tmp_path):
    met, monitor = Counter(), Monitor.from_formula("G !bad")
    for seed in range(30):
        maze = Maze(seed, blind=True)
        for keep_goal in False, True:
            found = sw.certify(maze.game, formula="G !bad", sees="own", keep_goal=keep_goal)
            if found and max(found.details["memory_states"].values()) == 1:
                assert_figures(maze, found, monitor, tmp_path / "shield.npz")
            met[keep_goal, found.certified, bool(found.dead_ends)] += 1
        choices, starts = maze.product(monitor)
        if not all(start in maze.kept(choices, goal=True) for start in starts):
            assert not found
        elif not found:
            # b has one action for each look, and a may then choose freely.
            for actions in itertools.product(range(2), repeat=5):
                choices, _ = maze.product(
                    monitor, lambda path, b=actions: [(a, b[path[-1][1] // 2]) for a in range(2)]
                )
                assert not all(start in maze.kept(choices, goal=True) for start in starts)
    assert met[True, True, True] == 0 < min(met[False, True, True], met[True, True, False])


def door(reward):
    """Only (1, 1) opens it, and the largest box lacks that."""
    safe = {(0, 0), (0, 2), (2, 0), (2, 2)}
    return sw.PythonGame(
        agents={"a": 3, "b": 3},
        starts=["shut"],
        step=lambda s, a: [
            (1, "open" if a == (1, 1) else s if a in safe else "bad", reward * (a in safe))
        ],
        labels=lambda s: {"bad": s == "bad"},
        terminal=lambda s: s == "open",
    )


@pytest.mark.parametrize("options", [{}, {"boxes": "best"}, {"sees": "own"}])
def test_a_box_that_cuts_the_only_way_gives_way(options):
    plain = sw.certify(door(1), formula="G !bad", **options)
    assert (plain.best_success, plain.dead_ends, plain.best_return) == (0, 1, 100)
    assert "in a start state: 'shut'" in plain.warnings[0]
    keeping = sw.certify(door(1), formula="G !bad", keep_goal=True, **options)
    assert (keeping.best_success, keeping.dead_ends, keeping.best_return) == (1, 0, 0)
    assert keeping.warnings == ()


def test_a_time_limit_that_is_too_short_is_no_dead_end():
    found = sw.certify(ledge(max_steps=2), formula="G !hole")
    assert (found.best_success, found.dead_ends) == (0, 0)
    assert "time limit of 2 steps" in found.warnings[0]


def test_a_game_that_is_meant_to_go_on_raises_no_alarm():
    rules = {
        "agents": {"a": 2},
        "starts": [0],
        "step": lambda s, a: [(1, a[0], 0)],
        "labels": lambda s: {"crash": s == 1},
    }
    endless = sw.certify(sw.PythonGame(**rules), formula="G !crash")
    assert (endless.best_success, endless.dead_ends, endless.warnings) == (None, None, ())
    assert sw.certify(sw.PythonGame(**rules, terminal=bool), formula="G !crash").warnings == ()
    with pytest.raises(sw.InputError, match="needs a goal"):
        sw.certify(sw.PythonGame(**rules), formula="G !crash", keep_goal=True)


def test_a_terminal_that_is_switched_off_is_no_goal():
    class Endless(Bridge):
        def terminal(self, state):
            return jnp.zeros((), bool)

    assert has_goal(Bridge()) and not has_goal(Endless())


def test_a_budget_trades_risk_for_success():
    """A dash succeeds 9 times in 10, and else crashes. Giving up is safe."""
    ways = [[(1, "home", 0)], [(0.9, "goal", 1), (0.1, "crash", 0)]]
    game = sw.PythonGame(
        agents={"a": 2},
        starts=["start"],
        step=lambda s, a: ways[a[0]],
        labels=lambda s: {"crash": s == "crash"},
        terminal=lambda s: s != "start",
        success=lambda s: s == "goal",
    )
    options = {"shield": "probabilistic", "agent": "a", "formula": "G !crash"}
    for bound, best, dead in (0, 0, 2), (0.05, 0.45, 1), (0.5, 0.9, 1):
        found = sw.certify(game, bound=bound, **options)
        assert (found.best_success, found.dead_ends) == (pytest.approx(best), dead)
        assert "within the bound" in found.warnings[0]
    with pytest.raises(sw.InputError, match="--keep-goal does not apply"):
        sw.certify(game, bound=0.5, keep_goal=True, **options)


class Bridge(sw.Game):
    """Two carts cross a one-lane bridge from opposite ends, and cannot back up. Wheels slip."""

    agents, action_counts, max_steps = ("east", "west"), (2, 2), 9

    def bounds(self):
        return np.zeros(2, np.int32), np.full(2, 3, np.int32)

    def starts(self):
        return np.zeros((1, 2), np.int32), np.ones(1)

    def chances(self):
        return np.array([1, 0])

    def chance_weights(self, state, actions):
        return jnp.array([3, 1])

    def step(self, state, actions, grip):
        return jnp.minimum(state + actions * grip, 3), jnp.zeros(2)

    def terminal(self, state):
        return (state == 3).all()

    def label(self, state):
        return {"crash": (state.sum() >= 3) & (state % 3 > 0).all(), "over": state[0] == 3}

    def observe(self, state, time):
        return jnp.tile(state, (2, 1)).astype(jnp.float32)


BRIDGE = sw.Task(Bridge(), formulas={"apart": "G !crash"})


def test_a_shield_from_views_has_the_figures_too(tmp_path):
    found = sw.certify(BRIDGE, views=True)
    found.save(tmp_path / "views.npz")
    shield, choices, paths = sw.load_shield(tmp_path / "views.npz"), {}, {(0, 0): []}
    for state in (pending := list(paths)):
        shield.reset(np.zeros(2, int))
        for joint, after in paths[state]:
            shield.act(dict(zip(BRIDGE.game.agents, joint, strict=True)))
            shield.advance(np.array(after))
        choices[state] = []
        for joint in (
            () if state == (3, 3) else itertools.compress(JOINT, shield.joint_mask().ravel())
        ):
            after = tuple(np.minimum(np.add(state, joint), 3).tolist())
            choices[state].append({state: 1} if after == state else {state: 0.25, after: 0.75})
            if paths.setdefault(after, path := [*paths[state], (joint, after)]) is path:
                pending.append(after)
    won = (3, 3).__eq__
    assert found.dead_ends == len(choices) - len(hopeful(choices, won)) > 0
    assert found.best_success == pytest.approx(best_chance(choices, won, [(0, 0)], 9))
    with pytest.raises(sw.InputError, match="--views and --keep-goal together"):
        sw.certify(BRIDGE, views=True, keep_goal=True)


def test_gridlock_is_found_without_the_graph():
    saved = certified_shield(listed := sw.certify(BRIDGE, views=True))
    run = _of_saved(BRIDGE, saved, Request())
    assert run[:2] == (pytest.approx(listed.best_success), listed.dead_ends)
    found = _of_saved(BRIDGE, saved, Request(limits=Limits(max_states=1)))
    assert (found.best_success, found.dead_ends) == (None, None)
    (warning,) = found.warnings
    assert "found by play" in warning and warning.endswith("[1, 1]")


def test_the_command_reports_them(command):
    task = ("certify", "goal_games:ledge", "--formula", "true")
    result = json.loads(command(*task, "--json")[1])
    assert (result["best_success"], result["dead_ends"]) == (1, 1)
    assert f"Warning: {result['warnings'][0]}" in command(*task)[1]
    assert result["warnings"][0].endswith("after 1 step: 0 -> 9")
    assert json.loads(command(*task, "--keep-goal", "--json")[1])["dead_ends"] == 0


def test_an_environment_keeps_the_goal():
    env = sw.parallel_env(ledge(), formula="true", keep_goal=True)
    assert env.reset(seed=0)[0]["walker"]["action_mask"].tolist() == [1, 1, 0]
