import itertools
from dataclasses import replace

import jax
import numpy as np
import pytest
from task_checks import (
    assert_conforms,
    assert_steps_match,
    certificate,
    shield_summary,
    start_of,
)

from shieldwall.errors import InputError
from shieldwall.graph.shared import graph_of
from shieldwall.tasks.railway.game import FORWARD, NOTHING
from shieldwall.tasks.railway.state import PHASES, State
from shieldwall.tasks.registry import load_task


@pytest.fixture(scope="module")
def task():
    return load_task("railway")


def state_of(record, clock):
    return State(
        np.array([PHASES.index(train["phase"]) for train in record["trains"]]),
        np.array([train["col"] or 0 for train in record["trains"]]),
        deadlocked=None,
        pressed_on=None,
        time=record["step"] if clock else None,
    )


@pytest.mark.reference
@pytest.mark.parametrize(("reward", "key"), [("progress", "rewards"), ("native", "rewards_native")])
def test_recorded_steps(records, reward, key):
    game = load_task("railway", {"max_steps": 9, "reward": reward}).game
    rows = records("railway/transitions.jsonl")
    assert_steps_match(game, rows, lambda row: state_of(row, reward == "native"), rewards=key)


def test_conforms(task):
    assert_conforms(task)


def test_conforms_with_the_timetable_and_single_endings():
    settings = {"length": 2, "reward": "native", "team_endings": False, "max_steps": 7}
    assert_conforms(load_task("railway", settings))


def plain_search(allowed):
    """States, as (trains, deadlock, who did not yield), that `allowed` accepts all the way."""
    queue = [((("waiting", None),) * 2, False, (False, False))]
    for trains, _, _ in queue:
        for goes in itertools.product((False, True), repeat=2):
            asks = [
                None if not go or phase in ("waiting", "done") else at + ahead if at else entry
                for go, (phase, at), entry, ahead in zip(goes, trains, (1, 5), (1, -1), strict=True)
            ]
            hits = [asks[i] is not None and asks[i] == trains[1 - i][1] for i in (0, 1)]
            after, rude = [], []
            for i, (phase, at) in enumerate(trains):
                if asks[i] is None or hits[i] or (i == 1 and asks[0] == asks[1]):
                    idle = "stopped" if at else "done" if phase == "done" else "ready"
                    after.append((idle, at))
                else:
                    after.append(("done", None) if asks[i] == (5, 1)[i] else ("moving", asks[i]))
                rude.append(after[i][0] == "moving" and trains[1 - i][0] != "done")
            state = tuple(after), all(hits), tuple(rude)
            if allowed(*state[1:]) and state not in queue:
                queue.append(state)
    return len(queue)


def test_counts_against_a_plain_search(task):
    assert graph_of(task.game).state_count == plain_search(lambda deadlock, rude: True) == 81
    assert plain_search(lambda deadlock, rude: not deadlock) == 77
    assert plain_search(lambda deadlock, rude: not deadlock and not rude[1]) == 20
    assert shield_summary(task, "contract") == (20, 20, 17.78)
    assert shield_summary(task, "contract", "baseline_no_deadlock") == (77, 77, 17.78)
    each = {"agent_0": 77, "agent_1": 77}
    assert shield_summary(task, "local") == (each, each, 17.78)


def test_nine_steps_let_only_one_train_arrive():
    task = load_task("railway", {"max_steps": 9})
    for shield in ("contract", "local", "joint"):
        assert shield_summary(task, shield)[2] == 10.82
    never = "G(!agent_0_deadlocked & !agent_1_deadlocked)"
    vacuous = {"agent_1": f"{never} & X agent_1_yields_to_agent_0_ok"}
    assert shield_summary(task, "contract", vacuous)[2] == 10.82

    hold = {"agent_0": "G !agent_0_moving", "agent_1": never}
    with pytest.raises(InputError, match="'agent_0_moving', which is outside its alphabet"):
        certificate(task, "contract", hold)
    assert shield_summary(replace(task, alphabets={}), "contract", hold)[2] == 8.82


def test_without_team_endings_a_train_finishes_on_arrival():
    game = load_task("railway", {"length": 2, "team_endings": False}).game
    state, step = start_of(game), jax.jit(game.step)
    for _ in range(3):
        state, rewards = step(state, np.array([FORWARD, NOTHING]), 0)
    assert rewards.tolist() == pytest.approx([5.99, -0.01])
    assert game.finished(state).tolist() == [True, False]
    state, rewards = jax.device_get(step(state, np.array([NOTHING, FORWARD]), 0))
    assert rewards.tolist() == pytest.approx([0, -0.01])
    assert game.draw_text(state) == "== <1\n0 done, 1 moving"
    assert not game.success(state)
