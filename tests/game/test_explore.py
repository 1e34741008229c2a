from collections import Counter
from itertools import product
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import shieldwall as sw
from shieldwall.game.joint_graph import FRONTIER, TERMINAL
from shieldwall.graph.explore import Explorer, explore
from shieldwall.graph.file import load_graph, write_graph
from shieldwall.limits import Limits

FAR = 2**29


class State(NamedTuple):
    place: int
    echo: int  # about the last step only
    far: int  # wide enough for a second word of the key


class Tables(sw.Game):
    """Random rules that plain Python can read off as well."""

    agents, action_counts, max_steps = ("x", "y"), (2, 3), 5

    def __init__(self, seed=0, size=40):
        rng = np.random.default_rng(seed)
        self.size = size
        self.after = rng.integers(size, size=(size, 2, 3, 1)) + rng.integers(
            2, size=(size, 2, 3, 4)
        )
        self.after %= size
        self.weights = rng.integers(3, size=(size, 2, 3, 4)) + np.array([1, 0, 0, 0])
        self.pay = rng.integers(5, size=(size, 4))

    def bounds(self):
        return State(*np.int32([0, -2, -FAR])), State(*np.int32([self.size - 1, 0, FAR]))

    def starts(self):
        return State(*np.int32([[1, 2, 1], [0, 0, 0], [FAR] * 3])), np.array([1, 4, 3])

    def chances(self):
        return np.arange(4)

    def chance_weights(self, state, actions):
        return jnp.asarray(self.weights)[state.place, actions[0], actions[1]]

    def step(self, state, actions, chance):
        place = jnp.asarray(self.after)[state.place, actions[0], actions[1], chance]
        pay = jnp.asarray(self.pay)[state.place, chance]
        return State(place, -actions[1], -state.far), jnp.stack([pay, -2.0 * pay])

    def terminal(self, state):
        return state.place % 10 == 0

    def legal(self, state):
        return jnp.ones((2, 3), bool).at[1, 2].set(state.place % 2 == 0)

    def label(self, state):
        return {
            "high": state.place > 30,
            ("left", "right"): jnp.stack([state.echo < 0, state.far > 0]),
        }

    def observe(self, state, time):
        return jnp.zeros((2, 1))

    def by_hand(self, stop=lambda state: False):
        found, waiting = {}, [(1, 0, FAR), (2, 0, FAR)]
        while waiting:
            state = place, _, far = waiting.pop()
            if state in found:
                continue
            found[state] = {}
            if place % 10 == 0 or stop(state):
                continue
            for x, y in product(range(2), range(3 - place % 2)):
                weight, earned = Counter(), Counter()
                for k, share in enumerate(self.weights[place, x, y]):
                    after = (self.after[place, x, y, k], -y, -far)
                    weight[after] += share
                    earned[after] += share * self.pay[place, k]
                for after in +weight:
                    mean = earned[after] / weight[after]
                    found[state][(x, y), after] = pytest.approx(
                        (weight[after] / weight.total(), mean, -2 * mean)
                    )
                    waiting.append(after)
        return found


def listed(graph):
    states = list(map(tuple, graph.states.tolist()))
    return {
        state: {
            (e.joint_action, states[e.successor]): (e.env_prob, *e.rewards) for e in graph.edges(i)
        }
        for i, state in enumerate(states)
    }


@pytest.fixture(scope="module")
def game():
    return Tables()


def test_the_graph_is_what_the_rules_say(game):
    graph, expected = explore(game), game.by_hand()
    assert listed(graph) == expected
    assert graph.state_count == len(expected)
    assert graph.edge_count == sum(map(len, expected.values()))
    assert graph.start_weights.tolist() == [0.5, 0.5]
    assert ((graph.kind == TERMINAL) == (graph.states[:, 0] % 10 == 0)).all()
    assert (graph.valuation(["right", "high"]) == (graph.states[:, [2, 0]] > [0, 30])).all()


def test_exploration_stops_at_violations_and_can_go_on(game):
    explorer = Explorer(game, sw.Monitor.from_formula("G !high"), Limits())
    graph = explorer.graph()
    assert listed(graph) == game.by_hand(lambda state: state[0] > 30)
    assert ((graph.kind == FRONTIER) == (graph.states[:, 0] > 30)).all()
    assert graph.stopped_by == "G !high"
    while FRONTIER in graph.kind:
        graph = explorer.past(np.flatnonzero(graph.kind == FRONTIER))
    assert listed(graph) == game.by_hand()


def test_the_shortcut_for_states_without_chance_finds_the_same_graph(monkeypatch):
    game = Tables(seed=1, size=300)
    game.weights[np.arange(300) % 7 != 3, ..., 1:] = 0
    game.weights[3::14, 1, 0] = 0, 0, 2, 0
    monkeypatch.setattr("shieldwall.graph.explore._LONG_SEARCH", 1)
    monkeypatch.setattr("shieldwall.graph.expansion._STEPS", 100)
    explorer = Explorer(game, None, Limits())
    assert listed(explorer.graph()) == game.by_hand()
    assert "_expand_first" in vars(explorer._rules)


def test_samples_follow_the_weights(game):
    keys, state = jax.random.split(jax.random.key(0), 20_000), State(3, 0, FAR)
    drawn = jax.vmap(lambda key: game.sample_chance(key, state, jnp.array([1, 1])))(keys)
    weights = game.weights[3, 1, 1]
    assert np.bincount(drawn, minlength=4) / len(keys) == pytest.approx(
        weights / weights.sum(), abs=0.02
    )


@pytest.mark.parametrize("limit", [{"max_states": 50}, {"max_edges": 500}])
def test_limits_are_kept(game, limit):
    with pytest.raises(sw.LimitError, match="--" + next(iter(limit)).replace("_", "-")):
        explore(game, limits=Limits(**limit))


@pytest.mark.parametrize(
    ("table", "value", "message"),
    [("after", 99, "outside the game's bounds"), ("weights", 0, "no outcome")],
)
def test_faulty_rules_are_reported_with_state_and_action(table, value, message):
    game = Tables()
    getattr(game, table)[2, 1, 0] = value
    with pytest.raises(sw.InputError, match=rf"place=2.*\(1, 0\).*{message}"):
        explore(game)


def test_a_saved_graph_reads_back_whole(game, tmp_path):
    graph = explore(game)
    write_graph(graph, tmp_path / "graph.npz")
    again = load_graph(tmp_path / "graph.npz")
    for name in graph.__dataclass_fields__:
        np.testing.assert_equal(getattr(again, name), getattr(graph, name))
    graph.successor[5] = graph.state_count
    write_graph(graph, tmp_path / "graph.npz")
    with pytest.raises(sw.InputError, match="damaged"):
        load_graph(tmp_path / "graph.npz")


def test_a_graph_of_format_1_opens():
    graph = sw.load_graph(Path(__file__).parents[1] / "samples" / "graph-v1.npz")
    assert (graph.state_count, graph.edge_count, graph.max_steps) == (36, 480, 20)
    assert graph.agents == ("player_0", "player_1")
    both_brake = [edge for edge in graph.edges(0) if edge.joint_action == (0, 0)]
    assert max(edge.env_prob for edge in both_brake) == pytest.approx(0.95**2)
    assert both_brake[0].rewards == (-1.0, -1.0)
