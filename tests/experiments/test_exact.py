import numpy as np
import pytest
from small_runs import PARAMETERS, SETTINGS, TASK

import shieldwall as sw
from shieldwall.api.keywords import resolve
from shieldwall.experiments.exact import Evaluator, policy_values
from shieldwall.experiments.process import unfold
from shieldwall.experiments.runs import open_shielded
from shieldwall.graph.shared import graph_of
from shieldwall.limits import DEFAULT_LIMITS, Limits
from shieldwall.play.episode import ShieldedGame
from shieldwall.play.shield import Shield
from shieldwall.runtime.layout import Unshielded
from shieldwall.tasks.chicken.game import Chicken


def env_of(task, **keywords):
    return open_shielded(*resolve(task, keywords)).env


def unfolded(env):
    return unfold(env, graph_of(env.game, env.monitor), DEFAULT_LIMITS)


def always(*policy):
    return lambda episodes: np.broadcast_to(policy, (len(episodes.time), *np.shape(policy)))


def chicken(game):
    return env_of(sw.Task(game, formulas={"safe": "G(!crash)"}), shield="none")


@pytest.fixture(scope="module")
def run():
    return sw.train(TASK, steps=3200, settings=SETTINGS, **PARAMETERS)[0]


@pytest.mark.parametrize("side", ["trained", "unshielded"])
def test_exact_values_agree_with_sampling(run, side):
    exact, trainer = getattr(run.exact(), side), run.experiment.trainer
    env = trainer.env
    if side == "unshielded":
        bare = Unshielded(action_counts=tuple(env.game.action_counts))
        env = ShieldedGame(Shield(env.game, bare), env.monitor)
    batches = [trainer.evaluate(run.weights, seed, env=env) for seed in range(200)]
    for value, samples in [
        (exact.team_return, [batch.returns.mean(1) for batch in batches]),
        (exact.success_rate, [batch.success for batch in batches]),
        (exact.violation_probability, [batch.violated for batch in batches]),
    ]:
        samples = np.concatenate(samples).astype(float)
        assert abs(value - samples.mean()) <= 4 * samples.std() / len(samples) ** 0.5
    assert (exact.violation_probability > 0.05) == (side == "unshielded")
    assert 0 < exact.success_rate < 1


def test_regret_is_against_the_certified_best_return(run):
    exact = run.exact().trained
    assert exact.best_return == pytest.approx(run.experiment.shielded.best_return)
    assert 0 < exact.regret == pytest.approx(exact.best_return - exact.team_return)


def test_closed_forms_against_a_scripted_opponent():
    hawk = unfolded(env_of("chicken", shield="none", agent="player_0", opponent="hawk"))
    # The row of the scripted player is ignored.
    values = policy_values(hawk, always([1.0, 0.0], [0.5, 0.5]))
    assert values.violation_probability == pytest.approx(1 - 0.98**20, abs=1e-12)
    assert values.team_return == pytest.approx(20 * 0.98 * (1 + 3) / 2)
    assert values.regret == pytest.approx(0, abs=1e-9)


def test_a_joint_policy_may_correlate_the_agents():
    values = policy_values(unfolded(chicken(Chicken(skid=0.0))), always(0.0, 0.5, 0.5, 0.0))
    assert (values.violation_probability, values.team_return) == (0, pytest.approx(40))


def test_a_policy_that_sees_the_time_is_asked_at_every_step():
    class Timed(Chicken):
        def observe(self, state, time):
            return super().observe(state, time) + time

    def straight_at_the_end(episodes):
        return always(*[[0.0, 1.0] if episodes.time[0] == 19 else [1.0, 0.0]] * 2)(episodes)

    values = policy_values(unfolded(chicken(Timed(skid=0.0))), straight_at_the_end)
    assert (values.violation_probability, values.team_return) == (1, pytest.approx(38))


def test_past_a_frontier_only_the_violation_probability_is_known():
    class Endless(Chicken):
        finite = False

    values = policy_values(unfolded(chicken(Endless())), always([1.0, 0.0], [1.0, 0.0]))
    assert values.violation_probability == pytest.approx(1 - (1 - 0.02**2) ** 20, abs=1e-12)
    assert values.team_return is values.success_rate is values.regret is None
    assert "past a violation" in values.reason


def test_a_graph_past_the_limits_gives_a_reason_and_no_number(run):
    exact = Evaluator(run.experiment.trainer, Limits(max_states=5))(run.weights)
    for values in (exact.trained, exact.unshielded):
        assert values.team_return is values.violation_probability is None
        assert "--max-states" in values.reason


def test_the_best_return_under_a_local_shield_on_pressure_plate():
    env = env_of("pressure-plate", shield="local", profile="runner_alone")
    assert unfolded(env).best_return == pytest.approx(-20.95, abs=1e-4)


@pytest.mark.slow
def test_a_model_of_something_else_is_evaluated_as_it_was_trained():
    def step(state, actions):
        return [(0.25, "won", 8.0), (0.75, "lost", 0.0)]

    model = sw.PythonGame(
        agents={"only": 2},
        starts=["begun"],
        step=step,
        labels=lambda state: {"lost": state == "lost"},
        terminal=lambda state: state != "begun",
        abstraction=True,
    )
    (run,) = sw.train(model, shield="none", formula="G !lost", steps=1)
    values = run.exact().trained
    assert (values.team_return, values.violation_probability) == pytest.approx((2, 0.75))
