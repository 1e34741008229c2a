"""Bounded model checking: asking the solver for a few steps that end in a fault."""

import numpy as np

from shieldwall.game.circuit import tables, words
from shieldwall.game.circuit.gates import FALSE
from shieldwall.game.circuit.sat import UndecidedError
from shieldwall.prove.runs import Runs
from shieldwall.prove.system import System, Trace, open_bits, rewired

_MAX_DEPTH, _MAX_GATES, _CONFLICTS = 64, 150_000, 8_000
# How many of the states seen in play, the closest to the witness, a run may go on from.
_NEAREST = 64


def search(system: System, runs: Runs, witness: Trace) -> None:
    """Look for a run that breaks the witness's claim, and have `runs` confirm it."""
    c, claim, solver = system.circuit, witness.claim, system.solver()
    seen, numbers = np.unique(runs.seen, axis=0, return_index=True)
    spans = np.array([word.high - word.low + 1 for word in system.variables])
    nearest = np.argsort((abs(seen - witness.values[0]) / spans).sum(axis=1))[:_NEAREST]
    seen, numbers = seen[nearest], numbers[nearest]
    memory = zip(system.variables[system.fields :], system.updates()[0], strict=True)
    starts = c.all([system.state.start, *(words.equal(c, a, b) for a, b in memory)])
    origins = [starts, tables.member(c, system.variables, seen)]

    fault = int(system.primed(system.holds(claim))) if claim.kept is None else claim.kept
    fault = int(system.stepped(fault)) ^ 1
    results, enabled = system.step.result.words(), c.all(system.enabled)
    wired = [fault, enabled, *(bit for word in (*system.following, *results) for bit in word.bits)]
    choices = sorted(set(c.support(wired)) - set(open_bits(system.variables)))
    variables, size = system.variables, len(c)
    steps: list[tuple[list[words.Word], list[words.Word]]] = []
    while origins and len(steps) < _MAX_DEPTH and len(c) - size < _MAX_GATES:
        copies = {bit: c.input() for bit in {*choices, *open_bits(system.actions.words())}}
        here = c.substitution(copies | words.replacing(system.variables, variables))
        solver.require(*here([enabled, *(c.domains[bit >> 1] for bit in copies)]).tolist())
        steps.append((rewired(system.actions.words(), here), rewired(results, here)))
        for origin in list(origins) if (broken := int(here(fault))) != FALSE else ():
            try:
                model = solver.solve([origin, broken], _CONFLICTS)
            except UndecidedError:
                system.tick()
                origins.remove(origin)
                continue
            if model is None:
                continue
            values = np.array([list(map(model.number, system.variables))])
            actions = np.zeros((0, len(system.actions)), int)
            if origin != starts:
                values, actions = runs.path_to(numbers[(seen == values).all(axis=1).argmax()])
            taken, states = ([list(map(model.number, s[k])) for s in steps] for k in (0, 1))
            path = np.vstack([values[:, : system.fields], states])
            runs.replay(path, np.vstack([actions, taken]), len(values) * (origin != starts))
            if claim in runs.broken:
                return
        variables = rewired(system.following, here)
