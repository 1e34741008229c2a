"""Completing a certificate with what its shield leaves of success."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from shieldwall.errors import LimitError
from shieldwall.game.sampling import start_states
from shieldwall.game.success import has_goal, successes
from shieldwall.graph.shared import graph_of
from shieldwall.limits import Limits
from shieldwall.logic.ending import excusable, under
from shieldwall.logic.monitor import REJECT, Monitor
from shieldwall.logic.syntax import about_first_step, conjuncts
from shieldwall.play.shield import Shield
from shieldwall.play.walker import BATCH, DRAWN, Nodes, ViewWalker, Walker, joined
from shieldwall.runtime.layouts import read_layout
from shieldwall.runtime.saved import SavedShield
from shieldwall.runtime.views import ViewLayout
from shieldwall.solve.product import Rows, Unfolding
from shieldwall.spec.obligations import compile_formula
from shieldwall.spec.request import Request
from shieldwall.spec.task import Task
from shieldwall.synthesis import certify as synthesis
from shieldwall.synthesis.certificate import Certificate, Outlook
from shieldwall.synthesis.explicit.outlook import Plays, leans_on_ending, shown
from shieldwall.synthesis.views.listing import under_views
from shieldwall.timing import stopwatch

# Where views were asked for, a game is listed for the figures' sake only if that is quick.
_QUICK_STATES, _QUICK_EDGES = 2**19, 2**25
# The steps, one for each node, joint action and outcome, that may be tried from the start states
# and from each state in which play seems stuck.
_TRIED_STEPS = 2**15
# The same, for the one that is most surely stuck, if it did not move at all when it was shaken.
_STILL_STEPS = 2**19
_MAX_CHANCES = 2**10
# Walkers play for so long, and then shake at random. The stillest few are examined.
_PLAY_STEPS, _SHAKES, _EXAMINED = 128, 8, 6


def certify(task: Task, request: Request, *, optimality: bool = False) -> Certificate:
    """With `best_success`, `dead_ends` and their warnings, which training has no use for."""
    certificate = synthesis.certify(task, request, optimality=optimality)
    found = Outlook()
    with stopwatch() as seconds:
        if certificate._outlook is not None:
            found = certificate._outlook()
        elif certificate._shield is not None:
            found = _of_saved(task, certificate._shield, request)
    unguarded = about_first_step(certificate.formula, task.game.label_names)
    return replace(
        certificate,
        best_success=found.best_success,
        dead_ends=found.dead_ends,
        warnings=certificate.warnings + (unguarded + found.warnings) * certificate.certified,
        seconds=certificate.seconds + seconds(),
        _outlook=None,
    )


def _of_saved(task: Task, saved: SavedShield, request: Request) -> Outlook:
    game, layout, limits = task.game, read_layout([saved]), request.limits
    if not has_goal(game) or layout.central or layout.continuous or not layout.certain:
        return Outlook()
    parts = _conjuncts(task, saved, limits)
    if request.views and isinstance(layout, ViewLayout):
        states, edges = min(limits.max_states, _QUICK_STATES), min(limits.max_edges, _QUICK_EDGES)
        with suppress(LimitError):
            stop = None if game.finite else compile_formula(task, saved.claim["formula"], limits)
            graph = graph_of(game, stop, replace(limits, max_states=states, max_edges=edges))
            if (reachable := under_views(graph, layout.views, edges // 8)) is not None:
                success = successes(game, graph, reachable.base_node)
                return Plays(game, parts, graph, reachable, success, limits).outlook()
    if game.chance_count() > _MAX_CHANCES:
        return Outlook()
    if isinstance(layout, ViewLayout):
        return _by_running(ViewWalker(game, layout.views, _labels(parts)), parts, limits)
    walker = Walker(Shield(game, layout), _labels(parts))
    return _by_running(walker, parts, limits) if walker.exact else Outlook()


def _by_running(walker: Walker, parts: Sequence[Monitor], limits: Limits) -> Outlook:
    game, weights = walker.game, walker.start_weights
    every_start = game.possible_start(game.unflatten(start_states(game)[0])) is None
    if every_start and len(weights) <= _TRIED_STEPS:
        listed = walker.closure(walker.starts(np.arange(len(weights))), weights, _TRIED_STEPS)
        if listed is not None and listed[0].state_count <= limits.max_states:
            graph, nodes = listed
            rows = Rows(graph.row_start, graph.edge_start, graph.successor)
            node, row = (np.arange(len(each) - 1, dtype=np.int32) for each in rows[:2])
            whole = Unfolding(rows, node, row, nodes.rows[:, walker.fields :], graph.starts)
            return Plays(game, parts, graph, whole, nodes.success, limits).outlook()
    history = _played(walker)
    return Outlook(warnings=_trapped(walker, history) + _excused(walker, history, parts))


def _conjuncts(task: Task, saved: SavedShield, limits: Limits) -> list[Monitor]:
    """Those that an end may excuse. A large game's whole formula can be too large a monitor."""
    if saved.ending == "strict":
        return []
    texts = conjuncts(saved.claim["formula"], task.game.label_names)
    parts = [compile_formula(task, text, limits) for text in texts]
    return [part for part in parts if excusable(part)]


def _labels(parts: Sequence[Monitor]) -> list[str]:
    return list(dict.fromkeys(label for part in parts for label in part.labels))


def _played(walker: Walker) -> Nodes:
    """Episodes, as [steps, walkers, ...]. One that has ended stays where it is.

    Each walker has its own taste in actions, shared by its agents: a jam needs them to press on.
    """
    rng, game = np.random.default_rng(0), walker.game
    history = [walker.starts(rng.integers(len(walker.start_weights), size=BATCH))]
    taste = rng.random((BATCH, 1, max(game.action_counts))) * rng.choice([0, 2, 20], (BATCH, 1, 1))
    length = min(game.max_steps, _PLAY_STEPS + _SHAKES)
    for time in range(length):
        now = history[-1]
        if (over := now.terminal | now.failed).all():
            break
        liking = rng.random(now.masks.shape) + taste * (time < max(length - _SHAKES, length // 2))
        actions = np.where(now.masks, liking, -1).argmax(axis=2)
        after, _ = walker.step(now.rows, actions, np.full(BATCH, DRAWN), seed=time)
        history.append(joined([after, now]).at(np.arange(BATCH) + BATCH * over))
    return Nodes(*map(np.stack, zip(*history, strict=True)))


def _trapped(walker: Walker, history: Nodes) -> tuple[str, ...]:
    """A warning if some walker is where no steps that the masks allow lead to a success."""
    last, late = history.at(-1), history.rows[-_SHAKES:]
    unrest = (late[1:] != late[:-1]).sum(axis=(0, 2))
    order = np.lexsort((unrest, last.terminal))
    order = order[~(last.success | last.failed)[order]]
    order = order[np.sort(np.unique(last.rows[order], axis=0, return_index=True)[1])]
    ended = last.terminal[order]
    for i in (*order[~ended][:_EXAMINED], *order[ended][:1]):
        steps = _STILL_STEPS if i == order[0] and not unrest[i] else _TRIED_STEPS
        trap = walker.closure(last.at([i]), np.ones(1), steps, until_success=True)
        if trap is None:
            continue
        inside = {row.tobytes() for row in trap[1].rows}
        time = [row.tobytes() in inside for row in history.rows[:, i]].index(True)
        what = "An episode can fail"
        if not last.terminal[i]:
            others = f"to {len(inside):,} nodes" if len(inside) > 1 else "back to that state"
            what = (
                f"Every step that they allow from one state on was tried, and all lead {others}, "
                "with no success. So play can get stuck"
            )
        path = history.rows[: time + 1, i, : walker.fields]
        return (
            "The masks have a dead end. It was found by play, so their number is not known. "
            f"{what}{shown(walker.game, path)}",
        )
    return ()


def _excused(walker: Walker, history: Nodes, parts: Sequence[Monitor]) -> tuple[str, ...]:
    names, every = _labels(parts), np.arange(BATCH)
    for part in parts:
        try:
            strict, memory = under("strict", part), np.zeros(BATCH, np.int32)
        except LimitError as error:
            return (f"The guarantee may lean on the end of an episode. {error}",)
        for time, now in enumerate(map(history.at, range(len(history.rows)))):
            truth = np.c_[now.truth[:, list(map(names.index, part.labels))], now.terminal]
            memory = strict.table(truth)[memory, every]
            for i in np.flatnonzero((memory == REJECT) & now.terminal & ~now.failed)[:1]:
                path = history.rows[: time + 1, i, : walker.fields]
                return (leans_on_ending(walker.game, part, path),)
    return ()
