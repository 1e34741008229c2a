"""Each kind of shield against brute force, on small random games."""

from collections import Counter
from dataclasses import replace
from itertools import pairwise, product

import numpy as np
import pytest
from small_games import SmallGame, all_boxes, box_of, largest

from shieldwall.errors import LimitError
from shieldwall.game.joint_graph import FRONTIER, TERMINAL
from shieldwall.limits import Limits
from shieldwall.logic.monitor import Monitor
from shieldwall.synthesis.explicit.solution import Synthesis

SEEDS = range(300)


def nodes_of(product_):
    return list(zip(product_.state.tolist(), map(tuple, product_.memory.tolist()), strict=True))


def allowed_by(solved):
    joints = list(map(tuple, solved.graph.joint_actions.tolist()))
    rows = zip(nodes_of(solved.product), solved.actions, strict=True)
    return {node: {joints[j] for j in np.flatnonzero(row)} for node, row in rows}


def assert_region(game, region, monitors):
    nodes, expected = nodes_of(region.product), game.winning(monitors, region.agent)
    assert sorted(nodes) == sorted(game.safe_nodes(monitors))
    assert {node for node, wins in zip(nodes, region.winning, strict=True) if wins} == set(expected)
    return expected, all(game.enter(monitors, None, start) in expected for start in game.starts)


def assert_verdict(game, solved, realisable):
    """Returns which of the three possible answers it is."""
    assert solved.realisable == realisable
    if realisable:
        allowed = allowed_by(solved).__getitem__
        first = game.first_violation(solved.obligations, allowed, solved.formula)
        assert solved.certified == (first is None)
        assert solved.best_return == pytest.approx(game.best_return(solved.obligations, allowed))
        if first is None:
            assert solved.counterexample() is None
            return "certified"
    assert not solved.certified
    trace = solved.counterexample().trace
    states = [step.state[0] for step in trace]
    assert states[0] in game.starts
    for before, after in pairwise(trace):
        assert after.state[0] in [s for s, _, _ in game.steps[before.state[0]][after.actions]]
    broken = solved.failure()[2][0]
    assert broken.first_violation([game.labels[state] for state in states]) == len(trace) - 1
    if realisable:
        assert len(trace) - 1 == first
    return "too weak" if realisable else "unrealisable"


def test_joint_shields():
    answers = Counter()
    for game in map(SmallGame, SEEDS):
        formula = game.monitor()
        solved = Synthesis(game.graph(), "joint", [formula], formula)
        expected, realisable = assert_region(game, solved.regions[0], [formula])
        assert all(joints == expected.get(n, set()) for n, joints in allowed_by(solved).items())
        answers[assert_verdict(game, solved, realisable)] += 1
    assert set(answers) == {"certified", "unrealisable"}


def test_local_shields():
    answers = Counter()
    for game in map(SmallGame, SEEDS):
        monitors = [game.monitor() for _ in game.agents]
        solved = Synthesis(game.graph(), "local", monitors, game.monitor())
        own = [assert_region(game, r, [m]) for r, m in zip(solved.regions, monitors, strict=True)]
        for (state, memory), masks in zip(nodes_of(solved.product), solved.masks, strict=True):
            for i, side in enumerate(box_of(masks)):
                assert set(side) == {j[i] for j in own[i][0].get((state, (memory[i],)), ())}
        answers[assert_verdict(game, solved, all(fine for _, fine in own))] += 1
    assert min(answers[kind] for kind in ("certified", "too weak", "unrealisable")) > 10


@pytest.mark.parametrize("keep_best", [False, True])
def test_contract_shields(keep_best):
    answers, ties = Counter(), 0
    for game in map(SmallGame, SEEDS):
        monitors = [game.monitor() for _ in game.agents]
        solved = Synthesis(game.graph(), "contract", monitors, game.monitor(), keep_best=keep_best)
        safe, realisable = assert_region(game, solved.regions[0], monitors)
        boxes = {node: all_boxes(game.counts, joints) for node, joints in safe.items()}
        if not keep_best:
            boxes = {node: largest(found) if found else () for node, found in boxes.items()}
        reach = {node: {j for box in found for j in product(*box)} for node, found in boxes.items()}
        known = {}
        for node, masks in zip(nodes_of(solved.product), solved.masks, strict=True):
            if not boxes.get(node):
                assert not masks.any()
                continue
            worth = {
                joint: game.worth(monitors, reach.__getitem__, node, joint, game.horizon, known)
                for joint in reach[node]
            }
            best = {joint for joint in worth if worth[joint] > max(worth.values()) - 1e-9}
            keeping = [box for box in boxes[node] if best & set(product(*box))]
            assert box_of(masks) in (largest(keeping) if len(best) == 1 else keeping)
            ties += len(keeping) < len(boxes[node])
        answers[assert_verdict(game, solved, realisable)] += 1
    assert min(answers[kind] for kind in ("certified", "too weak", "unrealisable")) > 10
    assert ties > 20


def test_without_a_shield_the_formula_is_still_checked():
    answers = Counter()
    for game in map(SmallGame, SEEDS[:100]):
        answers[
            assert_verdict(game, Synthesis(game.graph(), "none", [], game.monitor()), True)
        ] += 1
    assert set(answers) == {"certified", "too weak"}


@pytest.mark.parametrize("hopeful", [False, True])
def test_no_certified_shield_reaches_the_frontier(hopeful):
    true, avoided, refused = Monitor.from_formula("true"), 0, 0
    for game in map(SmallGame, SEEDS):
        graph = game.graph()
        graph = replace(graph, kind=np.where(graph.kind == TERMINAL, FRONTIER, graph.kind))
        solved = Synthesis(graph, "contract", [true] * len(game.agents), true, hopeful=hopeful)
        if solved.certified:
            assert (graph.kind[solved.table().states[:, 0]] != FRONTIER).all()
            avoided += FRONTIER in graph.kind
        else:
            assert "never explored" in solved.counterexample().cause
            assert solved.best_return is None
            refused += 1
    assert avoided and refused


def test_a_product_past_the_limit_is_refused():
    game, slow = SmallGame(3), Monitor.from_formula("X[40] a")
    size = len(Synthesis(game.graph(), "joint", [slow], slow).product)
    assert size > len(game.steps)
    assert len(
        Synthesis(game.graph(), "joint", [slow], slow, limits=Limits(max_states=size)).product
    )
    with pytest.raises(LimitError, match="--max-states"):
        _ = Synthesis(
            game.graph(), "joint", [slow], slow, limits=Limits(max_states=size - 1)
        ).product
