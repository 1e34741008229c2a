import dataclasses
import enum
import json
import os
import subprocess
import sys
from collections import Counter
from fractions import Fraction
from itertools import product
from typing import NamedTuple

import ferry
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shieldwall as sw
from shieldwall.game.draw import draw_between, thresholds
from shieldwall.game.graph_game import GraphGame
from shieldwall.game.joint_graph import FRONTIER, TERMINAL
from shieldwall.limits import Limits
from shieldwall.runtime.named import spelling


@settings(max_examples=40)
@given(st.integers(0, 10**6), st.lists(st.integers(1, 3), min_size=1, max_size=3))
def test_the_graph_says_what_the_functions_say(seed, counts):
    rng = np.random.default_rng(seed)
    joints = list(product(*map(range, counts)))
    rules = {
        (f"s{state}", joint): [
            (int(rng.integers(1, 4)), f"s{rng.integers(7)}", rng.integers(2, size=len(counts)))
            for _ in range(rng.integers(1, 4))
        ]
        for state in range(6)
        for joint in joints
    }
    graph = sw.PythonGame(
        agents={f"a{i}": count for i, count in enumerate(counts)},
        starts={"s3": 1, "s0": 3},
        step=lambda state, actions: rules[state, actions],
        labels=lambda state: {"low": state < "s2"},
        terminal=lambda state: state == "s6",
    ).listed_graph()
    starts = {graph.names[s]: w for s, w in zip(graph.starts, graph.start_weights, strict=True)}
    assert starts == {"s3": 0.25, "s0": 0.75}
    for number, name in enumerate(graph.names):
        assert (graph.kind[number] == TERMINAL) == (name == "s6")
        assert graph.true_labels(number) == ({"low"} if name < "s2" else set())
        wanted, found = Counter(), Counter()
        for joint in joints if name != "s6" else ():
            total = sum(weight for weight, _, _ in rules[name, joint])
            for weight, successor, rewards in rules[name, joint]:
                wanted[joint, successor] += weight / total * np.append(rewards, 1)
        for edge in graph.edges(number):
            key = edge.joint_action, graph.names[edge.successor]
            assert key not in found
            found[key] = edge.env_prob * np.append(edge.rewards, 1)
        assert found.keys() == wanted.keys()
        assert all(np.allclose(found[key], wanted[key]) for key in wanted)


def test_compiled_play_follows_the_probabilities_and_rewards():
    game = ferry.game()
    names, keys = game.graph.names, jax.random.split(jax.random.key(0), 40_000)

    def once(key):
        after = game.sample_step(key, jnp.int32(names.index((2, 1))), jnp.array([1, 1]))
        return game.sample_start(key), *after

    starts, successors, rewards = jax.jit(jax.vmap(once))(keys)
    assert {names[s] for s in np.unique(starts)} == {(0, 0), (1, 0)}
    seen = Counter(names[s] for s in successors.tolist())
    for state, sixteenths in {(3, 2): 9, (3, 1): 3, (2, 2): 3, (2, 1): 1}.items():
        assert seen[state] / len(keys) == pytest.approx(sixteenths / 16, abs=0.01)
    assert rewards.mean(0).tolist() == pytest.approx([0.75, 0], abs=0.01)


def test_draws_resolve_probabilities_that_float32_would_lose(monkeypatch):
    probability = np.array([1.0, 1e-15, 1 / 3, 2 / 3 - 1e-15 - 1e-11, 1e-11, 0.5, 0.5])
    edge_start = np.array([0, 1, 5, 7])
    words = thresholds(probability, edge_start)
    ends = [int(high) << 32 | int(low) for high, low in words]
    assert [ends[0], ends[4], ends[6]] == [2**62] * 3
    shares = np.diff([0, *ends[1:5]]).tolist()
    for share, wanted in zip(shares, probability[1:5], strict=True):
        assert abs(Fraction(share, 2**62) - Fraction(wanted)) <= max(2**-62, wanted * 2**-51)
    for position, (first, end) in enumerate(zip([0, *ends[1:4]], ends[1:5], strict=True)):
        for draw in (first, end - 1):
            bits = jnp.array([draw >> 32 << 2, draw & 0xFFFFFFFF], jnp.uint32)
            monkeypatch.setattr(jax.random, "bits", lambda *_, bits=bits: bits)
            assert draw_between(None, words, 1, 4, 5) == position


def test_a_graph_is_itself_a_game():
    graph = ferry.game().listed_graph()
    best = [
        sw.certify(game, shield="joint", formula=ferry.FORMULA).best_return
        for game in (GraphGame(graph), ferry.game())
    ]
    assert best[0] == best[1] == pytest.approx(1.5, abs=1e-3)


def test_finished_agents_and_illegal_actions_have_no_edges():
    graph = ferry.game(legal=lambda s: {"cart": [0, 1], "truck": [1, 2] if s[1] else [1]}).graph
    offered = {
        name: {edge.joint_action for edge in graph.edges(number)}
        for number, name in enumerate(graph.names)
    }
    assert offered[0, 0] == {(0, 1), (1, 1)}
    assert offered[3, 1] == {(0, 1), (0, 2)}
    assert offered[3, 3] == set()


def counter(**changes):
    return sw.PythonGame(
        agents={"only": 2},
        starts=[0],
        step=lambda count, actions: [(1, count + actions[0], actions[0])],
        labels=lambda count: {"high"} if count > 5 else set(),
        label_names=["high", "never"],
        **changes,
    )


def test_a_game_that_is_finite_only_while_it_is_safe():
    game = counter(within="G(high -> X !high)")
    assert game.graph.names == tuple(range(8))
    assert np.flatnonzero(game.graph.kind == FRONTIER).tolist() == [7]
    certificate = sw.certify(game, formula="G !high")
    assert certificate.certified and certificate.best_return == 5


def test_an_endless_game_is_refused_at_the_limit():
    with pytest.raises(sw.LimitError, match=r"more than 50 states .*is 49.*within="):
        counter().listed_graph(None, Limits(max_states=50))
    with pytest.raises(sw.LimitError, match="--max-states"):
        sw.certify(counter(), formula="G !high", max_states=50)
    with pytest.raises(sw.LimitError, match="raise max_calls="):
        counter(max_calls=100).listed_graph()


def test_successors_alone_can_be_certified_but_not_played():
    game = ferry.game(step=None, successors=lambda s, a: {t for _, t, _ in ferry.step(s, a)})
    certificate = sw.certify(game, formula=ferry.FORMULA, profile=ferry.CART_FIRST)
    assert (certificate.certified, certificate.basis, certificate.best_return) == (
        True,
        "tested",
        None,
    )
    env = sw.parallel_env(game, formula=ferry.FORMULA, shield="none")
    with pytest.raises(sw.InputError, match="without probabilities"):
        env.reset()
        env.step({"cart": 0, "truck": 0})


def at(state, actions, returned):
    """The ferry's step, but for one state and joint action."""
    return lambda s, a: returned() if (s, a) == (state, actions) else ferry.step(s, a)


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        (lambda: 1 / 0, r"failed at line \d+ of .*test_python_game.py: ZeroDivisionError"),
        (lambda: None, "must give a list of"),
        (lambda: [], "gave none"),
        (lambda: (1, (0, 0), 0), "1 is not one"),
        (lambda: [(0.5, (0, 0), 0), (0.4, (1, 0), 0)], r"sum to 0\.9, not 1"),
        (lambda: [(1.2, (0, 0), 0), (2.0, (1, 0), 0)], r"sum to 3\.2, not 1"),
        (lambda: [(-1, (0, 0), 0), (2, (1, 0), 0)], "-1 is not a probability"),
        (lambda: [(float("nan"), (0, 0), 0)], "nan is not a probability"),
        (lambda: [(1, [0, 0], 0)], "not hashable"),
        (lambda: [(1, (0, 0), [1, 2, 3])], "one for each of the 2 agents"),
        (lambda: [(1, (0, 0), float("inf"))], "finite"),
        (lambda: [(1, (0, 0), {"cart": 1, "lorry": 1})], "one for each"),
    ],
)
def test_a_mistake_in_step_is_reported_with_its_state_and_actions(returned, message):
    with pytest.raises(sw.InputError, match=rf"^step\(\(1, 1\), \(0, 2\)\) .*{message}"):
        ferry.game(step=at((1, 1), (0, 2), returned)).listed_graph()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"agents": ["cart", "truck"]}, "name and number of actions"),
        ({"agents": {"cart": 0}}, "name and number of actions"),
        ({"starts": (0, 0)}, r"such as \[\(0, 0\)\]"),
        ({"starts": []}, "start states are wrong"),
        ({"max_steps": 0}, "max_steps"),
        ({"successors": ferry.step}, "either"),
        ({"step": None, "successors": lambda s, a: s}, r"successors\(.*not the tuple"),
        ({"labels": lambda s: {"sunk"}}, "label_names="),
        ({"labels": lambda s: {"sunc"}, "label_names": ["sunk"]}, "Did you mean 'sunk'"),
        ({"labels": lambda s: {} if s[1] else {"a": True}}, r"labels\(\(0, 1\)\).*lacks.*'a'"),
        ({"label_names": 5}, "list of strings"),
        ({"labels": lambda s: {"a": None}}, "neither True nor False"),
        ({"terminal": lambda s: None}, r"terminal\(\(0, 0\)\)"),
        ({"legal": lambda s: [[0], []]}, "at least one action for truck"),
        ({"legal": lambda s: [[0, 2], [0]]}, "cart has the actions 0 to 1, not 2"),
        ({"legal": lambda s: [[1, 1], [1, 1, 0]]}, "not a mask"),
        ({"finished": lambda s: [s[1] == 1 or s[0] == 3, s[1] == 3]}, "must stay finished"),
        ({"observe": lambda s: [[0] * (1 + s[0]), [0]]}, "size must not change"),
        ({"observe": lambda s: ["near", "far"]}, r"observe\(\(0, 0\)\).*finite numbers"),
        ({"within": "G !snuk"}, "Did you mean 'sunk'"),
    ],
)
def test_other_mistakes_are_named(changes, message):
    with pytest.raises(sw.InputError, match=message):
        _ = ferry.game(**changes).observations


def test_observations_are_padded_and_default_to_the_state():
    game = ferry.game(observe=lambda state: {"cart": [state[0]], "truck": state})
    number = game.graph.names.index((2, 1))
    assert game.observations[number].tolist() == [[2, 0], [2, 1]]
    assert ferry.game().observations[number].tolist() == [[2, 1]]


class Light(enum.Enum):
    RED, GREEN = 1, 2


class Pair(NamedTuple):
    x: int
    y: int


@dataclasses.dataclass(frozen=True)
class Car:
    place: Pair
    light: Light


atoms = st.sampled_from([0, 1, True, 1.0, 0.5, Fraction(1, 2), np.int64(1), "1", "\n", b"1", None])
states = st.recursive(
    atoms | st.sampled_from([*Light, Pair(0, 1), Car(Pair(0, 1), Light.RED)]),
    lambda parts: st.lists(parts, max_size=2).map(tuple) | st.frozensets(parts, max_size=2),
    max_leaves=3,
)


@given(st.lists(states, min_size=2, max_size=12))
def test_states_are_spelled_alike_just_if_they_are_equal(listed):
    for one, other in product(listed, repeat=2):
        assert (spelling(one) == spelling(other)) == (len({one, other}) == 1)
        assert "\n" not in spelling(one)


class Twin(NamedTuple):
    x: int
    y: int


@dataclasses.dataclass(frozen=True)
class Noted:
    note: int = dataclasses.field(compare=False)


@dataclasses.dataclass(unsafe_hash=True)
class Mutable:
    place: int


@dataclasses.dataclass(frozen=True, eq=False)
class Unequal:
    place: int


class Careless(Unequal):
    def __eq__(self, other):
        return True

    def __hash__(self):
        return 0


Door, Lamp = enum.IntEnum("Door", "OPEN"), enum.IntEnum("Lamp", "LIT")


@pytest.mark.parametrize(
    ("one", "other", "message"),
    [
        (Pair(0, 1), Twin(0, 1), "takes them for one"),
        (frozenset([(Pair(0, 1),)]), frozenset([(Twin(0, 1),)]), "takes them for one"),
        ((0, Door.OPEN), (0, Lamp.LIT), "takes them for one"),
        (Careless(0), Careless(1), "takes them for one"),
        (Unequal(0), Unequal(0), "are not equal"),
        (Noted(0), Noted(1), "compare=False"),
        (Mutable(0), Mutable(1), "frozen=True"),
    ],
)
def test_states_that_equality_gets_wrong_are_refused(one, other, message):
    for rules in (
        {"starts": [one, other], "successors": lambda s, a: [s]},
        {"starts": [one], "successors": lambda s, a: [other]},
        {"starts": [0], "step": lambda s, a: [(1, one, 0), (1, other, 0)]},
    ):
        with pytest.raises(sw.InputError, match=message):
            sw.PythonGame(agents={"a": 1}, labels=lambda s: {}, **rules).listed_graph()


@pytest.mark.parametrize("role", ["step", "labels", "terminal"])
def test_functions_that_draw_lots_are_refused(role):
    rng = np.random.default_rng(0)
    drawing = {
        "step": lambda s, a: ferry.step(s, a) if rng.random() < 0.95 else [(1, s, 0)],
        "labels": lambda s: {"sunk": rng.random() < 0.3},
        "terminal": lambda s: s[1] > 1 and rng.random() < 0.5,
    }
    with pytest.raises(sw.InputError, match=rf"^{role}\(.*asked again"):
        ferry.game(**{role: drawing[role]}).listed_graph()


def test_a_dataclass_is_observed_by_its_numbers():
    state = dataclasses.make_dataclass("State", ["place", "load"], frozen=True)(Pair(4, 5), 6)
    game = sw.PythonGame(
        agents={"a": 1}, starts=[state], successors=lambda s, a: [s], labels=lambda s: {}
    )
    assert game.observations.tolist() == [[[4, 5, 6]]]


def test_a_state_that_is_not_data_is_refused():
    with pytest.raises(sw.InputError, match="cannot hold <object"):
        sw.PythonGame(
            agents={"a": 1}, starts=[object()], successors=lambda s, a: [s], labels=lambda s: {}
        ).listed_graph()


SET_GAME = """
from shieldwall import PythonGame
from shieldwall.runtime.named import model_arrays
graph = PythonGame(
    agents={"a": 2}, starts={frozenset("x"), frozenset("y"), frozenset("z")},
    successors=lambda held, actions: {held ^ {item} for item in ("uvxyz", "uv")[actions[0]]},
    labels=lambda held: held, label_names=set("uvxyz"),
).listed_graph()
print([array.tolist() for array in model_arrays(graph).values()], graph.labels.tolist())
"""


def test_the_numbering_does_not_depend_on_the_hash_seed():
    printed = {
        subprocess.check_output(
            [sys.executable, "-c", SET_GAME], env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in ("1", "2")
    }
    assert len(printed) == 1


def test_a_file_of_plain_python_works_with_the_commands(command, tmp_path):
    task, saved = f"{ferry.__file__}:task", str(tmp_path / "shield.npz")
    assert json.loads(command("graph", task, "--json")[1])["states"] == 16
    assert json.loads(command("certify", task, "--out", saved, "--json")[1])["certified"]
    assert json.loads(command("check", saved, "--task", task, "--json")[1])["valid"]


def test_many_outcomes_with_one_successor_are_rounded_once():
    game = sw.PythonGame(
        agents={"walker": 1},
        starts=[0],
        step=lambda place, actions: [(1, 1, 2)] * 20_000 + [(20_000, 2, 0)],
        labels=lambda place: {"bad": place == 1},
        terminal=bool,
    )
    assert game.graph.probability == pytest.approx([0.5, 0.5], abs=2e-16, rel=0)
    assert game.graph.reward.ravel().tolist() == [2, 0]
