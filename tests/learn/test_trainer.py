"""The trainer's promises: repeatable runs, honest counts, and clear refusals."""

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from probe_game import CRASH, LOCKED, LOOP, OPEN, RISK, State, probe_env

from shieldwall.errors import InputError, ShieldError
from shieldwall.learn.algorithms import controllers_for
from shieldwall.learn.program import Weights
from shieldwall.learn.rollout import blank_step
from shieldwall.learn.trainer import Trainer
from shieldwall.play.shield import Shield
from shieldwall.runtime.layout import Unshielded

SMALL = {"envs": 8, "rollout": 4, "hidden": [16], "learning_rate": 0.01}


@dataclass(frozen=True, eq=False, kw_only=True)
class Faulty(Unshielded):
    """Fails in one room and allows nothing in another. Room -1 does not exist."""

    fails_in: np.ndarray
    blocks: np.ndarray

    def start(self, reading, profile, xp):
        return reading.state[0]

    def advance(self, memory, executed, reading, xp):
        return reading.state[0]

    def allowed(self, memory, reading, xp):
        return reading.available & (memory != self.blocks)

    def failed(self, memory, xp):
        return memory == self.fails_in


ENV = probe_env(layout=Faulty, fails_in=np.array(-1, np.int32), blocks=np.array(-1, np.int32))


def assert_same(one, other):
    for a, b in zip(jax.tree.leaves(one), jax.tree.leaves(other), strict=True):
        np.testing.assert_array_equal(a, b, strict=True)


@pytest.fixture(scope="module")
def trainer():
    # A buffer of three rollouts, so that it wraps round.
    return Trainer(ENV, "iql", 300, {**SMALL, "replay_size": 100})


def like(trainer, env=ENV, steps=300, **changes):
    return Trainer(env, "iql", steps, {**trainer.settings.as_dict(), **changes})


def test_a_run_resumes_bit_for_bit_from_plain_arrays(trainer):
    whole, metrics = trainer.advance(trainer.init(3))
    assert trainer.done(whole)
    assert metrics.steps.sum() == trainer.steps == 320

    part, first = trainer.advance(trainer.init(3), 4)
    saved = jax.tree.map(np.array, part)
    for start in (part, saved, saved, part):  # advancing must leave its argument as it was
        resumed, second = trainer.advance(start)
        assert_same(resumed, whole)
        assert_same(np.vstack([first.returns, second.returns]), metrics.returns)
    assert trainer.advance(whole)[1].returns.shape == (0, 2)


@pytest.mark.slow
def test_seeds_differ_and_do_not_depend_on_their_neighbours(trainer):
    weights, metrics = trainer.train([5, 3])
    alone, own_metrics = trainer.train(3)
    for batched, single in zip(metrics, own_metrics, strict=True):
        np.testing.assert_allclose(batched[1], single, rtol=1e-3, strict=True)
    assert (metrics.returns[0] != metrics.returns[1]).any()
    for batched, single in zip(*map(jax.tree.leaves, (weights, alone)), strict=True):
        np.testing.assert_allclose(batched[1], single, rtol=1e-3, atol=1e-3)


def test_other_rates_lengths_and_seeds_compile_nothing(trainer, caplog):
    trainer.train(0)
    with jax.log_compiles():
        like(trainer, steps=1000, learning_rate=0.02, discount=0.5).train(1)
    assert "Compiling" not in caplog.text


def test_evaluation_plays_whole_episodes_of_the_greedy_policy(trainer):
    longer = like(trainer, steps=10_000)
    found = longer.evaluate(longer.train(0)[0], 0)
    rows = np.column_stack([found.returns, found.length, found.success, found.violated])
    assert set(map(tuple, rows.tolist())) == {
        (100, 100, 2, 1, 0),
        (150, 150, 3, 0, 0),
        (50, 50, 2, 1, 0),
        (200, 200, 1, 1, 0),
        (100, 0, 1, 1, 1),
    }
    assert found.team_return == pytest.approx(110, abs=10)


@pytest.mark.parametrize(
    ("field", "message"), [("fails_in", "did not foresee"), ("blocks", "no allowed action")]
)
def test_a_faulty_shield_stops_training_and_evaluation(trainer, field, message):
    rooms = {"fails_in": -1, "blocks": -1, field: LOCKED}
    layout = replace(ENV.shield.layout, **{k: np.array(v, np.int32) for k, v in rooms.items()})
    env = replace(ENV, shield=Shield(ENV.game, layout))
    for seeds in 0, [0, 1]:
        with pytest.raises(ShieldError, match=message):
            like(trainer, env).train(seeds)
    with pytest.raises(ShieldError, match=message):
        trainer.evaluate(trainer.train(0)[0], 0, env=env)


def test_divergence_is_reported(trainer):
    state = trainer.init(0)
    broken = jax.tree.map(lambda leaf: np.full_like(leaf, np.nan), state.scales)
    with pytest.raises(InputError, match="diverged"):
        trainer.advance(state._replace(scales=broken))


def test_a_scripted_agent_has_no_network_and_a_terminal_start_ends_at_once():
    env = probe_env((RISK, OPEN, CRASH), scripted=(True, False))
    trainer = Trainer(env, "ippo", 3000, SMALL)
    weights, metrics = trainer.train(0)
    assert {len(leaf) for leaf in jax.tree.leaves(weights.networks)} == {1}
    # The only violations are the starts in CRASH, a third of the episodes, which pay nothing.
    crashed = metrics.violations.sum()
    assert metrics.episodes.sum() == trainer.steps
    assert crashed / trainer.steps == pytest.approx(1 / 3, abs=0.03)
    assert metrics.returns[:, 0].sum() == 50 * (trainer.steps - crashed)
    policy = jax.jit(lambda: trainer.probabilities(weights, env.begin(State(jnp.int32(OPEN)))))()
    assert policy[1, 1] > 0.9


@pytest.mark.slow
def test_agents_learn_with_shared_parameters():
    env = probe_env((RISK, OPEN, LOOP))
    trainer = Trainer(env, "icpo", 5000, {**SMALL, "share_parameters": True, "cost_limit": 1})
    runs = [trainer.train(seed)[0] for seed in range(5)]  # about one in ten ends below 0.9
    assert {len(leaf) for leaf in jax.tree.leaves(runs[0].networks)} == {1}
    policy = jax.jit(lambda weights, room: trainer.probabilities(weights, env.begin(State(room))))
    assert np.median([policy(weights, OPEN)[:, 1].min() for weights in runs]) > 0.9
    assert np.median([policy(weights, RISK)[0, 2] for weights in runs]) > 0.9


@pytest.mark.parametrize("steps", [0, -5, 1.5, 2**31])
def test_a_bad_number_of_steps_is_refused(steps):
    with pytest.raises(InputError, match="number of steps"):
        Trainer(ENV, "ippo", steps)


@pytest.mark.parametrize("seeds", [-1, 2**32, [0, 0.5], []])
def test_a_bad_seed_is_refused(trainer, seeds):
    with pytest.raises(InputError, match="seed"):
        trainer.init(seeds)


def test_learners_refuse_what_they_cannot_do_safely():
    with pytest.raises(InputError, match="joint-ppo"):
        controllers_for("mappo", probe_env(central=True))
    with pytest.raises(InputError, match="observe the shield's memory"):
        controllers_for("iql", probe_env(profiles=("one", "other")))
    with pytest.raises(InputError, match="scripted"):
        controllers_for("joint-ppo", probe_env(scripted=(True, False)))
    with pytest.raises(InputError, match="nobody to train"):
        controllers_for("ippo", probe_env(scripted=(True, True)))
    crowd = probe_env()
    crowd.game.action_counts = (400, 400)
    with pytest.raises(InputError, match="160,000 joint actions"):
        controllers_for("joint-ppo", crowd)


@pytest.mark.parametrize("wide", [False, True])
@pytest.mark.parametrize("algo", ["iql", "mappo", "joint-ppo"])
def test_a_blank_step_has_the_form_of_a_real_one(algo, wide):
    def both():
        program = Trainer(ENV, algo, 32, SMALL | {"recurrent": True})._program
        state = program.start(jnp.uint32(0))
        weights = Weights(state.learner_state.networks, 0.0, state.scales, None)
        _, rollout = program.play(state.runner, weights, state.key, state.update, 1)
        real = jax.tree.map(lambda leaf: leaf[0, 0], rollout.steps)
        return real, blank_step(real.percept)

    with jax.enable_x64(wide):
        real, blank = jax.tree.map(lambda leaf: (leaf.shape, leaf.dtype), jax.eval_shape(both))
    assert real == blank
