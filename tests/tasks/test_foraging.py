import itertools
from collections import Counter

import jax
import numpy as np
import pytest
from task_checks import (
    assert_conforms,
    assert_steps_match,
    shield_summary,
    stacked,
    start_of,
)

from shieldwall.errors import LimitError
from shieldwall.graph.shared import graph_of
from shieldwall.tasks.foraging.game import EAST, LOAD, STAY, WEST, State
from shieldwall.tasks.registry import load_task


@pytest.fixture(scope="module")
def task():
    return load_task("foraging")


def state_of(record):
    flags = ("failed", "loaded", "coop_violation")
    return State(
        *np.array(record["positions"]).T,
        np.array(record["levels"]),
        *np.array(record["food"] or (-1, -1, 0)),
        *(np.array(record.get(name, [0] * len(record["levels"])), bool) for name in flags),
    )


@pytest.mark.reference
def test_recorded_steps(task, records):
    assert_steps_match(task.game, records("foraging/transitions.jsonl"), state_of)


def test_conforms(task):
    assert_conforms(task)


def test_graph(task):
    graph = graph_of(task.game)
    assert (graph.state_count, len(graph.starts)) == (8248, 4968)


def test_only_the_stricter_contract_lets_the_food_be_lifted(task):
    assert shield_summary(task, "contract") == (5060, 5060, 1)
    assert shield_summary(task, "contract", "baseline_no_failed_loads") == (5944, 5944, 0)
    each = {"agent_0": 7096, "agent_1": 7096}
    assert shield_summary(task, "local") == (each, each, 0)


def test_close_coop_forces_the_joint_load():
    task = load_task("foraging", {"layout": "close_coop"})
    assert shield_summary(task, "contract") == (2, 2, 1)
    assert task.game.draw_text(start_of(task.game)).splitlines()[2] == ".   0:1 *2  1:1 ."


def test_three_foragers_never_share_a_cell():
    game = load_task("foraging", {"agents": 3}).game
    cells = itertools.permutations([(0, 0), (0, 1), (0, 2), (0, 3), (1, 1)], 3)
    states = [state_of({"positions": at, "levels": [1] * 3, "food": (3, 3, 3)}) for at in cells]
    joint = np.array(list(itertools.product(range(5), repeat=3)))
    step = jax.vmap(jax.vmap(game.step, (None, 0, None)), (0, None, None))
    after, _ = jax.device_get(jax.jit(step)(stacked(states), joint, 0))
    assert (np.diff(np.sort(5 * after.row + after.column)) > 0).all()

    def columns(before, actions):
        [state] = [
            n for n, s in enumerate(states) if (s.column == before).all() and not s.row.any()
        ]
        return after.column[state, joint.tolist().index(actions)].tolist()

    assert columns([0, 1, 3], [EAST, EAST, WEST]) == [0, 1, 3]
    assert columns([0, 1, 2], [EAST, EAST, EAST]) == [1, 2, 3]
    assert columns([0, 1, 3], [EAST, WEST, STAY]) == [1, 0, 3]


@pytest.mark.parametrize(
    ("normalised", "actions", "expected"),
    [
        (True, [LOAD, LOAD], [1 / 3, 2 / 3]),
        (False, [LOAD, LOAD], [2, 4]),
        (True, [LOAD, STAY], [-0.25, 0]),
        (True, [STAY, LOAD], [0, 1]),
    ],
)
def test_rewards_follow_levels(normalised, actions, expected):
    settings = {"max_level": 2, "normalise_rewards": normalised, "failed_load_penalty": 0.25}
    state = state_of({"positions": [(2, 1), (2, 3)], "levels": [1, 2], "food": (2, 2, 2)})
    _, rewards = load_task("foraging", settings).game.step(state, np.array(actions), 0)
    assert rewards.tolist() == pytest.approx(expected)


def test_listed_and_sampled_starts_follow_the_placement_rule():
    settings = {"rows": 3, "columns": 5, "max_level": 2, "force_coop": False}
    game, inner, expected = load_task("foraging", settings).game, {6, 7, 8}, {}
    for cells in itertools.permutations(range(15), 2):
        for levels in itertools.product((1, 2), repeat=2):
            options = list(itertools.product(inner - set(cells), range(1, sum(levels) + 1)))
            expected |= {(*cells, *levels, *food): 1 / (210 * 4 * len(options)) for food in options}

    def keys(s):
        parts = 5 * s.row + s.column, s.level, 5 * s.food_row + s.food_column, s.food_level
        return list(map(tuple, np.column_stack(parts).tolist()))

    states, weights = game.starts()
    assert dict(zip(keys(states), weights / weights.sum(), strict=True)) == pytest.approx(expected)
    draws = 200_000
    seen = Counter(
        keys(jax.jit(jax.vmap(game.sample_start))(jax.random.split(jax.random.key(0), draws)))
    )
    assert seen.keys() <= expected.keys()
    chi_square = sum((seen[key] - draws * p) ** 2 / (draws * p) for key, p in expected.items())
    assert chi_square < len(expected) + 5 * (2 * len(expected)) ** 0.5


def test_too_many_starts_are_refused_but_can_be_sampled():
    game = load_task("foraging", {"rows": 30, "columns": 30, "agents": 4, "max_level": 9}).game
    with pytest.raises(LimitError, match="start states"):
        game.starts()
    state = jax.device_get(jax.jit(game.sample_start)(jax.random.key(0)))
    assert len(set(zip(state.row, state.column, strict=True))) == 4
    assert state.food_level == sum(sorted(state.level)[:3])
