"""Testing a task's views from Python."""

from typing import TYPE_CHECKING, Any

from shieldwall.api.keywords import resolve
from shieldwall.spec.request import Request
from shieldwall.spec.task import Task

if TYPE_CHECKING:
    from shieldwall.synthesis.views.cover import Cover


def probe_views(
    task: str | Task,
    options: Request | None = None,
    *,
    steps: int | None = None,
    seed: int = 0,
    **keywords: Any,
) -> "Cover":
    """Test that a task's views cover its game, which every shield from views rests on.

    Args:
        task: A task with views, or its name.
        steps: How many steps to sample, in play under the shield. None tests every step and label
            of the whole graph, which takes an instance small enough to list.
        seed: Of the sampling.
        options: The first three of the keywords, as one object.
        keywords: `formula` and `profile`, on which the views may depend, limits, and parameters.

    Returns:
        `covered`; the `counterexample` if not; the `steps` compared; and for each view, how many
        of its states were `seen`.

    Raises:
        LimitError: `steps` is None and the graph is too large.
        NoShieldError: Steps are to be sampled, but there is no shield to play under.
    """
    from shieldwall.synthesis.views import backend as certify

    loaded, chosen = resolve(task, keywords, ("formula", "profile"))
    return certify.probe_views(loaded, options or chosen, steps=steps, seed=seed)
