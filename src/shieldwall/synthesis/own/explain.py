"""Why a shield from own observations masks an action."""

from collections import deque

import numpy as np

from shieldwall.errors import NoShieldError
from shieldwall.graph.trace import Counterexample, counterexample
from shieldwall.synthesis.explicit.explain import Explanation, Query, asked_actions, fitting
from shieldwall.synthesis.own.impossible import Walk, walk_to
from shieldwall.synthesis.own.pomdp import DecPomdp
from shieldwall.synthesis.own.synthesis import OwnSynthesis
from shieldwall.synthesis.own.witness import differing_fields, path_of


def explain_own(solved: OwnSynthesis, query: Query) -> list[Explanation]:
    """Explains the masked actions that fit the query, at the nearest node that has one."""
    asked = asked_actions(solved.task, query)
    game, found = solved.task.game, solved.found
    if found is None:
        raise NoShieldError(f"{solved.name} has no masks. {solved.counterexample}")
    pomdp, counts = found.pomdp, game.action_counts
    nodes = pomdp.under(found.masks).base_node
    nodes = nodes[fitting(solved.task, solved, pomdp.node[nodes], query)]

    masked = np.zeros((len(nodes), len(counts), max(counts)), bool)
    for i, views in enumerate(pomdp.view[nodes].T):
        legal, allowed = pomdp.actions(pomdp.legal[views], i), pomdp.actions(found.masks[views], i)
        masked[:, i, : counts[i]] = legal & ~allowed
    masked &= asked
    first = int(masked.any(axis=(1, 2)).argmax())
    return [_explain(solved, nodes[first], *each) for each in np.argwhere(masked[first]).tolist()]


def _explain(solved: OwnSynthesis, node: int, agent: int, action: int) -> Explanation:
    assert solved.found is not None
    game, product, pomdp = solved.task.game, solved.product, solved.found.pomdp
    who, view, masks = game.agents[agent], pomdp.view[node, agent], solved.found.masks.copy()
    cause = f"{who} may not play {game.action_names[action] if game.action_names else action}"
    # At a view that only this action leads to, an agent gets the move that is safe most often.
    votes = np.zeros(masks.shape, int)
    np.add.at(votes, pomdp.view, pomdp.safe_moves)
    fresh = np.flatnonzero(~masks.any(axis=1))[1:]
    masks[fresh, np.where(pomdp.legal, votes, -1)[fresh].argmax(axis=1)] = True
    move = action * pomdp.updates[agent]
    masks[view, move] = True
    if (danger := _first_unsafe(pomdp, masks, node)) is None:
        cause += ": the search reached its limit of effort before it found that to be safe."
        return Explanation(who, action, None, None, Counterexample(cause))

    walk, joints = danger
    last = int(pomdp.node[walk[-1][1]])
    joint, after, state = solved.region.quickest_loss(last, pomdp.joint_action[joints].tolist())
    path, rejecting = solved.region.play_out([*path_of(pomdp, walk), (joint, state)], last, after)
    taken = [*(joint for joint, _ in walk[1:]), joints[0]]
    step = max(
        step
        for step, (_, at) in enumerate(walk)
        if pomdp.view[at, agent] == view and pomdp.moves[taken[step], agent] == move
    )
    if walk[step][1] == node:
        cause += f" in the state at step {step} below."
    else:
        here = int(product.state[pomdp.node[node]])
        fields = differing_fields(game, product.graph, [here, path[step][1]])
        cause += f": it cannot tell this state from the one at step {step} below, which differs in "
        cause += f"{', '.join(fields) or 'what came before'}."
    cause += " If it does so there, "
    if np.isin(pomdp.view[[at for _, at in walk]], fresh).any():
        cause += "agents meet observations for which no masks are safe: with the likeliest, "
    else:
        cause += "and all else keeps to the masks, "
    obligation = owner = None
    labels: tuple[str, ...] = ()
    if rejecting:
        broken = product.monitors[rejecting[0]]
        obligation, labels = broken.formula, broken.labels
        owner = game.agents[rejecting[0] - 1] if rejecting[0] else None
        what = f"the obligation of {owner}" if owner else "the formula"
        cause += f"{what}, {obligation}, can be violated"
    else:
        cause += "a state that was never explored, or is to be avoided, can be reached"
    trace = counterexample(f"{cause} by step {len(path) - 1}.", game, product.graph, path, labels)
    return Explanation(who, action, obligation, owner, trace)


def _first_unsafe(pomdp: DecPomdp, masks: np.ndarray, asked: int) -> tuple[Walk, np.ndarray] | None:
    """A shortest walk to unsafe joint moves that the masks allow, at `asked` if it has any."""
    allowed = pomdp.joint(masks)
    unsafe = allowed & (pomdp.row_of < 0)
    came: dict[int, tuple[int, int]] = dict.fromkeys(pomdp.starts.tolist(), (-1, -1))
    queue, direct = deque(came), unsafe[asked].any()
    while queue:
        node = queue.popleft()
        if node == asked if direct else unsafe[node].any():
            return walk_to(node, came), np.flatnonzero(unsafe[node])
        for joint in np.flatnonzero(allowed[node] & ~unsafe[node]).tolist():
            for after in pomdp.successors(pomdp.row_of[node, joint]):
                if after not in came:
                    came[after] = joint, node
                    queue.append(after)
    return None
