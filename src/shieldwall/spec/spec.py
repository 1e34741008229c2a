"""A request, resolved against a task."""

from dataclasses import dataclass
from functools import cached_property
from itertools import chain

from shieldwall.errors import InputError, UnknownNameError, unknown
from shieldwall.logic.ending import lenient, under
from shieldwall.logic.monitor import Monitor
from shieldwall.spec.obligations import compile_formula, compile_obligations, obligation_texts
from shieldwall.spec.profile import GLOBAL, Profile
from shieldwall.spec.request import Request
from shieldwall.spec.roles import Roles, read_roles
from shieldwall.spec.task import Task


@dataclass(frozen=True, eq=False)
class Spec:
    """All that a backend is given. Each part is worked out, and checked, when first asked for."""

    task: Task
    request: Request

    @cached_property
    def formula(self) -> str:
        """The one asked for; else the one that the profile was written for; else the default."""
        task, request = self.task, self.request
        if request.focal:
            return self.roles.formula
        if request.formula is None and request.profiles:
            return task.formula(self._given_profile.formula)
        return task.formula(request.formula)

    @cached_property
    def monitor(self) -> Monitor:
        """For the ending that is asked for, as are the obligations."""
        request = self.request
        return under(request.ending, compile_formula(self.task, self.formula, request.limits))

    @cached_property
    def keeps_goal(self) -> bool:
        from shieldwall.game.success import has_goal  # a DRN file's risk needs no JAX

        if self.request.keep_goal and not has_goal(self.task.game):
            raise InputError(
                "--keep-goal needs a goal, and this game has neither `success` nor `terminal`. "
                "Give it one of them."
            )
        return bool(self.request.keep_goal)

    @cached_property
    def roles(self) -> Roles:
        return read_roles(self.task, self.request)

    @cached_property
    def profile(self) -> Profile:
        """The one asked for, or else the task's first for the formula."""
        task, given, local = self.task, self.request.profiles, self.request.shield == "local"
        if len(given) > 1:
            raise InputError("Give one --profile here. Several are for choosing among in training.")
        if given:
            return self._given_profile
        for kind in local, not local:
            if known := task.profiles_for(self.formula, local=kind):
                return known[0]
        # With nothing written for this formula, whoever may speak of all its labels promises it.
        labels = lenient(self.monitor).labels
        task.game.require_names("label in an alphabet:", chain(*task.alphabets.values()))
        able = [agent for agent in task.game.agents if task.may_promise(agent, labels)]
        if not able:
            raise InputError(
                f"No profile is known for the formula {self.formula}, and no agent's alphabet "
                "covers it. Give one with --profile, look for one with `shieldwall search`, or use "
                "--shield joint."
            )
        return Profile(dict.fromkeys(able, GLOBAL), name="formula")

    @cached_property
    def _given_profile(self) -> Profile:
        task, request = self.task, self.request
        try:
            return task.profile(request.profiles[0])
        except UnknownNameError as error:
            name, unfit = error.name, {}
        wanted = request.formula and task.formula(request.formula)
        for each in task.profiles:
            if wanted and each.formula and task.formula(each.formula) != wanted:
                unfit[each.name] = f"was written for the formula {each.formula}"
            elif request.shield == "local" and not each.local:
                unfit[each.name] = "is a contract"
        raise unknown(
            "profile", name, (p.name for p in task.profiles if p.name not in unfit), unfit
        )

    @cached_property
    def obligations(self) -> list[Monitor]:
        """Each agent's, under `profile`."""
        texts = obligation_texts(self.task, self.profile, self.formula)
        monitors = compile_obligations(self.task, texts, self.request.limits)
        return [under(self.request.ending, monitor) for monitor in monitors]
