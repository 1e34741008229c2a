import numpy as np
import pytest
from crossing_data import COLUMNS, certified_risk, learned_opponent, tally_of, truth
from long_tails import ever_wrong
from scipy.stats import binom

from shieldwall.errors import InputError
from shieldwall.infer.intervals import Tally, open_graph, supported_graph
from shieldwall.infer.learned_opponent import (
    opponent_from_counts,
    watched_opponent,
)
from shieldwall.infer.opponent_model import WORST_CASE
from shieldwall.spec.roles import Watching, parse_learned
from shieldwall.synthesis.risk.bundle import build_bundle

# Medians from an independent implementation, in the order of COLUMNS.
MEDIANS = {
    (100, "per row"): (0.0054, 0.20, 0.49),
    (1000, "per row"): (0.0029, 0.021, 0.043),
    (10_000, "per row"): (0.0023, 0.0046, 0.0083),
    (100, "episodes"): (0.025, 0.85, 1.0),
    (1000, "episodes"): (0.0056, 0.17, 0.45),
    (10_000, "episodes"): (0.0030, 0.029, 0.059),
}
TRUE_RISK, WORST_RISK = 0.002093708, 0.05825951


@pytest.mark.parametrize(("size", "unit"), MEDIANS)
def test_certified_risks_cover_the_truth_and_are_as_tight_as_expected(size, unit):
    for column, expected in zip(COLUMNS, MEDIANS[size, unit], strict=True):
        risks = [certified_risk(column, size, unit, seed) for seed in range(7)]
        assert min(risks) > TRUE_RISK
        assert expected / 2 < np.median(risks) < expected * 2


def test_every_interval_holds_at_once_as_often_as_the_confidence_says():
    (exact, moves), wrong = truth(), np.zeros(2)
    for seed in range(100):
        model = learned_opponent(100, "per row", seed)
        wrong[0] += (
            (exact.opponent.lower < model.lower) | (exact.opponent.lower > model.upper)
        ).any()
        tally = tally_of(100, "per row", seed)
        graph = supported_graph(exact.graph, tally, agents=["player_0"], miss=0.05, fixed_size=True)
        true = moves[moves > 0]
        wrong[1] += ((true < graph.interval[:, 0]) | (true > graph.interval[:, 1])).any()
    assert (wrong <= 5).all()


def gamble(hits, misses, **options):
    """State 0 has one action, which ends in state 1 (unsafe) or in state 2."""
    tally = Tally()
    tally.start(0)
    for successor, times in (1, hits), (2, misses):
        if times:
            tally.step(0, 0, successor, times)
    options = {"max_successors": 2, "miss": 0.2, "planned_rows": 1, **options}
    available = np.array([[True], [False], [False]])
    return open_graph(tally, available, agents=["me"], action_counts=[1], max_steps=1, **options)


def risk_of(graph):
    return build_bundle(graph, np.arange(4) == 1, "me", horizon=1, cache=False).least_risk


def test_where_the_bound_is_tight_it_is_wrong_less_often_than_allowed_and_frequencies_are_not():
    risks = np.array([risk_of(gamble(hits, 40 - hits)) for hits in range(41)])
    hits = np.arange(41)
    chances = binom.pmf(hits, 40, 0.15)
    # Of the 0.2, the seen outcomes have half, and their upper ends half again.
    assert 0.005 < chances[risks < 0.15].sum() <= 0.05
    assert chances[hits / 40 < 0.15].sum() > 0.4


def test_a_generous_limit_on_successors_costs_nothing_more():
    risks = {certified_risk("support unknown", 10_000, "per row", 0, k) for k in (8, 50, 10**6)}
    assert len(risks) == 1 and TRUE_RISK < min(risks) < 0.03


def test_models_with_rare_successors_are_wrong_less_often_than_allowed_whenever_one_stops():
    ever = np.array([ever_wrong(seed, 0.9, 300) for seed in range(40)])
    assert 0 < ever[:, 0].mean() <= 0.9 and ever[:, 1].mean() <= ever[:, 0].mean()


def test_the_phantom_takes_what_play_could_have_missed():
    unseen = 1 - (0.2 / 4 / 2) ** (1 / 999)
    graph = gamble(0, 1000, max_successors=4)
    assert graph.successor.tolist() == [2, 3]
    assert graph.interval[1] == pytest.approx([0, unseen])
    # The lower end of what was seen caps it.
    assert risk_of(graph) == pytest.approx(1 - (0.2 / 4) ** (1 / 999))
    assert gamble(0, 1000).interval[1, 1] == pytest.approx(1 - (0.2 / 4 / 2) ** (1 / 1000))
    assert gamble(1, 999).successor.tolist() == [1, 2]
    assert risk_of(gamble(0, 0)) == 1
    with pytest.raises(InputError, match="2 successors, but 1"):
        gamble(1, 1, max_successors=1)


def test_without_data_a_learned_opponent_is_the_worst_case():
    exact, _ = truth()
    blank = opponent_from_counts(exact.graph, ["player_1"], np.zeros((36, 2), int))
    bundle = build_bundle(exact.graph, exact.graph.labels[:, 0], "player_0", blank, horizon=20)
    assert bundle.least_risk == pytest.approx(WORST_RISK, rel=1e-6)
    assert (bundle.basis, bundle.confidence) == ("statistical", pytest.approx(0.95))


def test_the_spelling_of_a_learned_opponent():
    assert parse_learned("careless") is None
    assert parse_learned("learned:careless:1000") == Watching("careless", 1000, 0)
    assert parse_learned("learned:careless:10:7") == Watching("careless", 10, 7)
    for text in "learned", "learned:careless", "learned:careless:0", "learned:x:99999999999":
        with pytest.raises(InputError, match="learned:NAME:EPISODES"):
            parse_learned(text)
    with pytest.raises(InputError, match="not a policy"):
        watched_opponent(truth()[0].graph, WORST_CASE, Watching("worst-case", 10))
