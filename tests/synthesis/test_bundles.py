import subprocess
import sys
from dataclasses import replace
from functools import cache
from itertools import product

import numpy as np
import pytest
from risk_games import options, outcomes, random_graph, task

from shieldwall.api.risk import risk
from shieldwall.errors import InputError, LimitError
from shieldwall.files import read_archive, write_archive
from shieldwall.game.joint_graph import FRONTIER, TERMINAL
from shieldwall.graph.shared import graph_of
from shieldwall.infer.opponent_model import OpponentModel, true_policy
from shieldwall.limits import Limits
from shieldwall.logic.monitor import Monitor
from shieldwall.spec.spec import Spec
from shieldwall.synthesis.risk import bundle as bundle_module
from shieldwall.synthesis.risk import cache as cache_module
from shieldwall.synthesis.risk.bundle import build_bundle
from shieldwall.synthesis.risk.opponents import model_of

# Least risks within 20 steps and ever: from Storm for scripted opponents, and from backward
# induction for the worst case. None did not converge there.
SYMMETRIC = {
    "chicken": {
        "dove": (0.007969673, 1),
        "hawk": (0.3323920, 1),
        "uniform": (0.1853914, 1),
        "copy": (0.01506254, 1),
        "alternate": (0.1859353, 1),
        "worst-case": (0.3323920, 1),
    },
    "stag-hunt": {
        "hunter": (0.001252985, 0.06190231),
        "forager": (0.0003109558, 0.0003121524),
        "partner": (0.0006396279, 0.1047094),
        "uniform": (0.001127603, 0.3845934),
        "worst-case": (0.001264060, None),
    },
}
ICY = {
    "rush": [(0.0002686276, 0.0002686276), (0.0003194966, 0.0003194966)],
    "dawdle": [(0.0002666920, 0.0002927989), (0.007432294, 0.009249614)],
    "uniform": [(0.003263236, 0.003283726), (0.005744311, 0.005779460)],
    "polite": [(0.0001257180, 0.0001554554), (0.006221412, 0.008254063)],
    "careless": [(0.002093708, 0.002888337), (0.01642712, 0.02245964)],
    "worst-case": [(0.05825951, 0.3179463), (0.07167955, 0.5520690)],
}
KNOWN = [
    (name, opponent, f"player_{player}", *values)
    for player in range(2)
    for name, table in [
        *SYMMETRIC.items(),
        ("icy-crossing", {k: v[player] for k, v in ICY.items()}),
    ]
    for opponent, values in table.items()
]


@cache
def inputs(name, agent, opponent):
    """The first four arguments of `build_bundle`."""
    asked = options(agent, opponent=opponent)
    spec = Spec(task(name), asked)
    graph = graph_of(spec.task.game, spec.monitor, asked.limits)
    model, _ = model_of(task(name), graph, spec.roles)
    return graph, spec.monitor.formula, agent, model


@pytest.fixture
def solves(tmp_path, monkeypatch):
    """Gives the test an empty cache, and a list that grows with each bundle solved."""
    monkeypatch.setenv("SHIELDWALL_CACHE", str(tmp_path))
    calls, real = [], bundle_module.reduce_to_risk
    monkeypatch.setattr(
        bundle_module, "reduce_to_risk", lambda *a, **k: calls.append(a) or real(*a, **k)
    )
    return calls


@pytest.mark.parametrize(("name", "opponent", "agent", "bounded", "ever"), KNOWN)
def test_known_risks(name, opponent, agent, bounded, ever):
    bundle = build_bundle(*inputs(name, agent, opponent), horizon=20, cache=False)
    assert bundle.least_risk == pytest.approx(bounded, rel=5e-7)
    if ever is not None:
        found = risk(task(name), agent=agent, opponent=opponent, gap=ever * 1e-7)
        assert found.converged
        assert (found.lower, found.upper) == pytest.approx((ever, ever), rel=6e-7)


@pytest.mark.parametrize(
    ("name", "opponent", "state", "risks"),
    [
        ("icy-crossing", "rush", [2, 2], [0.05545, 0.81923]),
        ("icy-crossing", "dawdle", [2, 2], [0.07424, 0.05725]),
        ("icy-crossing", "polite", [2, 2], [0.02695, 0.05227]),
        ("chicken", "dove", [0, 0], [0.00797, 0.027421]),
        ("chicken", "hawk", [0, 0], [0.33239, 1]),
    ],
)
def test_known_risks_of_actions(name, opponent, state, risks):
    bundle = build_bundle(*inputs(name, "player_0", opponent), horizon=20)
    node = bundle.table.node(0, bundle.graph.states.tolist().index(state))
    assert bundle.table.risks[19, node] == pytest.approx(risks, abs=5e-6)


@pytest.mark.parametrize("opponent", ["careless", "worst-case"])
def test_each_player_keeps_its_own_labels_through_the_cache(opponent, solves):
    expected = {"player_0": [[3, 3]], "player_1": [[2, 3], [3, 3]]}
    for player in (0, 1, 0, 1):
        agent = f"player_{player}"
        bundle = build_bundle(*inputs("icy-crossing", agent, opponent), horizon=20)
        table = bundle.table
        unsafe = [state for node, (state, _) in enumerate(table.nodes) if table.unsafe(node)]
        assert sorted(bundle.graph.states[unsafe].tolist()) == expected[agent]
        assert bundle.least_risk == pytest.approx(ICY[opponent][player][0], rel=5e-7)
    assert len(solves) == 2


def test_every_input_is_in_the_cache_key(solves, monkeypatch):
    graph = random_graph(0)
    policy = true_policy("even", ["b"], [np.ones((5, 2), int)])
    base = {"graph": graph, "unsafe": "G(!bad)", "agent": "a", "horizon": 3}
    changes = [
        {},
        {"graph": random_graph(1)},
        {"graph": replace(graph, interval=graph.probability[:, None] * [0.5, 1])},
        {"unsafe": "G(!odd)"},
        {"unsafe": "G(odd -> X !odd)"},
        {"unsafe": np.arange(5) == 2},
        {"agent": "b"},
        {"agent": ["a", "b"]},
        {"horizon": 4},
        {"horizon": None},
        {"opponent": policy},
        {"opponent": replace(policy, lower=policy.lower * [0.5, 1.5])},
        {"opponent": replace(policy, upper=policy.lower + 0.1)},
    ]
    for change in changes * 2:
        build_bundle(**base | change)
    assert len(solves) == len(changes)
    monkeypatch.setattr(cache_module, "SHIELD_SEMANTICS_VERSION", 1000)
    build_bundle(**base)
    assert len(solves) == len(changes) + 1


def stale(path):
    header, arrays = read_archive(path, "bundle", cache_module.SHIELD_SEMANTICS_VERSION)
    write_archive(path, "bundle", 0, header, {**arrays, "risks": 0 * arrays["risks"].clip(0, 1)})


def misplaced(path):
    header, arrays = read_archive(path, "bundle", cache_module.SHIELD_SEMANTICS_VERSION)
    write_archive(
        path, "bundle", cache_module.SHIELD_SEMANTICS_VERSION, {**header, "key": "another"}, arrays
    )


def flipped(path):
    data = bytearray(path.read_bytes())
    data[data.index(b"risks.npy") + 200] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    "spoil",
    [
        stale,
        misplaced,
        flipped,
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(path.read_bytes()[:-100]),
    ],
)
def test_a_spoilt_entry_is_rebuilt(spoil, solves, tmp_path):
    def build():
        return build_bundle(random_graph(0), "G(!bad)", "a", horizon=3).table.risks

    risks = build()
    (entry,) = (tmp_path / "bundles").iterdir()
    spoil(entry)
    assert np.array_equal(build(), risks) and np.array_equal(build(), risks)
    assert len(solves) == 2


def test_a_cache_that_cannot_be_made_costs_only_time(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("SHIELDWALL_CACHE", str(tmp_path / "file"))
    assert 0 < build_bundle(random_graph(0), "G(!bad)", "a", horizon=3).least_risk < 1


def test_two_processes_share_the_cache(solves, tmp_path):
    script = """
import numpy as np
from shieldwall.synthesis.risk.cache import cached
for key in range(100):
    found = cached(str(key), lambda: {"risks": np.full(5000, key)})
    assert (found["risks"] == key).all()
"""
    processes = [subprocess.Popen([sys.executable, "-c", script]) for _ in range(2)]
    assert [process.wait() for process in processes] == [0, 0]
    assert len(list((tmp_path / "bundles").iterdir())) == 100
    assert cache_module.cached("7", pytest.fail)["risks"][0] == 7


def by_histories(graph, formula, mean_over_others):
    """The least risk, over whole traces and so without a product."""
    monitor = Monitor.from_formula(formula)

    @cache
    def least(trace):
        if monitor.first_violation(map(graph.true_labels, trace)) is not None:
            return 1
        if len(trace) > graph.max_steps or graph.kind[trace[-1]] == TERMINAL:
            return 0

        def after(*joint):
            return sum(p * least((*trace, s)) for s, p in outcomes(graph, trace[-1], joint))

        return mean_over_others(after, trace[-1])

    return least((0,))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "formula", ["G(odd -> X !odd)", "G(F[0:2] odd) & G(!bad)", "G(!bad)", "true", "false"]
)
def test_temporal_objectives(formula, seed):
    graph = random_graph(seed)
    exact = by_histories(
        graph, formula, lambda after, _: min(max(after(a, 0), after(a, 1)) for a in range(2))
    )
    found = build_bundle(graph, formula, "a", horizon=3).least_risk
    assert exact <= found <= exact + 1e-12


@pytest.mark.parametrize("seed", range(3))
def test_three_agents_in_every_role(seed):
    graph = random_graph(seed, action_counts=(2, 3, 2), steps=2)
    weights = np.random.default_rng(seed).integers(0, 3, (5, 2)) + np.array([0, 1])
    scripted = true_policy("script", ["a"], [weights])

    def mean(after, state, b, c):
        return sum(int(w) * after(a, b, c) for a, w in enumerate(weights[state])) / int(
            weights[state].sum()
        )

    def b_is_free(after, state):
        return min(max(mean(after, state, b, c) for b in range(3)) for c in range(2))

    def together(after, state):
        return min(mean(after, state, b, c) for b, c in product(range(3), range(2)))

    for focal, rule in ("c", b_is_free), (["c", "b"], together):
        found = build_bundle(graph, "G(!bad)", focal, scripted, horizon=2).least_risk
        assert found == pytest.approx(by_histories(graph, "G(!bad)", rule), abs=1e-12)


def test_intervals_lie_between_the_true_policy_and_the_worst_case():
    graph, formula, agent, true = inputs("icy-crossing", "player_0", "careless")

    def widened(by):
        low, high = (true.lower - by).clip(0, 1), (true.lower + by).clip(0, 1)
        model = OpponentModel(name="m", agents=true.agents, lower=low, upper=high, confidence=0.95)
        return build_bundle(graph, formula, agent, model, horizon=20)

    risks = [widened(by).least_risk for by in (0, 0.05, 1)]
    assert risks[::2] == pytest.approx([0.002093708, 0.05825951], rel=5e-7)
    assert risks[0] < risks[1] < risks[2]
    bundle = widened(0.05)
    assert (bundle.basis, bundle.confidence) == ("statistical", 0.95)
    assert any("player_1" in each and "intervals" in each for each in bundle.assumptions)


def test_a_frontier_state_is_unsafe():
    graph = random_graph(0)
    unknown = replace(graph, kind=np.where(graph.kind == TERMINAL, FRONTIER, graph.kind))
    found = build_bundle(unknown, np.zeros(5, bool), "a", horizon=3).table.risks[:, :4]
    marked = build_bundle(graph, np.arange(5) == 4, "a", horizon=3).table.risks[:, :4]
    assert np.array_equal(found, marked) and found.any()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"agent": "d"}, "Unknown agent 'd'"),
        ({"agent": ["a", "a"]}, "just once"),
        ({"horizon": 2}, "horizon is 2, but an episode can last 3"),
        ({"unsafe": np.zeros(4, bool)}, "5 Booleans"),
        ({"unsafe": "G(!bda)"}, "Did you mean 'bad'"),
        ({"graph": replace(random_graph(0), probability=None)}, "needs probabilities"),
        (
            {"graph": replace(random_graph(0), probability=random_graph(0).probability * 0.9)},
            r"state \d, action \d sum to 0.9, but must sum to 1",
        ),
        ({"opponent": true_policy("p", ["a"], [np.ones((5, 2))])}, "cannot be shielded and also"),
        ({"opponent": true_policy("p", ["b"], [np.ones((5, 3))])}, r"shape \(5, 2\)"),
        ({"opponent": OpponentModel(name="p", agents=("b",), lower=np.zeros((5, 2)))}, "to no"),
    ],
)
def test_bad_input(change, message):
    base = {"graph": random_graph(0), "unsafe": "G(!bad)", "agent": "a", "horizon": 3}
    with pytest.raises(InputError, match=message):
        build_bundle(**base | change)


def test_limits():
    with pytest.raises(LimitError, match="--max-edges"):
        build_bundle(random_graph(9), "G(!bad)", "a", horizon=3, limits=Limits(max_edges=25))
    with pytest.raises(LimitError, match="stored risks"):
        build_bundle(random_graph(9), "G(!bad)", "a", horizon=10**9)
    with pytest.raises(LimitError, match="at most 1,000,000 steps"):
        build_bundle(random_graph(9), "G(!bad)", "a", horizon=10**6 + 1)
