import warnings

import ferry
import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo.test import parallel_api_test, parallel_seed_test
from scipy.stats import binomtest

import shieldwall as sw

HOOKS = {"project": ferry.project, "labels": ferry.real_labels}
BUDGET = {"shield": "probabilistic", "agent": "cart", "opponent": "worst-case", "bound": 0.3}


@pytest.fixture(scope="module")
def shields():
    task = ferry.task()
    # The cart is unsafe if it boards and then fails to get off at once: a risk of 1/4.
    labels = {"labels": lambda state: {"aboard": state[0] == ferry.FERRY}}
    budget = {"formula": "G(aboard -> X !aboard)", **BUDGET}
    return {
        "contract": sw.certify(task),
        "joint": sw.certify(task, shield="joint"),
        "mask": sw.certify(ferry.game(**labels), **budget),
        "projection": sw.certify(
            ferry.game(**labels), **budget | {"bound": 0.1}, mode="projection"
        ),
    }


def all_labels(env):
    return ferry.real_labels(env) | {"aboard": env.places["cart"] == ferry.FERRY}


@pytest.mark.parametrize("kind", ["contract", "joint", "mask", "projection"])
@pytest.mark.parametrize("mask", ["observation", "info"])
def test_pettingzoo_accepts_it(shields, kind, mask):
    def make():
        return sw.shield_env(
            ferry.RealFerry(), shields[kind], project=ferry.project, labels=all_labels, mask=mask
        )

    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        parallel_api_test(make())
        parallel_seed_test(make)
    env = make()
    observations, infos = env.reset(seed=0)
    assert all(env.observation_space(a).contains(observations[a]) for a in env.agents)
    assert infos["cart"]["time"] == 0


@pytest.mark.parametrize("kind", ["contract", "joint"])
def test_the_real_environment_never_sinks(shields, kind, tmp_path):
    bare = ferry.RealFerry()
    assert any(ferry.real_labels(bare)["sunk"] for _ in ferry.play(bare, 20, lambda a: ferry.GO))
    shields[kind].save(tmp_path / "shield.npz")
    env, arrivals = sw.shield_env(bare, tmp_path / "shield.npz", **HOOKS), 0
    for _, (_, rewards, *_) in ferry.play(env, 200, lambda agent: ferry.GO):
        assert not ferry.real_labels(bare)["sunk"]
        arrivals += sum(rewards.values())
    assert (env.episodes, env.violations) == (200, 0)
    assert env.interventions > 0 and arrivals > 380


@pytest.mark.parametrize(("kind", "bound"), [("mask", 0.3), ("projection", 0.1)])
def test_a_risk_bound_holds_on_the_real_environment(shields, kind, bound):
    env = sw.shield_env(ferry.RealFerry(), shields[kind], project=ferry.project, labels=all_labels)
    for _ in ferry.play(env, 400, lambda agent: [0.2, 0.8] if agent == "cart" else ferry.GO):
        pass
    assert env.violations > 0
    assert binomtest(env.violations, 400, bound, alternative="greater").pvalue > 1e-3


def test_a_violation_on_the_real_labels_is_counted_and_raises_at_once(shields):
    def labels(env):
        return {"sunk"} if env.time >= 2 else set()

    env = sw.shield_env(
        ferry.RealFerry(), shields["contract"], project=ferry.project, labels=labels
    )
    with pytest.raises(sw.ShieldError, match="promises no violation"):
        list(ferry.play(env, 2, lambda a: 0))
    assert (env.violations, env.env.time, env.agents) == (1, 2, [])
    env = sw.shield_env(
        ferry.RealFerry(), shields["joint"], project=ferry.project, labels=lambda env: {"sunk"}
    )
    with pytest.raises(sw.ShieldError, match="promises no violation"):
        env.reset()


def test_an_unforeseen_step_is_an_error_even_into_a_safe_state(shields):
    env = sw.shield_env(ferry.RealFerry(slip=0, stride=2), shields["contract"], **HOOKS)
    env.reset(seed=1)
    with pytest.raises(
        sw.ShieldError, match=r"From \(0, 0\), the actions \(1, 0\) led to \(2, 0\)"
    ):
        env.step({"cart": ferry.GO, "truck": ferry.WAIT})
    with pytest.raises(sw.InputError, match=r"reset\(\)"):
        env.step({"cart": 0, "truck": 0})


def test_an_unforeseen_start_is_an_error(shields):
    env = sw.shield_env(ferry.RealFerry(), shields["contract"], **HOOKS | {"project": lambda e: 7})
    with pytest.raises(sw.ShieldError, match="began in 7"):
        env.reset()


class MaskedFerry(ferry.RealFerry):
    """Its own rules give the truck the mask `own`."""

    def __init__(self, own):
        super().__init__()
        self.masks = {"cart": np.ones(2, np.int8), "truck": np.array(own, np.int8)}
        for agent, seen in self.observation_spaces.items():
            mask = spaces.MultiBinary(ferry.AGENTS[agent])
            self.observation_spaces[agent] = spaces.Dict(observation=seen, action_mask=mask)

    def observe(self):
        seen = super().observe()
        return {a: {"observation": seen[a], "action_mask": self.masks[a]} for a in seen}

    def step(self, actions):
        assert all(self.masks[agent][action] for agent, action in actions.items())
        return super().step(actions)


def test_the_environments_own_masks_are_kept(shields):
    env = sw.shield_env(MaskedFerry([1, 1, 0]), shields["contract"], **HOOKS)
    rng, masks = np.random.default_rng(0), set()
    for _, (seen, *_) in ferry.play(env, 30, lambda a: rng.integers(ferry.AGENTS[a])):
        if "truck" in env.agents:
            assert env.observation_space("truck").contains(seen["truck"])
            masks.add(tuple(seen["truck"]["action_mask"]))
    assert masks == {(1, 1, 0), (1, 0, 0)}
    stuck = sw.shield_env(MaskedFerry([0, 1, 0]), shields["contract"], **HOOKS)
    with pytest.raises(sw.ShieldError, match="legal="):
        list(ferry.play(stuck, 5, lambda agent: 0))


def test_a_joint_shield_replaces_within_the_environments_masks(shields):
    env = sw.shield_env(MaskedFerry([1, 1, 0]), shields["joint"], **HOOKS)
    for _ in ferry.play(env, 50, lambda agent: ferry.GO):
        assert not env.joint_mask()[:, ferry.REVERSE].any()
    assert env.violations == 0 < env.interventions


def test_a_budget_is_charged_for_what_replaces_an_action_that_the_environment_rules_out():
    # Nearly all of the policy is on a safe action that cannot be played, and boarding is unsafe.
    game = ferry.game(terminal=lambda state: state[1] == ferry.FERRY)
    options = BUDGET | {"agent": "truck", "bound": 0.1, "mode": "projection"}
    certificate = sw.certify(game, formula="G !truck_aboard", **options)
    hooks = HOOKS | {"labels": lambda env: ferry.labels(ferry.project(env))}
    env = sw.shield_env(MaskedFerry([1, 1, 0]), certificate, **hooks)
    for episode in range(60):
        env.reset(seed=episode)
        while env.agents and env.env.places["truck"] != ferry.FERRY:
            env.step({"cart": ferry.WAIT, "truck": [0, 0.001, 0.999]})
    assert binomtest(env.violations, 60, 0.1, alternative="greater").pvalue > 1e-3


def test_an_agent_without_a_budget_is_held_to_the_models_legal_actions():
    game = ferry.game(legal=lambda state: [[0, 1], [0, 1]])
    env = sw.shield_env(
        ferry.RealFerry(), sw.certify(game, formula=ferry.FORMULA, **BUDGET), **HOOKS
    )
    seen, _ = env.reset(seed=0)
    assert seen["truck"]["action_mask"].tolist() == [1, 1, 0]
    assert not env.joint_mask()[:, ferry.REVERSE].any()
    *_, infos = env.step({"cart": 0, "truck": ferry.REVERSE})
    assert infos["truck"]["intervention"] == 1


def test_a_bound_that_assumes_an_opponent_warns_that_nobody_plays_it():
    task = sw.Task(ferry.game(), opponents={"parked": lambda state, agent: np.array([1, 0, 0])})
    certificate = sw.certify(task, formula=ferry.FORMULA, **BUDGET | {"opponent": "parked"})
    with pytest.warns(UserWarning, match="only while you play truck as 'parked'"):
        sw.shield_env(ferry.RealFerry(), certificate, **HOOKS)


def test_an_episode_that_is_given_up_still_counts(shields):
    env = sw.shield_env(ferry.RealFerry(), shields["contract"], **HOOKS)
    env.reset()
    env.reset()
    env.step({"cart": 0, "truck": 0})
    env.reset()
    assert env.episodes == 1


class OldFerry(ferry.RealFerry):
    def reset(self, seed=None, options=None):
        return super().reset(seed)[0]


@pytest.mark.parametrize(
    ("real", "message"),
    [(OldFerry, r"\(observations, infos\)"), (lambda: MaskedFerry([1, 1]), "must have 3 entries")],
)
def test_an_environment_that_breaks_the_interface_is_told_so(shields, real, message):
    with pytest.raises(sw.InputError, match=message):
        sw.shield_env(real(), shields["contract"], **HOOKS).reset()
    with pytest.raises(sw.InputError, match=message):
        sw.check_model(real(), ferry.game(), **HOOKS)


@pytest.mark.parametrize(
    ("hooks", "message"),
    [
        ({"labels": lambda env: {"sank": False}}, "lacks the label 'sunk'"),
        ({"labels": lambda env: {"sank"}}, "Did you mean 'sunk'"),
        ({"labels": lambda env: "sunk"}, "must give a dict"),
        ({"labels": lambda env: {"sunk": None}}, "not True or False"),
        ({"labels": lambda env: {"sunk": np.zeros(2, bool)}}, "not True or False"),
        ({"labels": lambda env: [[False]]}, "must give a dict"),
        ({"labels": {"sunk": False}}, "labels= must be a function"),
        ({"project": lambda env: [0, 0]}, "not hashable"),
    ],
)
def test_mistakes_in_the_hooks_are_named(shields, hooks, message):
    with pytest.raises(sw.InputError, match=message):
        sw.shield_env(ferry.RealFerry(), shields["contract"], **HOOKS | hooks).reset()


def test_an_environment_that_does_not_fit_is_refused(shields):
    renamed, wider = ferry.RealFerry(), ferry.RealFerry()
    renamed.possible_agents = ["cart", "lorry"]
    wider.action_spaces["cart"] = spaces.Discrete(3)
    for env, message in (renamed, "same names"), (wider, r"Discrete\(2\)"), (3, "a PettingZoo"):
        with pytest.raises(sw.InputError, match=message):
            sw.shield_env(env, shields["contract"], **HOOKS)
    with pytest.raises(sw.InputError, match="result of certify"):
        sw.shield_env(wider, ferry.task(), **HOOKS)
    with pytest.raises(sw.NoShieldError):
        sw.shield_env(wider, sw.certify(ferry.task(), formula="G cart_over"), **HOOKS)


def test_a_true_model_passes_the_check(capsys):
    result = sw.check_model(ferry.RealFerry(), ferry.task(), **HOOKS, steps=3000)
    assert result and (result.steps, result.coverage) == (3000, 1.0)
    assert "agreed with the environment on 3,000 steps" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("real", "changes", "message"),
    [
        ({"stride": 2}, {}, "the model allows"),
        ({"slip": 0.6}, {}, "the model's probability is"),
        ({}, {"starts": [(0, 0)]}, "it came to       (1, 0)"),
        ({}, {"labels": lambda s: {"sunk": False}}, "sunk is True in the environment"),
        ({}, {"terminal": lambda s: s == (2, 2)}, "the model ends at (2, 2)"),
        (
            {},
            {"finished": None, "step": lambda s, a: ferry.step(s, np.less(s, 3) * a)},
            "has left, but still has a choice",
        ),
    ],
)
def test_the_check_prints_the_first_disagreement(real, changes, message, capsys):
    result = sw.check_model(ferry.RealFerry(**real), ferry.game(**changes), **HOOKS)
    assert not result and result.steps < 10_000
    assert message in capsys.readouterr().out


def test_the_check_names_the_step_so_that_it_can_be_replayed():
    def step(state, actions):
        return (
            [(1, state, 0)] if state == (1, 1) and actions == (0, 2) else ferry.step(state, actions)
        )

    assert str(sw.check_model(ferry.RealFerry(), ferry.game(step=step), **HOOKS)).endswith(
        "  from state       (1, 1)\n"
        "  with actions     {'cart': 0, 'truck': 2}\n"
        "  it came to       (1, 0)\n"
        "  the model allows (1, 1)"
    )
