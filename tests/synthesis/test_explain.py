from itertools import pairwise

import numpy as np
import pytest
from small_games import SmallGame

import shieldwall as sw
from shieldwall.game.graph_game import GraphGame
from shieldwall.solve import boxes


def test_a_holder_is_told_whose_obligation_it_endangers():
    found = sw.explain("pressure-plate", where="agent_2_in_door_0", agent="agent_0", action="right")
    assert [(each.agent, each.action, each.owner) for each in found] == [("agent_0", 3, "agent_0")]
    assert "X(door_0_open)" in found[0].obligation
    before, after = found[0].counterexample.trace
    assert "door_0_open" in before.labels
    assert "door_0_open" not in after.labels
    assert after.actions[0] == 3
    assert before.picture.splitlines()[0] in str(found[0])
    again = sw.explain("pressure-plate", state=before.state, agent="agent_0", action=3)
    assert again == found


def test_an_action_that_is_never_masked_has_no_explanation():
    assert sw.explain("pressure-plate", shield="local", agent="agent_0") == []


def test_a_joint_action_is_explained_under_a_joint_shield():
    (found,) = sw.explain("pressure-plate", shield="joint", action=("right", "stay", "up"))
    assert (found.agent, found.owner) == (None, None)
    assert found.counterexample.trace[1].actions == (3, 4, 0)


@pytest.mark.parametrize("shield", ["local", "joint", "contract"])
def test_traces_are_real_and_end_in_the_named_violation(shield):
    explained = 0
    for game in map(SmallGame, range(120)):
        task = sw.Task(GraphGame(game.graph()), formulas={"safe": "G(a | b)"})
        own = dict(zip(game.agents, ["G(a | b)", "G c", "G(b | c)"], strict=False))
        options = {"shield": shield, "profile": None if shield == "joint" else own}
        if not sw.certify(task, **options).certified:
            continue
        for found in sw.explain(task, **options):
            trace = found.counterexample.trace
            assert trace[1].actions[game.agents.index(found.agent)] == found.action
            for before, after in pairwise(trace):
                assert after.state[0] in [
                    s for s, _, _ in game.steps[before.state[0]][after.actions]
                ]
            assert found.obligation == own.get(found.owner, "G(a | b)")
            labels = [game.labels[step.state[0]] for step in trace]
            assert (
                sw.Monitor.from_formula(found.obligation).first_violation(labels) == len(trace) - 1
            )
            explained += 1
    assert explained > 5


def test_a_safe_action_that_a_hurried_search_left_out_is_explained(monkeypatch):
    game = sw.PythonGame(
        agents={"left": 2, "right": 2},
        starts=[0],
        successors=lambda state, actions: [0],
        labels=lambda state: {"bad": state == 1},
    )
    first_actions = np.array([0, 1]), np.array([[[True, False]] * 2]), False
    monkeypatch.setattr(boxes, "largest_boxes", lambda *given: first_actions)
    (found,) = sw.explain(game, formula="G !bad", agent="left")
    assert (found.action, found.obligation) == (1, None) and "cut short" in str(found)
