from dataclasses import dataclass, replace

import numpy as np
import pytest
from oracle_steppers import ORACLES
from ring import ring
from risk_games import task
from stepping import Compiled, Plain

from shieldwall.errors import InputError, ShieldError
from shieldwall.game.joint_graph import EXPANDED
from shieldwall.graph.shared import graph_of
from shieldwall.limits import DEFAULT_LIMITS
from shieldwall.play.shield import Shield
from shieldwall.runtime.layout import Unshielded
from shieldwall.runtime.layouts import LAYOUTS, read_layout
from shieldwall.runtime.running import RunningShield
from shieldwall.spec.obligations import compile_formula
from shieldwall.spec.request import Request
from shieldwall.synthesis.certificate import certified_shield
from shieldwall.synthesis.certify import certify


def risky(*agents, **others):
    return Request(shield="probabilistic", agents=agents, **others)


def chicken():
    return task("chicken", skid=0.1, max_steps=4)


CASES = {
    "contract": (ring, Request(views=False)),
    "joint": (ring, Request(shield="joint", views=False)),
    "views": (ring, Request(views=True)),
    "mask": (chicken, risky("player_0", opponent="dove", bound=0.25)),
    "shared budget": (chicken, risky("player_0+player_1", bound=0.4)),
}


def succeeds(step, *arguments):
    try:
        step(*arguments)
    except ShieldError:
        return False
    return True


@pytest.mark.parametrize("case", CASES)
def test_the_one_rule_agrees_with_its_oracle_under_numpy_and_jax(case):
    own, request = CASES[case][0](), CASES[case][1]
    saved, rng = certified_shield(certify(own, request)), np.random.default_rng(0)
    monitor = compile_formula(own, own.formula(), DEFAULT_LIMITS)
    graph = graph_of(own.game, monitor, DEFAULT_LIMITS)
    oracle = ORACLES[saved.claim["layout"]](saved)
    rules, states = [Plain(saved), Compiled(own.game, saved)], graph.states.tolist()
    steps = refusals = 0
    for _ in range(40):
        state = rng.choice(graph.starts)
        for each in oracle, *rules:
            each.start(tuple(states[state]))
        while graph.kind[state] == EXPANDED and rng.random() > 0.05:
            for rule in rules:
                assert np.array_equal(rule.allowed(), oracle.allowed())
                assert rule.features() == pytest.approx(oracle.features(), abs=1e-6)
                if oracle.central:
                    assert np.array_equal(rule.allowed_joint().ravel(), oracle.allowed_joint())
            edges = list(graph.edges(state))
            executed = edges[rng.integers(len(edges))].joint_action
            if rng.random() < 0.8:  # otherwise the shield is bypassed
                executed = oracle.act(executed, None, rng)
                assert rules[0].act(executed, None, rng) == executed
            state = rng.choice([edge.successor for edge in edges if edge.joint_action == executed])
            if rng.random() < 0.05:
                state = rng.integers(len(states))
            step = executed, tuple(states[state])
            (went_on,) = {succeeds(each.advance, *step) for each in (oracle, *rules)}
            steps, refusals = steps + went_on, refusals + (not went_on)
            if not went_on:
                break
    assert steps > 60 and refusals > 3


@dataclass(frozen=True, eq=False, kw_only=True)
class Fixed(Unshielded):
    masks: np.ndarray

    @classmethod
    def read(cls, saved):
        return cls(action_counts=tuple(saved.claim["action_counts"]), masks=saved.arrays["fixed"])

    def allowed(self, memory, reading, xp):
        return self.masks & reading.available


def test_a_layout_from_outside_runs_with_its_own_claim_and_arrays(monkeypatch):
    own, masks = ring(), np.array([[True, False]] * 3)
    saved = certified_shield(certify(own, Request(views=False)))
    claim = {**saved.claim, "layout": "fixed", "mood": True}
    saved = replace(saved, claim=claim, arrays={"fixed": masks})
    with pytest.raises(InputError, match="layout 'fixed', which this release lacks"):
        RunningShield(saved)
    monkeypatch.setitem(LAYOUTS, "fixed", Fixed)
    running, compiled = RunningShield(saved), Compiled(own.game, saved)
    running.reset((0, 3, 6))
    compiled.start((0, 3, 6))
    assert set(running.act(dict.fromkeys(running.agents, 1)).values()) == {0}
    assert np.array_equal(compiled.allowed(), masks)
    with pytest.raises(InputError, match="takes one --profile"):
        read_layout([saved, saved])
    with pytest.raises(InputError, match="other states or actions"):
        Shield(chicken().game, read_layout([saved]))
