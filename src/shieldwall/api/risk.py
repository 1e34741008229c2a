"""The least or greatest risk of a task or of a graph, bounded from both sides."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from shieldwall.errors import InputError, unknown
from shieldwall.game.joint_graph import JointGraph
from shieldwall.graph.drn import is_drn
from shieldwall.limits import Limits
from shieldwall.solve.risk.bounds import check_stopping, steps_of
from shieldwall.spec.request import Request
from shieldwall.spec.spec import Spec
from shieldwall.spec.task import Task
from shieldwall.synthesis.risk.query import Risk, about_graph, about_task, bound_risk
from shieldwall.tasks.registry import names_graph, open_task

_FILE_OPTIONS = ("formula", "horizon", "maximal", "gap", "time_limit", "ending")
_OPTIONS = ("agent", "opponent", *_FILE_OPTIONS)


def risk(
    task: str | Path | Task | JointGraph,
    *,
    parameters: Mapping[str, Any] | None = None,
    agent: str | Sequence[str] | None = None,
    opponent: str | Path | None = None,
    formula: str | None = None,
    horizon: int | None = None,
    maximal: bool = False,
    gap: float = 1e-6,
    time_limit: float = 60.0,
    ending: str | None = None,
    **keywords: Any,
) -> Risk:
    """The least risk that `agent` can achieve, or with `maximal` the greatest.

    Args:
        task: A task, a DRN file, a saved graph or one from `load_graph`. Where it gives
            intervals, the risk is that of the worst probabilities within them.
        parameters: Those of the task's parameters whose names are taken here.
        agent: The focal agent, or several that act as one. By default, the whole team.
        opponent: A scripted policy's name, a run's folder, or "worst-case", the default.
        formula: What is unsafe. By default the agent's own formula; in a file, the label `unsafe`.
        horizon: The steps to cover. By default, all time.
        gap: How far apart the bounds may be.
        time_limit: The seconds after which the solver returns the bounds that it has. Reading,
            exploration and compilation do not count.
        ending: With "strict", a terminal state's labels repeat for ever.
        keywords: Limits such as `max_states`, and the task's parameters.
    """
    check_stopping(gap, time_limit)
    if not isinstance(maximal, bool | np.bool_):
        raise InputError(
            f"maximal is {maximal!r}; it must be True for the greatest risk, or else False."
        )
    if not isinstance(parameters, Mapping | None):
        raise InputError(f"parameters must be a dict of names to values, not {parameters!r}.")
    horizon, limits = None if horizon is None else steps_of(horizon), Limits.from_keywords(keywords)
    parameters = {
        **(parameters or {}),
        **{k: v for k, v in keywords.items() if k not in vars(limits)},
    }
    late: dict[str, Any] = {} if ending is None else {"ending": ending}
    named = [] if agent is None else list(agent) if _is_several(agent) else [agent]
    others = {"--agent": named, "--opponent": opponent, "--set": parameters}
    flags = [flag for flag, given in others.items() if given]
    if flags and isinstance(task, str | Path) and is_drn(task):
        for name in sorted(keywords.keys() - vars(limits).keys()):
            raise unknown("option", name, [*_FILE_OPTIONS, *vars(limits)])
        raise InputError(f"{flags[0]} does not apply to the risk of a DRN file.")
    if not flags and not isinstance(task, Task) and names_graph(task):
        question = about_graph(task, formula, limits)
    else:
        # A graph by itself needs no JAX.
        from shieldwall.experiments.runs import with_opponent

        opened = open_task(task, parameters, _OPTIONS, late, limits)
        named = named or ([] if opponent is not None else list(opened.game.agents))
        team = ["+".join(map(str, named))] if named else None
        options = {"agent": team, "opponent": opponent, "formula": formula, **vars(limits)}
        request = Request.from_keywords({"shield": "probabilistic", **options})
        question = about_task(Spec(opened, with_opponent(opened, request)))
    return bound_risk(*question, limits, horizon, bool(maximal), gap, time_limit, **late)


def _is_several(agent: object) -> bool:
    return isinstance(agent, Iterable) and not isinstance(agent, str)
