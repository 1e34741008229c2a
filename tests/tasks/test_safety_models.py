import dataclasses

import numpy as np
import pytest

from shieldwall.api.learning import exact_graph, shield_bundle
from shieldwall.errors import InputError
from shieldwall.logic.monitor import Monitor
from shieldwall.spec.abstraction import (
    AgentSafetyState,
    SafetyAbstraction,
    TemporalSafety,
    unsafe_keys_from_abstraction,
)
from shieldwall.tasks.chicken import ChickenSafety
from shieldwall.tasks.icy_crossing import IcyCrossingSafety
from shieldwall.tasks.stag_hunt import StagHuntSafety

MODELS = {"chicken": ChickenSafety, "icy-crossing": IcyCrossingSafety, "stag-hunt": StagHuntSafety}
PLAYERS = ("player_0", "player_1")


def crossing(first, second):
    return np.eye(6, dtype=np.float32)[[first, second]].ravel()


@pytest.mark.parametrize(
    ("name", "sizes"), [("chicken", (1, 1)), ("icy-crossing", (1, 2)), ("stag-hunt", (72, 72))]
)
def test_the_model_and_the_task_agree_on_every_state(name, sizes):
    model, observed = MODELS[name](), exact_graph(name)
    graph, nodes = observed.graph, observed.nodes
    assert isinstance(model, SafetyAbstraction)
    assert model.agent_ids == graph.agents
    for agent, size in zip(PLAYERS, sizes, strict=True):
        monitor, expected = Monitor.from_formula(observed.task.unsafe[agent]), set()
        for node in range(graph.state_count):
            assert model.labels(*nodes.observations(node, agent)) == graph.true_labels(node)
            if monitor.first_violation([graph.true_labels(node)]) == 0:
                expected.add(nodes.key(node))
        assert unsafe_keys_from_abstraction(observed, model, agent) == expected
        assert len(expected) == size


def test_each_player_has_its_own_unsafe_keys():
    graph, model = exact_graph("icy-crossing"), IcyCrossingSafety()
    assert unsafe_keys_from_abstraction(graph, model, "player_0") == {(3, 3)}
    assert unsafe_keys_from_abstraction(graph, model, "player_1") == {(3, 3), (2, 3)}
    gored = unsafe_keys_from_abstraction(exact_graph("stag-hunt"), StagHuntSafety(), "player_1")
    assert all((x1, y1) == (x, y) != (x0, y0) for x0, x1, x, y0, y1, y in gored)


@pytest.mark.parametrize("order", [PLAYERS, PLAYERS[::-1]])
def test_a_bundle_and_its_cache_entry_belong_to_one_player(order, tmp_path, monkeypatch):
    monkeypatch.setenv("SHIELDWALL_CACHE", str(tmp_path))
    graph, model = exact_graph("icy-crossing"), IcyCrossingSafety()
    expected = {"player_0": 0.002093708, "player_1": 0.01642712}
    for agent in order * 2:  # the second round reads the cache
        bundle = shield_bundle(graph, model, agent, opponent="careless")
        assert bundle.least_risk == pytest.approx(expected[agent], rel=1e-6)
        assert (bundle.agent_id, bundle.basis, bundle.confidence) == (agent, "proved", 1)
    assert len(list((tmp_path / "bundles").iterdir())) == 2


def test_an_abstract_state_is_only_the_unsafe_agents_and_cannot_change():
    model = IcyCrossingSafety()
    state = model.abstract_state(crossing(2, 3))
    assert state == AgentSafetyState({"player_1"}) != model.abstract_state(crossing(3, 2))
    assert [model.is_safe(state, agent) for agent in PLAYERS] == [True, False]
    assert [field.name for field in dataclasses.fields(state)] == ["unsafe_agents"]
    assert {model.abstract_state(crossing(0, 0)), model.abstract_state(crossing(5, 1))} == {
        AgentSafetyState(frozenset())
    }
    with pytest.raises(dataclasses.FrozenInstanceError):
        state.unsafe_agents = frozenset()
    with pytest.raises(InputError, match="not one string"):
        AgentSafetyState("player_0")


@pytest.mark.parametrize("name", MODELS)
def test_a_wrong_observation_and_an_unknown_agent_are_errors(name):
    model = MODELS[name]()
    (size,) = model.observation_shape
    for wrong in np.zeros(size + 3), np.zeros((1, size)), {"player_0": np.zeros(size)}, None:
        with pytest.raises(InputError, match=rf"of shape \({size},\)"):
            model.abstract_state(wrong)
    for foreign in 0.5, np.nan:
        with pytest.raises(InputError, match="No state of the game"):
            model.abstract_state(np.full(size, foreign))
    with pytest.raises(InputError, match="Unknown agent 'player_2'"):
        model.is_safe(AgentSafetyState(()), "player_2")
    with pytest.raises(InputError, match="Did you mean 'player_1'"):
        unsafe_keys_from_abstraction(exact_graph(name), model, "player1")


def test_two_cells_at_once_are_no_observation():
    with pytest.raises(InputError, match="No state of the game"):
        IcyCrossingSafety().abstract_state(np.ones(12))


def test_a_temporal_objective_has_the_risk_that_a_hand_calculation_gives():
    # Going straight twice in a row. Always swerving is best, and then each skid has 0.02.
    model = TemporalSafety(
        PLAYERS,
        formulas={"player_1": "G(player_1_straight -> X !player_1_straight)"},
        alphabet=["crash", "player_0_straight", "player_1_straight"],
        labels=ChickenSafety().labels,
    )
    graph = exact_graph("chicken")
    no_pair = np.linalg.matrix_power([[0.98, 0.02], [0.98, 0]], 20)[0].sum()
    assert shield_bundle(graph, model, "player_1").least_risk == pytest.approx(1 - no_pair)
    with pytest.raises(InputError, match="depends on the way to a node"):
        unsafe_keys_from_abstraction(graph, model, "player_1")
    with pytest.raises(InputError, match="player_0 has no formula"):
        shield_bundle(graph, model, "player_0")


def test_a_bundle_against_a_learned_opponent_by_name_does_not_know_its_policy():
    graph, model = exact_graph("chicken"), ChickenSafety()
    learned = shield_bundle(graph, model, "player_0", opponent="learned:dove:10")
    assert (learned.basis, learned.confidence) == ("statistical", 0.95)
    assert learned.least_risk > shield_bundle(graph, model, "player_0", opponent="dove").least_risk
