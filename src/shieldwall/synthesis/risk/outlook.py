"""What a bound on the risk leaves of success.

A budget is a real number, so its masks have no nodes to count. Like the best return, the figures
are about all policies that keep the bound, and a node is a state with the monitor's state.
"""

from collections.abc import Sequence

import numpy as np

from shieldwall.game.success import successes
from shieldwall.logic.ending import under
from shieldwall.solve.product import Rows, reachable_part
from shieldwall.solve.reach import NEVER
from shieldwall.spec.obligations import compile_formula
from shieldwall.spec.spec import Spec
from shieldwall.synthesis.certificate import Outlook
from shieldwall.synthesis.explicit.outlook import Plays
from shieldwall.synthesis.risk.bundle import ShieldBundle
from shieldwall.synthesis.risk.plans import best_return


def budget_outlook(spec: Spec, bundles: Sequence[ShieldBundle], bound: float) -> Outlook:
    """With several budgets, each is kept whatever the others do, and nothing joint is known."""
    each = [_plays(spec, bundle, bound) for bundle in bundles]
    leaning = tuple(warning for plays, _ in each for warning in plays.leaning())[:1]
    (plays, violated), bundle = each[0], bundles[0]
    if len(bundles) > 1 or not plays.measurable:
        return Outlook(warnings=leaning)
    # A violation that ends all hope is what the bound is about, and no news.
    best, dead = _best_success(spec, bundle, bound), (plays.steps == NEVER) & ~violated
    return Outlook(best, int(dead.sum()), plays.undone(best, dead) + leaning)


def _plays(spec: Spec, bundle: ShieldBundle, bound: float) -> tuple[Plays, np.ndarray]:
    """Also which of their nodes are violations.

    With any budget to spare, a policy can take any action with a small chance. With none, and after
    a violation, there are only the safest.
    """
    (problem, offered, starts, *_), table = bundle.reduction(), bundle.table
    risks, limits, graph = table.risks[-1], spec.request.limits, bundle.graph
    spare = ~problem.unsafe & (bundle.least_risk < bound or bound == 1)
    allowed = (risks == risks.min(axis=1, keepdims=True)) | spare[:, None]
    edge_start = problem.entry_start[problem.row_start]
    rows = Rows(*map(np.array, (problem.action_start, edge_start, problem.successor)))
    reachable = reachable_part(rows, starts, allowed[offered])
    state, game = table.nodes[reachable.base_node, 0], spec.task.game
    monitor = under(spec.request.ending, compile_formula(spec.task, str(bundle.formula), limits))
    on_graph, success = reachable._replace(base_node=state), successes(game, graph, state)
    plays = Plays(game, [monitor], graph, on_graph, success, limits, "within the bound")
    return plays, problem.unsafe[reachable.base_node]


def _best_success(spec: Spec, bundle: ShieldBundle, bound: float) -> float | None:
    """The best return, if a step earns what it adds to the chance of being at a success."""
    graph, reduction = bundle.graph, bundle.reduction()
    if reduction.payoffs is None or bundle.opponent.upper is not None:
        return None
    won = successes(spec.task.game, graph, bundle.table.nodes[:, 0]).astype(np.float64)
    gain = reduction.payoffs.moves @ won - won.repeat(reduction.offered.sum(axis=1))
    paid = reduction._replace(payoffs=reduction.payoffs._replace(reward=gain[:, None]))
    if (best := best_return(graph, paid, bound)) is None:
        return None
    return float(np.clip(round(best + won[reduction.starts] @ graph.start_weights, 12), 0, 1))
