import itertools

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
from shieldwall.play.build import shielded_task
from shieldwall.spec.request import Request
from shieldwall.tasks.connector.game import DOWN, LEFT, RIGHT, UP, State
from shieldwall.tasks.registry import load_task
from shieldwall.tasks.unrolled import cell_set


@pytest.fixture(scope="module")
def task():
    return load_task("connector")


def state_of(record):
    grid = np.array([int(digit) for row in record["grid"] for digit in row])
    wires = [np.flatnonzero(np.isin(grid, (3 * i + 1, 3 * i + 2))) for i in range(2)]
    return State(
        np.array([5 * row + column for row, column in record["pos"]]),
        np.array([cell_set(wire, 25) for wire in wires]),
        np.array([[0, 0], [record["trespass"], 0]], bool),
    )


@pytest.mark.reference
def test_recorded_steps(task, records):
    assert_steps_match(task.game, records("connector/transitions.jsonl"), state_of)


def test_conforms(task):
    assert_conforms(task)


def plain_search():
    """The default board's states, as (heads, wires, trespass), without the package's code."""
    targets, reserved = ((2, 3), (0, 2)), (2, 2)
    heads = ((2, 1), (3, 2))
    queue = [(heads, tuple(frozenset([head]) for head in heads), False)]
    seen, ends = set(queue), set()
    for state in queue:
        heads, wires, _ = state
        options = []
        for (r, c), target, other in zip(heads, targets, targets[::-1], strict=True):
            near = {(r - 1, c), (r + 1, c), (r, c - 1), (r, c + 1)} - wires[0] - wires[1] - {other}
            moves = [cell for cell in near if min(cell) >= 0 and max(cell) < 5 and (r, c) != target]
            options.append([(r, c), *moves])
        if len(options[0]) == len(options[1]) == 1:
            ends.add(state)
            continue
        for first, second in itertools.product(*options):
            new = (heads[0] if first == second else first, second)
            trespass = second != heads[1] and reserved in (second, heads[1])
            grown = wires[0] | {new[0]}, wires[1] | {new[1]}
            after = new, grown, trespass and heads[0] != targets[0]
            if after not in seen:
                seen.add(after)
                queue.append(after)
    return seen, ends


def test_graph_against_a_plain_search(task):
    seen, ends = plain_search()
    graph = graph_of(task.game)
    assert graph.state_count == len(seen) == 38843
    assert (np.diff(graph.row_start) == 0).sum() == len(ends)
    assert len({state[:2] for state in seen}) == 36962
    # A search that steps on from the end of an episode also finds its trespass flag cleared.
    assert len(seen | {(*state[:2], False) for state in ends}) == 38853


def test_contracts(task):
    assert shield_summary(task, "contract") == (29749, 29749, 1.73)
    assert shield_summary(task, "contract", "unblocked") == (25223, 25223, 1.73)
    respect = shield_summary(task, "contract", "respect")
    assert respect == shield_summary(task, "contract", "respect_with_priority")


def test_the_owner_cannot_keep_its_route_clear_alone(task):
    found = certificate(task, "local")
    assert found.counterexample.cause.startswith("agent_0 cannot keep")
    assert found.counterexample.trace[-1].actions[1] == UP
    assert certificate(task, "local", "respect_alone").certified
    assert shield_summary(task, "local", "keep_off")[2] == 1.73


def test_with_a_head_start_the_owner_must_take_its_cell_at_once():
    task = load_task("connector", {"layout": "reservation_conflict"})
    shield = shielded_task(task, Request(shield="local")).env.shield
    state = start_of(task.game)
    assert np.flatnonzero(shield.allowed(shield.start(state), state)[0]).tolist() == [RIGHT]


def test_a_profile_outside_its_alphabet_is_refused(task):
    avoid = {"agent_0": "G agent_0_respects_reservations_ok & G !agent_0_connected"}
    with pytest.raises(InputError, match="'agent_0_connected', which is outside its alphabet"):
        certificate(task, "contract", avoid)


@pytest.mark.parametrize(
    ("reward", "expected"),
    [
        ("dense", [0.97, -0.03]),
        ("sparse", [1, 0]),
        ("shared_dense", [0.94, 0.94]),
        ("shared_sparse", [1, 1]),
    ],
)
def test_rewards(reward, expected):
    game = load_task("connector", {"layout": "0A\n1B", "reward": reward}).game
    after, rewards = game.step(start_of(game), np.array([RIGHT, UP]), 0)
    assert rewards.tolist() == pytest.approx(expected)
    assert not game.success(after)
    assert game.success(game.step(after, np.array([0, RIGHT]), 0)[0])


def test_a_large_board_from_a_file(tmp_path):
    """Its wires take two words each, and three agents head for one cell."""
    rows = ["A.....B", ".......", ".......", "...2...", "..1a0.C"]
    path = tmp_path / "board.txt"
    path.write_bytes(("\ufeff\r\n" + "\r\n".join(rows) + "\r\n\r\n").encode())
    task = load_task("connector", {"layout": path})
    game = load_task("connector", task.parameters).game
    assert game.board == task.game.board
    after, _ = jax.device_get(jax.jit(game.step)(start_of(game), np.array([LEFT, RIGHT, DOWN]), 0))
    assert game.draw_text(after).splitlines()[3:] == [".  .  .  #2 .  .  .", ".  .  1  2  0  .  C"]
    assert np.argwhere(after.trespassed).tolist() == [[2, 0]]


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        ("0A\n1.", "needs one 'B'"),
        ("0A\nb.", "needs one '1'"),
        ("0A\n0.", "has 2"),
        ("0A\n.", "ragged"),
        ("0A\n.#", "'#' in line 2, column 2"),
        ("0A" + "." * 11 + "\n", "the limit is 12 by 12"),
        ("\n", "empty"),
        ("reservation_conflikt", "Did you mean 'reservation_conflict'"),
    ],
)
def test_bad_boards(layout, message):
    with pytest.raises(InputError, match=message):
        load_task("connector", {"layout": layout})
