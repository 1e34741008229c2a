from collections import Counter
from fractions import Fraction

import jax
import numpy as np
import pytest
from rware import warehouse as rware
from task_checks import (
    assert_conforms,
    certificate,
    shield_summary,
    stacked,
    start_of,
    true_labels,
)

from shieldwall.graph.shared import graph_of
from shieldwall.tasks.registry import load_task
from shieldwall.tasks.unrolled import cell_set
from shieldwall.tasks.warehouse.floor import DOWN, ahead
from shieldwall.tasks.warehouse.game import FORWARD, TOGGLE, WAIT, Draw, State


@pytest.fixture(scope="module")
def task():
    return load_task("warehouse")


def state_of(floor, record):
    x, y, direction, loaded = (
        np.array([robot[key] for robot in record["agents"]]) for key in ("x", "y", "dir", "loaded")
    )
    standing = {floor.cell(*shelf) for shelf in record["shelves"]} - set(floor.cell(x, y)[loaded])
    words = cell_set(standing, floor.racks[-1] + 1)
    return State(x, y, direction, loaded, words, floor.cell(*record["request"]), loaded & False)


def outcomes(game, states, actions):
    """For each step and outcome of chance: weight, next state, rewards, labels, observations."""

    def each(state, joint):
        def follow(chance):
            after, rewards = game.step(state, joint, chance)
            return after, rewards, game.valuation(after), game.observe(after, 0)

        return game.chance_weights(state, joint), *jax.vmap(follow)(game.chances())

    return jax.device_get(jax.jit(jax.vmap(each))(stacked(states), np.array(actions)))


def assert_steps_are_possible(game, rows):
    """Each row must show one of the outcomes of positive weight, in every detail."""
    before = [state_of(game.floor, row["state"]) for row in rows]
    if game.reward == "two_stage":
        flags = [np.array(row["state"]["returning"]) for row in rows]
        before = [s._replace(returning=own) for s, own in zip(before, flags, strict=True)]
    weights, after, rewards, truths, seen = outcomes(game, before, [row["action"] for row in rows])
    for n, row in enumerate(rows):
        expected = state_of(game.floor, row["next_state"])
        fits = (weights[n] > 0) & (rewards[n] == row["rewards"]).all(axis=-1)
        for ours, theirs in zip(after[:6], expected[:6], strict=True):
            fits &= (ours[n] == theirs).reshape(len(fits), -1).all(axis=-1)
        assert fits.any(), row
        assert seen[n, fits.argmax()].tolist() == row["obs"]
        if after.returning is not None:
            assert after.returning[n, fits.argmax()].tolist() == row["next_state"]["returning"]
        if "labels" in row:
            assert true_labels(game, truths[n])[fits.argmax()] == set(row["labels"])


@pytest.mark.reference
def test_recorded_steps(task, records):
    assert_steps_are_possible(task.game, records("warehouse/transitions.jsonl"))


def play_rware(game, reward, episodes, steps):
    """Random steps of the original package from our start state, as records."""
    floor, start, random = game.floor, start_of(game), np.random.default_rng(0)
    sizes = floor.shelf_columns, floor.column_height, floor.shelf_rows, len(game.agents)
    env = rware.Warehouse(*sizes, 0, game.sensor_range, 1, None, None, reward)

    def record():
        robots = [
            {"x": a.x, "y": a.y, "dir": a.dir.value, "loaded": a.carrying_shelf is not None}
            for a in env.agents
        ]
        return {
            "agents": robots,
            "shelves": [(shelf.x, shelf.y) for shelf in env.shelfs],
            "request": (env.request_queue[0].x, env.request_queue[0].y),
            "returning": [agent.has_delivered for agent in env.agents],
        }

    for episode in range(episodes):
        env.reset(seed=episode)
        for agent, x, y in zip(env.agents, start.x.tolist(), start.y.tolist(), strict=True):
            agent.x, agent.y, agent.dir = x, y, rware.Direction.DOWN
        carrier, shelf = env.agents[1], env.shelfs[0]
        carrier.carrying_shelf, shelf.x, shelf.y = shelf, carrier.x, carrier.y
        env.request_queue = [shelf]
        env._recalc_grid()
        for _ in range(steps):
            actions = random.choice(5, len(game.agents), p=[0.05, 0.5, 0.15, 0.15, 0.15]).tolist()
            row = {"state": record(), "action": actions}
            wanted = [
                ahead(a.x, a.y, a.dir.value)
                for a, action in zip(env.agents, actions, strict=True)
                if action == FORWARD
            ]
            seen, rewards, *_ = env.step(actions)
            # Among three robots or more, rware gives a contested cell to the longest queue.
            if len(actions) == 2 or len(set(wanted)) == len(wanted):
                yield row | {
                    "next_state": record(),
                    "rewards": rewards,
                    "obs": np.array(seen).tolist(),
                }


@pytest.mark.parametrize(
    ("settings", "reward"),
    [
        ({}, "INDIVIDUAL"),
        ({"robots": 4, "reward": "two_stage", "sensor_range": 0}, "TWO_STAGE"),
        (
            {
                "shelf_columns": 3,
                "column_height": 8,
                "shelf_rows": 1,
                "reward": "shared",
                "sensor_range": 2,
            },
            "GLOBAL",
        ),
    ],
)
@pytest.mark.slow
def test_against_rware(settings, reward):
    game = load_task("warehouse", settings).game
    rows = list(play_rware(game, rware.RewardType[reward], episodes=20, steps=60))
    assert sum(any(row["rewards"]) for row in rows) >= 10
    assert_steps_are_possible(game, rows)


def planted(game, robots, request):
    """Loaded robots that face down, with the other shelves on the last racks."""
    racks = [divmod(cell, game.floor.width)[::-1] for cell in game.floor.racks[len(robots) :]]
    agents = [{"x": x, "y": y, "dir": DOWN, "loaded": True} for x, y in robots]
    return state_of(
        game.floor, {"agents": agents, "shelves": [*robots, *racks], "request": request}
    )


def test_where_the_request_goes(task):
    game, third, ninth = task.game, Fraction(1, 3), Fraction(1, 9)
    cases = [
        # A delivery while the other shelf is under way, and while it is on the first goal.
        ([(1, 6), (0, 0)], {(0, 1, 0): third, (9, 1, 0): third, (10, 1, 0): third}),
        ([(2, 6), (1, 7)], {(29, 1, 0): third, (9, 1, 0): third, (10, 1, 0): third}),
        # A request for the shelf on the second goal is met at once.
        (
            [(1, 6), (2, 7)],
            {(9, 1, 0): third, (10, 1, 0): third} | {(at, 1, 1): ninth for at in (9, 10, 29)},
        ),
        ([(1, 5), (2, 7)], {(25, 0, 0): 1}),
    ]
    states = [planted(game, robots, robots[0]) for robots, _ in cases]
    weights, after, rewards, _, _ = outcomes(game, states, [[FORWARD, WAIT]] * len(cases))
    for n, (_, expected) in enumerate(cases):
        found = Counter()
        for k, weight in enumerate(weights[n].tolist()):
            found[(after.request[n, k], *rewards[n, k])] += Fraction(weight, int(weights[n].sum()))
        assert +found == expected


def test_the_second_stage_pays_on_unloading():
    game = load_task("warehouse", {"reward": "two_stage"}).game
    state = planted(game, [(1, 1), (2, 1)], (1, 2))._replace(returning=np.array([True, False]))
    after, rewards = jax.jit(game.step)(state, np.full(2, TOGGLE), Draw(0, True))
    assert rewards.tolist() == [0.5, 0]
    assert not after.returning.any() and not after.loaded.any()


def test_a_quota_or_inactivity_ends_the_episode():
    task = load_task("warehouse", {"column_height": 1, "quota": 1, "max_inactive_steps": 3})
    assert_conforms(task)
    graph = graph_of(task.game)
    states = task.game.unflatten(graph.states)
    ended = np.diff(graph.row_start) == 0
    assert (ended == ((states.deliveries == 1) | (states.inactive == 3))).all()
    success = np.asarray(jax.vmap(task.game.success)(states))
    assert (success == (states.deliveries == 1)).all() and 0 < success.sum() < ended.sum()
    assert shield_summary(task, "contract")[2] == 1


@pytest.mark.slow
def test_the_whole_default_instance():
    task = load_task("warehouse", {"max_steps": 60})
    graph = graph_of(task.game)
    assert (graph.state_count, graph.edge_count) == (841_088, 21_128_800)
    assert shield_summary(task, "contract") == (838_976, 838_800, 6.157)
    # Each robot's own product also holds the 1,056 states in which only the other has lingered.
    safe, winning = (dict.fromkeys(task.game.agents, n + 1056) for n in (838_976, 838_888))
    assert shield_summary(task, "local") == (safe, winning, 6.157)
    assert 2 * certificate(task, "none").best_return == pytest.approx(6.32, abs=1e-3)


def test_text_picture(task):
    rows = task.game.draw_text(start_of(task.game)).splitlines()
    assert [row.split()[1:3] for row in rows] == [
        *([".", "."], ["r", "S"], ["S", "S"], [".", "."]),
        *(["q", "q"], ["1v*", "q"], ["0v", "q"], ["G", "G"]),
    ]
