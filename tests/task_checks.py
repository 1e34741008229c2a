"""What the tests of the built-in tasks share."""

import jax
import numpy as np

from shieldwall.check.conformance import run_checks
from shieldwall.spec.request import Request
from shieldwall.synthesis.certify import certify


def stacked(states):
    return jax.tree.map(lambda *leaves: np.array(leaves), *states)


def true_labels(game, truths):
    return [{game.label_names[i] for i in np.flatnonzero(row)} for row in np.asarray(truths)]


def assert_steps_match(game, rows, state_of, *, chances=None, rewards="rewards"):
    """Step the game from each record's state, and compare all that the record holds."""

    def follow(state, actions, chance, time):
        after, paid = game.step(state, actions, chance)
        return after, paid, game.terminal(after), game.valuation(after), game.observe(after, time)

    times = np.array([row["next_state"]["step"] for row in rows])
    after, paid, terminal, truths, seen = jax.device_get(
        jax.jit(jax.vmap(follow))(
            stacked([state_of(row["state"]) for row in rows]),
            np.array([row["action"] for row in rows]),
            np.zeros(len(rows), int) if chances is None else np.array(chances),
            times,
        )
    )
    expected = stacked([state_of(row["next_state"]) for row in rows])
    for name, field in expected._asdict().items():
        if field is not None:
            np.testing.assert_array_equal(getattr(after, name), field, err_msg=name)
    np.testing.assert_allclose(paid, [row[rewards] for row in rows], atol=1e-6)
    assert terminal.tolist() == [row["terminated"] for row in rows]
    assert ((times >= game.max_steps) & ~terminal).tolist() == [row["truncated"] for row in rows]
    assert true_labels(game, truths) == [set(row["labels"]) for row in rows]
    for row, observations in zip(rows, seen, strict=True):
        if "observations" in row:
            assert observations.tolist() == row["observations"]


def start_of(game):
    return jax.tree.map(lambda leaf: leaf[0], game.starts()[0])


def certificate(task, shield, profile=None):
    return certify(task, Request(shield=shield, profiles=(profile,) if profile else ()))


def shield_summary(task, shield, profile=None):
    """Safe states, winning states and the best return as a sum over agents, if certified."""
    found = certificate(task, shield, profile)
    assert found.certified, found.counterexample
    total = round(found.best_return * len(task.game.agents), 3)
    return found.safe_states, found.winning_states, total


def assert_conforms(task):
    assert [check for check in run_checks(task) if check.outcome != "passed"] == []
