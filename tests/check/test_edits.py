"""Whatever is changed in a saved shield, the check rejects it or all that it says is still true."""

import json
import re
from collections import Counter
from dataclasses import replace
from functools import cache
from itertools import product
from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np
import pytest
from ring import ring

import shieldwall as sw
from shieldwall.check.saved import check_saved
from shieldwall.game.opponent import Opponent
from shieldwall.runtime.running import RunningShield
from shieldwall.runtime.saved import SavedShield
from shieldwall.spec.request import Request
from shieldwall.spec.spec import Spec
from shieldwall.synthesis.certificate import certified_shield
from shieldwall.synthesis.views.backend import compose

STEPS, FELL, JOINT = 2, 3, list(product((0, 1), repeat=2))
POLICIES = {"calm": [3, 1], "wild": [1, 3]}
KEPT = {"G !fell": lambda s: s != FELL, "G !edge": lambda s: s != 2, "true": lambda s: True}


def outcomes(state, actions):
    """A cart near a cliff. `me` pulls it, and it may roll on if `you` push as well."""
    if not actions[0]:
        return [(1.0, max(state - 1 + actions[1], 0), 0.0)]
    return [(0.75, min(state + 1, FELL), 1.0), (0.25, min(state + 1 + actions[1], FELL), 2.0)]


def cliff(step=outcomes, steps=STEPS):
    game = sw.PythonGame(
        agents={"me": 2, "you": 2},
        starts=[0],
        step=step,
        labels=lambda s: {"fell": s == FELL, "edge": s == 2},
        max_steps=steps,
    )
    opponents = {name: lambda s, i, w=w: jnp.array(w) for name, w in POLICIES.items()}
    return sw.Task(game, formulas={"safe": "G !fell"}, opponents=opponents)


TASK = cache(cliff)
BUDGET = {"shield": "probabilistic", "agent": "me", "bound": 0.05}
KINDS = {
    "joint": {"shield": "joint"},
    "local": {"shield": "local", "profile": {"me": "G !fell"}},
    "contract": {"profile": {"me": "G !fell", "you": "G !fell"}},
    "worst case": BUDGET,
    "scripted": BUDGET | {"opponent": "calm"},
    "learned": BUDGET | {"opponent": "learned:calm:400"},
    "table": BUDGET | {"opponent": Opponent("calm", lambda s, i: jnp.array([3, 1]), False)},
}
VALUES = {
    "name": ["joint", "local:x", "contract:x", "probabilistic:wild", "probabilistic:worst-case"],
    "basis": ["proved", "tested", "statistical"],
    "layout": ["table", "views", "budget"],
    "formula": list(KEPT),
    "best_return": [0.0, 99.0, float("nan")],
    "obligations": [{"me": a, "you": b} for a, b in product(KEPT, repeat=2)],
    "bound": [0, 0.01, 0.9, 1],
    "horizon": [STEPS - 1, STEPS + 1],
    "mode": ["projection"],
    "fallback": [[1, 1]],
    "confidence": [0.95, 0.999, 1.0],
    "assumptions": [["The actions of you may be any."]],
    "agents": [["you", "me"]],
    "action_counts": [[2.0, 2], [2, 3]],
    "budgets": [[{"agents": [agent], "formula": "G !fell"}] for agent in ("me", "you")],
    "opponent": [
        {"name": name, "agents": agents}
        for name in ("worst-case", "wild", "learned:wild:400")
        for agents in ([], ["you"], ["you", "you"])
    ],
    "audited": [True],
}


@cache
def shield_of(kind):
    return certified_shield(sw.certify(TASK(), **KINDS[kind]))


def edits(saved, rng):
    """Each claim and each array changed in several ways, dropped, or added where it is lacking."""
    claim, arrays = saved.claim, saved.arrays
    for key in dict.fromkeys([*claim, *VALUES]):
        for value in [*VALUES.get(key, ()), None, [], {}, [[3]], 10**400]:
            if key not in ("task", "parameters") and value != claim.get(key, ...):
                yield key, replace(saved, claim={**claim, key: value})
        if key in claim:
            yield key, replace(saved, claim={k: v for k, v in claim.items() if k != key})
    for name, array in arrays.items():
        others = [array[1:], array[None], array.astype(np.float32), array.astype(str), array[0]]
        for _ in range(6):
            changed, place = array.copy(), rng.integers(array.size)
            old = changed.flat[place]
            whole = old ^ True if array.dtype == bool else rng.integers(4)
            changed.flat[place] = min(old, 1) * rng.random() if array.dtype.kind == "f" else whole
            others += [changed] * bool(changed.flat[place] != old)
        for other in map(np.asarray, others):
            yield name, replace(saved, arrays={**arrays, name: other})
        yield name, replace(saved, arrays={k: v for k, v in arrays.items() if k != name})
    for name in {"notes", "model/notes", "transitions_5", "opponent_weights"} - set(arrays):
        yield "stray", replace(saved, arrays={**arrays, name: np.ones((4, 1, 2), np.int32)})


def through_a_file(saved, path):
    header = {"format": "shieldwall shield", "version": 1, "claim": saved.claim}
    np.savez(path, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **saved.arrays)
    return SavedShield.load(path)


def replay(shield, path):
    """The state after `path`, a list of joint actions and successors, with the shield there."""
    shield.reset(0)
    for actions, state in path:
        executed = shield.act(dict(zip(shield.agents, actions, strict=True)))
        assert tuple(executed.values()) == actions
        shield.advance(state)
    return path[-1][1] if path else 0


def best_return(shield, kept, path=()):
    state = replay(shield, path)
    assert all(KEPT[formula](state) for formula in kept)
    allowed = [joint for joint in JOINT if shield.joint_mask()[joint] and len(path) < STEPS]
    returns = [
        sum(
            p * (reward + best_return(shield, kept, (*path, (joint, after))))
            for p, after, reward in outcomes(state, joint)
        )
        for joint in allowed
    ]
    return max(returns, default=0.0)


def greatest_risk(shield, policy, path=()):
    state = replay(shield, path)
    kept = KEPT[shield.claim["formula"]](state)
    if not kept or len(path) == STEPS:
        return 1.0 - kept
    risks = [
        [
            sum(
                p * greatest_risk(shield, policy, (*path, (joint, after)))
                for p, after, _ in outcomes(state, joint)
            )
            for joint in ((mine, 0), (mine, 1))
        ]
        for mine in np.flatnonzero(shield.masks()["me"]).tolist()
    ]
    return max(max(row) if policy is None else np.average(row, weights=policy) for row in risks)


def require_true(saved, original):
    claim = saved.claim
    # Both modes spend the same risks, and only a mask can be played out exactly.
    shield = RunningShield(
        replace(saved, claim=claim | {"mode": "mask"} if "mode" in claim else claim)
    )
    for key in "basis", "confidence", "assumptions", "horizon", "fallback", "agents", "opponent":
        assert claim.get(key) == original.claim.get(key)
    if claim["layout"] == "budget":
        assert claim["name"] == original.claim["name"]
        assert claim["best_return"] in (None, pytest.approx(original.claim["best_return"]))
        policy = next((w for name, w in POLICIES.items() if name in claim["name"]), None)
        assert greatest_risk(shield, policy) <= claim["bound"]
    else:
        kept = [claim["formula"], *claim.get("obligations", {}).values()]
        best = best_return(shield, kept)
        assert claim["best_return"] is None or claim["best_return"] == pytest.approx(best)
        assert (claim["name"] == "joint") == (original.claim["name"] == "joint")
        # `you` cannot stop the cart, whatever it does.
        assert not claim["name"].startswith("local") or claim["obligations"]["you"] == "true"


@pytest.mark.parametrize("kind", KINDS)
def test_an_edit_is_rejected_or_leaves_every_claim_true(kind, tmp_path, monkeypatch):
    # Compiling the opponent for each of some hundred checks would take most of the time.
    monkeypatch.setattr("shieldwall.check.opponent.jax", SimpleNamespace(jit=lambda f: f))
    original, judged = shield_of(kind), Counter()
    assert check_saved(TASK(), original)
    require_true(original, original)
    for part, edited in edits(original, np.random.default_rng(0)):
        try:
            saved = through_a_file(edited, tmp_path / "shield.npz")
            valid = check_saved(TASK(), saved).valid
        except sw.InputError:
            valid = False
        if valid:
            require_true(saved, original)
        judged[part, valid] += 1
    assert not judged["stray", True] and not judged["audited", True]
    assert all(judged[part, False] for part in (*original.claim, *original.arrays))


def test_an_edited_claim_of_a_shield_from_views_is_rejected():
    task = ring()
    saved = certified_shield(compose(Spec(task, Request())).certificate)
    for claim in {"best_return": 9.0}, {"name": "joint"}, {"bound": 0.5}, {"obligations": {}}:
        assert not check_saved(task, replace(saved, claim={**saved.claim, **claim}))
    unordered = replace(saved, claim={**saved.claim, "order": []})
    assert "misorders" in check_saved(task, unordered).reason
    for name in "view_1_keys", "model/names":
        stray = replace(saved, arrays={**saved.arrays, name: np.zeros(1, np.int32)})
        assert name in check_saved(task, stray).reason
        with pytest.raises(sw.InputError, match="does not belong"):
            RunningShield(stray)


@pytest.mark.parametrize("opponent", ["calm", "learned:calm:400"])
def test_a_stored_model_must_agree_with_todays_opponent(opponent):
    saved = shield_of("table" if opponent == "calm" else "learned")
    changed = replace(TASK(), opponents={"calm": lambda s, i: jnp.array([1, 30])})
    assert "plays otherwise" in check_saved(changed, saved).reason


def test_a_count_of_actions_that_the_episodes_cannot_hold_is_rejected():
    saved = shield_of("learned")
    texts = [re.sub(r"[\d,]+ counted", "9,000 counted", t) for t in saved.claim["assumptions"]]
    assert not check_saved(TASK(), replace(saved, claim={**saved.claim, "assumptions": texts}))


def test_a_shield_for_other_rewards_states_a_wrong_return():
    richer = cliff(lambda s, a: [(p, to, 2 * reward) for p, to, reward in outcomes(s, a)])
    for task in richer, cliff(steps=STEPS - 1):
        assert "best return" in check_saved(task, shield_of("joint")).reason


def test_a_no_is_false():
    assert sw.certify(TASK(), shield="joint")
    assert not sw.certify(TASK(), shield="local", profile={"you": "G !fell"})
    assert not check_saved(cliff(steps=STEPS + 1), shield_of("worst case"))


class Ledge(sw.Game):
    """Nobody starts at 2, and no play within a bound of 0 gets there."""

    agents, action_counts, max_steps = ("me",), (2,), 2

    def bounds(self):
        return np.int32(0), np.int32(3)

    def starts(self):
        return np.zeros(1, np.int32), np.ones(1)

    def step(self, state, actions, chance):
        return jnp.where(state == 2, 2 + actions[0], 3 * actions[0]), jnp.zeros(1)

    def label(self, state):
        return {"fell": state == 3}

    def observe(self, state, time):
        return jnp.zeros((1, 1))


@pytest.mark.parametrize("options", [{"shield": "joint"}, BUDGET | {"bound": 0}])
def test_a_state_that_only_a_reset_reaches_cannot_be_slipped_in(options):
    task = sw.Task(Ledge(), formulas={"safe": "G !fell"})
    saved = certified_shield(sw.certify(task, **options))
    arrays, prefix = dict(saved.arrays), "budget_0_" * ("bound" in options)
    number = len(arrays["states"])
    for name, row in ("states", [2]), (prefix + "letter", arrays[prefix + "letter"][0]):
        arrays[name] = np.concatenate([arrays[name], np.int32([row])])
    nodes = arrays[prefix + "nodes"]
    arrays[prefix + "nodes"] = np.concatenate([nodes, np.int32([[number, nodes[0, 1]]])])
    if prefix:
        arrays[prefix + "risks"] = np.pad(arrays[prefix + "risks"], ((0, 0), (0, 1), (0, 0)))
    else:
        arrays["masks"] = np.concatenate([arrays["masks"], [[True, True]]])
    edited = replace(saved, arrays=arrays)
    shield = RunningShield(edited)
    shield.reset(2)
    assert shield.act({"me": 1}) == {"me": 1}
    assert not check_saved(task, edited)
