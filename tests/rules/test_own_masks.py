"""Proving a user's own mask function."""

import itertools

import jax.numpy as jnp
import numpy as np
import pytest
from rule_games import GO, keep_clear, lane, vault

import shieldwall as sw
from shieldwall.experiments.plan import plan_of, request_of
from shieldwall.learn.settings import Training
from shieldwall.play.build import shielded_task
from shieldwall.spec.request import Request


def in_python(observation, agent):
    if observation[0] > 1:
        return [True, True]
    return np.array([1, 0])


@pytest.mark.parametrize(
    ("large", "masks"), [(True, keep_clear), (False, keep_clear), (False, in_python)]
)
def test_the_saved_shield_gives_the_functions_masks(large, masks, tmp_path):
    task = lane(large=large)
    certificate = sw.certify(task, masks=masks)
    assert certificate.certified and (certificate.basis, certificate.sees) == ("proved", "own")
    assert certificate.best_return == (None if large else pytest.approx(20))
    certificate.save(path := tmp_path / "shield.npz")
    assert sw.check_shield(path, task=task).basis == "proved"
    cart = sw.load_shield(path).for_agent("cart_1")
    for gap in (1, 2, 3):
        cart.reset([gap, 11])
        assert cart.mask().tolist() == [True, gap > 1]
    for gap in (8, 1.5, np.nan):
        with pytest.raises(sw.ShieldError):
            cart.reset([gap, 0])


@pytest.mark.parametrize("large", [True, False])
def test_wrong_masks_are_shown_with_a_run(large):
    task = lane(large=large)
    loose = sw.certify(task, masks=lambda seen, agent: jnp.array([True, seen[0] > (agent != 2)]))
    *_, before, last = loose.counterexample.trace
    assert (before.state[2], last.actions[2], last.state[2]) == (1, GO, 0)
    empty = sw.certify(task, masks=lambda seen, agent: jnp.array([seen[0] != 1, seen[0] > 1]))
    assert not empty and "action" in empty.counterexample.cause


def test_a_mistake_in_one_state_of_a_billion_is_not_proved():
    task = vault(lambda dials, action: (action == 1) & (dials.sum() > 1500))

    def careful(seen, agent):
        return jnp.array([True, seen.sum() <= 1500])

    def slipping(seen, agent):
        return careful(seen, agent) | (seen == jnp.array([917, 358, 642])).all()

    assert sw.certify(task, masks=careful)
    wrong = sw.certify(task, masks=slipping)
    assert not wrong and (917, 358, 642) in [s.state[:3] for s in wrong.counterexample.trace]


def test_arithmetic_on_scaled_features_is_kept_exactly(tmp_path):
    def masks(seen, agent):
        return jnp.array([True, (seen[0] > 0.2) & (jnp.abs(seen[0] - 0.1 * agent - 0.6) > 0.07)])

    sw.certify(lane(scale=1 / 7), masks=masks).save(path := tmp_path / "shield.npz")
    for agent, gap in itertools.product(range(3), range(8)):
        cart = sw.load_shield(path).for_agent(f"cart_{agent}")
        cart.reset(seen := np.array([gap / 7, 0], np.float32))
        assert cart.mask().tolist() == masks(seen, agent).tolist()
    with pytest.raises(sw.ShieldError):
        cart.reset([0.2, 0])


def test_what_cannot_be_proved_says_why():
    assert "traced" in sw.certify(lane(), masks=in_python).counterexample.cause

    def timed(seen, agent):
        return jnp.array([True, (seen[0] > 1) | (seen[1] == 17)])

    assert "depends on the time" in sw.certify(lane(), masks=timed).counterexample.cause
    with pytest.raises(sw.InputError, match="depend on the time"):
        sw.certify(lane(large=False), masks=timed)
    for masks, why in (
        (lambda seen, agent: [True], "2 actions"),
        (lambda seen: 0, "TypeError"),
        (3, "function"),
    ):
        with pytest.raises(sw.InputError, match=why):
            sw.certify(lane(), masks=masks)


def test_a_python_game():
    game = sw.PythonGame(
        agents={"tap": 2},
        starts=[0],
        step=lambda level, actions: [(1, min(level + 1, 4) * actions[0], actions)],
        labels=lambda level: {"spill": level == 4},
        max_steps=8,
    )
    task = sw.Task(game, formulas={"dry": "G !spill"})
    # The function is never asked about the level that it rules out.
    assert (
        sw.certify(task, masks=lambda seen, _: [True, (1, 1, 1, 0)[int(seen[0])]]).best_return == 6
    )
    assert len(sw.certify(task, masks=lambda seen, _: [True, True]).counterexample.trace) == 5


def test_a_run_keeps_the_shield_and_a_sweep_names_no_code(tmp_path):
    task = lane()
    plan = plan_of(task, Request(masks=keep_clear), Training(steps=256))
    assert "masks" not in plan.setup.shield
    (tmp_path / "shield.npz").write_bytes(plan.files["shield.npz"])
    assert shielded_task(task, request_of(plan.setup, plan.limits, tmp_path)).basis == "proved"
    named = plan.setup.model_copy(update={"shield": plan.setup.shield | {"masks": "mine.py:masks"}})
    with pytest.raises(sw.InputError, match="names code"):
        request_of(named, plan.limits, tmp_path)
    (tmp_path / "sweep.toml").write_text(
        'tasks = ["railway"]\n[[shields]]\nshield = "contract"\nmasks = "mine.py:masks"\n'
    )
    with pytest.raises(sw.InputError, match="never causes code"):
        sw.sweep(tmp_path / "sweep.toml")
