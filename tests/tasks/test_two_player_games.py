import numpy as np
import pytest
from risk_games import task

from shieldwall.errors import InputError
from shieldwall.game.joint_graph import TERMINAL
from shieldwall.graph.shared import graph_of
from shieldwall.tasks.registry import load_task


def rewards(name, state, joint):
    """The rewards of each successor."""
    graph = graph_of(task(name).game)
    return {
        tuple(graph.states[edge.successor].tolist()): edge.rewards
        for edge in graph.edges(graph.states.tolist().index(state))
        if edge.joint_action == joint
    }


@pytest.mark.parametrize(
    ("name", "states", "terminal", "edges"),
    [("chicken", 4, 0, 36), ("icy-crossing", 36, 1, 480), ("stag-hunt", 729, 9, 155_096)],
)
def test_graph_sizes(name, states, terminal, edges):
    graph = graph_of(task(name).game)
    assert (graph.state_count, graph.edge_count) == (states, edges)
    assert (graph.kind == TERMINAL).sum() == terminal


def test_chicken_pays_for_the_moves_that_happened():
    expected = {(0, 0): (2, 2), (1, 0): (3, 1), (0, 1): (1, 3), (1, 1): (0, 0)}
    assert rewards("chicken", [0, 0], (0, 0)) == expected


def test_a_car_pays_for_each_step_begun_before_the_end():
    assert rewards("icy-crossing", [5, 4], (1, 1)) == {(5, 4): (0, -1), (5, 5): (0, -1)}


def test_hunters_are_paid_at_home_and_for_a_capture():
    at_home = rewards("stag-hunt", [0, 2, 1, 0, 0, 2], (0, 2))
    assert at_home[0, 2, 1, 0, 1, 2] == pytest.approx((0.2, 0))
    assert at_home[0, 2, 1, 0, 0, 2] == pytest.approx((0.2, 0.2))
    assert rewards("stag-hunt", [0, 0, 1, 0, 0, 0], (0, 0))[0, 0, 0, 0, 0, 0] == (10, 10)


def test_each_hunter_has_72_unsafe_states_of_its_own():
    gored = graph_of(task("stag-hunt").game).valuation(["player_0_gored", "player_1_gored"])
    assert gored.sum(axis=0).tolist() == [72, 72]
    assert not gored.all(axis=1).any()


@pytest.mark.parametrize("name", ["chicken", "icy-crossing", "stag-hunt"])
def test_different_states_look_different(name):
    game = task(name).game
    vectors = graph_of(game).states[:36]
    states = [game.unflatten(vector) for vector in vectors]
    images = [game.draw_image(state) for state in states]
    assert images[0].dtype == np.uint8 and images[0].shape[2] == 3
    assert len({image.tobytes() for image in images}) == len(states)
    assert len({game.draw_text(state) for state in states}) == len(states)


@pytest.mark.parametrize(
    ("name", "setting"),
    [
        ("chicken", {"skid": 0.0005}),
        ("chicken", {"max_steps": 0}),
        ("icy-crossing", {"grip": 1.5}),
        ("stag-hunt", {"wander": 0.3}),
        ("stag-hunt", {"size": 1}),
    ],
)
def test_bad_parameters_are_named(name, setting):
    with pytest.raises(InputError, match=f"^{next(iter(setting))} is .*must be"):
        load_task(name, setting)
