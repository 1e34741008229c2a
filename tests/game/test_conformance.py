import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from shieldwall.api.contracts import check_task
from shieldwall.check import conformance
from shieldwall.errors import InputError
from shieldwall.game.game import Game
from shieldwall.limits import DEFAULT_LIMITS
from shieldwall.spec.profile import Profile
from shieldwall.spec.task import Task


class Walk(Game):
    """A counter that the agent pushes up, by two with chance 1/4, until it passes 3."""

    agents, action_counts, max_steps = ("walker",), (2,), 6

    def bounds(self):
        return np.int32(0), np.int32(5)

    def starts(self):
        return np.array([0, 1], np.int32), np.array([3, 1])

    def chances(self):
        return np.array([1, 2], np.int32)

    def chance_weights(self, state, actions):
        return jnp.array([3, 1])

    def step(self, state, actions, chance):
        return state + actions[0] * chance, jnp.ones(1)

    def terminal(self, state):
        return state > 3

    def label(self, state):
        return {"far": state == 5, "home": state == 0}

    def observe(self, state, time):
        return jnp.full((1, 1), state / 5)

    def observation_bounds(self):
        return 0, 1


def walk(**changes):
    return type("Changed", (Walk,), changes)()


def faults(task, check):
    """What one check finds; running it alone saves compiling for the others."""
    return " ".join(conformance._CHECKS[check](conformance._Subject(task, 0, DEFAULT_LIMITS)))


def test_a_sound_game_passes_and_a_large_graph_is_skipped():
    game = Walk()
    assert set(check_task(game).values()) == {"passed"}
    skipped = [name for name, ok in check_task(game, max_states=3).items() if ok != "passed"]
    assert skipped == ["probabilities", "edges", "frequencies"]


@pytest.mark.parametrize(
    ("changes", "check", "message"),
    [
        ({"action_names": ("stay",)}, "declarations", "name all 2 actions"),
        ({"label": lambda _, s: {"a": s > 0, ("a",): s > 1}}, "declarations", "called 'a'"),
        ({"step": lambda _, s, a, c: (s / 2, jnp.ones(1))}, "shapes", "step must give"),
        ({"success": lambda _, s: s}, "shapes", "success must give bool[]"),
        ({"bounds": lambda _: (np.int32(0), np.int32(4))}, "random play", "outside the game's"),
        ({"legal": lambda _, s: jnp.full((1, 2), s != 2)}, "random play", "state 2, an agent has"),
        ({"step": lambda _, s, a, c: (s, jnp.full(1, jnp.nan))}, "random play", "not finite"),
        ({"finished": lambda _, s: jnp.full(1, s == 3)}, "random play", "terminal must hold"),
        ({"observe": lambda _, s, t: jnp.full((1, 1), t / 2)}, "observations", "lies outside"),
        ({"observe": lambda _, s, t: jnp.zeros(3)}, "observations", "must give [1, features]"),
        ({"draw_image": lambda _, s: np.zeros((2, 2))}, "pictures", "not float64[2, 2]"),
        ({"sample_chance": lambda _, k, s, a: jnp.int32(-1)}, "edges", "does not foresee"),
        ({"sample_start": lambda _, k: jnp.int32(0)}, "frequencies", "sample_start does not"),
        (
            {"sample_chance": lambda _, k, s, a: jax.random.randint(k, (), 1, 3)},
            "frequencies",
            "sample_chance does not",
        ),
    ],
)
def test_each_fault_of_a_game_is_found(changes, check, message):
    assert message in faults(Task(walk(**changes)), check)


def test_formulas_and_alphabets_must_name_real_labels():
    task = Task(
        Walk(),
        formulas={"near": "G !farr"},
        alphabets={"walker": ["hom", "far"]},
        profiles=[Profile({"walker": "G home"}, name="stay")],
    )
    found = faults(task, "formulas")
    assert "The formula for near" in found and "Did you mean 'far'" in found
    assert "The alphabet of walker: Unknown label 'hom'" in found
    assert "In stay, the obligation of walker uses 'home'" in found


def test_a_failure_in_the_users_code_is_a_finding():
    game = walk(chance_weights=lambda _, s, a: jnp.array([0, 0]), draw_text=lambda _, s: 1 / 0)
    with pytest.raises(InputError) as raised:
        check_task(game)
    assert "pictures: ZeroDivisionError" in str(raised.value)
    assert "probabilities: In the state 0" in str(raised.value)


def mislabelled():
    return Task(Walk(), formulas={"near": "G !farr"})


@pytest.mark.parametrize(("name", "status"), [("Walk", 0), ("mislabelled", 1)])
def test_the_command(name, status, command):
    code, out, _ = command("conform", f"{__file__}:{name}", "--json")
    result = json.loads(out)
    assert (code, result["conforms"]) == (status, not status)
    assert [c["name"] for c in result["checks"] if c["outcome"] != "passed"] == [
        "formulas"
    ] * status
