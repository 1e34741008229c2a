"""Where a task's views come from: its author, the circuit, or a search."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from shieldwall.errors import InputError
from shieldwall.spec.profile import Profile
from shieldwall.spec.spec import Spec
from shieldwall.spec.view import View, can_derive, split, views_of
from shieldwall.synthesis.views.automatic import Finder, finer
from shieldwall.synthesis.views.derived import DerivedView, Deriver


class ViewSource:
    """It serves all the profiles that are tried, so that they share what was derived.

    Attributes:
        sharing: Whether a conjunct may be kept by any views, and not only by its promiser's.
    """

    def __init__(self, spec: Spec, kind: str) -> None:
        if spec.request.boxes != "largest":
            raise InputError("--boxes best needs the returns of the whole graph, which views lack.")
        task, limits = spec.task, spec.request.limits
        self.task, self.kind, self.limits = task, kind, limits
        self.automatic = task.views is None and can_derive(task.game)
        self.sharing = self.automatic and kind == "contract"
        self._deriver = Deriver(task, limits)
        self.monitor = self._deriver.monitor
        self._split: dict[str, tuple[str, ...]] = {}

    @cached_property
    def _finder(self) -> Finder:
        return Finder(self._deriver, sharing=self.sharing)

    def conjuncts(self, *formulas: str) -> list[str]:
        for text in formulas:
            if text not in self._split:
                parts = split(text, self.task.game)
                finest = (each for part in parts for each in finer(part))
                self._split[text] = tuple(finest) if self.automatic else parts
        return list(dict.fromkeys(p for text in dict.fromkeys(formulas) for p in self._split[text]))

    def views(self, formula: str, profile: Profile) -> tuple[View, ...]:
        """For a profile in plain text."""
        wanted = self.conjuncts(formula, *profile.obligations.values())
        if self.automatic:
            return self._deriver.completed(self._finder.views(wanted or ["true"]), wanted)
        views = views_of(self.task, formula, profile)
        assumed = self.conjuncts(*(text for v in views for text in (v.assumes, v.assumes_earlier)))
        return self._deriver.completed(views, list(dict.fromkeys(wanted + assumed)))

    def refine(self, lost: Mapping[View, np.ndarray]) -> bool:
        """Grows automatic views, given the states that each has lost. True if some view grew."""
        own = [view for view in lost if self.automatic and isinstance(view, DerivedView)]
        return sum(self._finder.refine(view, lost[view]) for view in own) > 0
