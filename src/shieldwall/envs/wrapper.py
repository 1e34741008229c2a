"""A shield around a PettingZoo environment that was written without one."""

import warnings
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from shieldwall.envs.masked import Infos, StepResult, require_replacement, split_mask, without_mask
from shieldwall.errors import InputError, ShieldError
from shieldwall.game.outside import (
    Declared,
    WrappedEnv,
    checked_reset,
    own_mask,
    real_labels,
    require_hooks,
    require_same_team,
    with_features,
)
from shieldwall.logic.monitor import REJECT, Monitor
from shieldwall.runtime.actions import Vector, combinations
from shieldwall.runtime.arrays import draw_allowed
from shieldwall.runtime.running import Tracker
from shieldwall.runtime.saved import SavedShield, well_formed


class ShieldedEnv(WrappedEnv):
    """What `shield_env` returns. An agent that is not playing takes action 0 in the model."""

    def __init__(
        self,
        env: ParallelEnv,
        saved: SavedShield,
        *,
        project: Callable[[Any], Hashable],
        labels: Callable[[Any], Any],
        mask: str = "observation",
        on_forbidden: str = "replace",
    ) -> None:
        self._tracker = tracker = Tracker(saved)
        if tracker.model is None:
            raise InputError(
                f"This shield is for the compiled task {saved.claim['task']!r}, which "
                "parallel_env runs. shield_env needs a shield that was certified on a PythonGame."
            )
        require_same_team(env, saved.claim["agents"], tracker.counts)
        require_hooks(project=project, labels=labels)
        require_replacement(saved.claim.get("mode"), on_forbidden)
        super().__init__(
            env, saved.claim["agents"], tracker.counts, mask=mask, on_forbidden=on_forbidden
        )
        self._project, self._labels, self._declared = project, labels, Declared(env)
        self._label_names = tracker.model.label_names
        with well_formed():
            self._monitor = Monitor.from_formula(saved.claim["formula"], labels=self._label_names)
            _warn_of_opponent(saved.claim.get("opponent"))
        self._certain = not saved.claim.get("bound")
        self.possible_agents = list(env.possible_agents)
        self._feature_count = 3 * (saved.claim["layout"] == "budget")
        self._seen = {a: without_mask(env.observation_space(a)) for a in self.possible_agents}
        for agent, seen in self._seen.items():
            self._declare(agent, with_features(seen, self._feature_count))
        self._watched, self._counted = self._monitor.initial, False
        self._narrowed: np.ndarray | None = None  # the masks, if the environment has its own too

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Any], Infos]:
        self._begin(seed)
        self.agents = []  # an error below leaves no episode
        observations, infos = checked_reset(self.env, seed, options)
        self._declared.require(observations)
        self._watched, self._counted = self._monitor.initial, False
        self._watch()
        self._tracker.start(self._project(self.env))
        self._require_kept()
        return self._pass_on(observations, infos)

    def step(self, actions: Mapping[str, Any]) -> StepResult:
        proposed, policy = self._read(actions)
        try:
            executed = self._tracker.act(*self._narrow(proposed, policy), self._rng)
            if self._narrowed is not None or len(self.agents) < len(executed):
                self._require_playable(executed)
        except ShieldError:
            self.agents = []  # trying again until it passes would overspend a risk budget
            raise
        if executed != proposed:
            self._count_interventions(proposed, executed)
        places, live = self._reader.places, self.agents
        self.agents = []  # an error below ends the episode
        observations, rewards, terminated, truncated, infos = self.env.step(
            {agent: executed[places[agent]] for agent in live}
        )
        self._declared.require(observations)
        self._watch()
        violation = int(self._watched == REJECT and not self._counted)
        self._counted |= violation == 1
        self._count_step(violation)
        self._tracker.advance(executed, self._project(self.env))
        self._require_kept()
        observations, infos = self._pass_on(observations, infos, proposed, executed, violation)
        if not self.agents:
            self._end()
        return observations, rewards, terminated, truncated, infos

    def _watch(self) -> None:
        true = real_labels(self._labels(self.env), self._label_names, self._monitor.labels)
        self._watched = self._monitor.step(self._watched, true)

    def _require_kept(self) -> None:
        if self._certain and self._watched == REJECT:
            raise ShieldError(
                "labels(env) violates the formula under a shield that promises no violation, so "
                "the guarantee is void. check_model shows where the model and the environment "
                "differ."
            )

    def _narrow(
        self, proposed: Vector, policy: np.ndarray | None
    ) -> tuple[Vector, np.ndarray | None]:
        """A proposal that the environment's own masks allow too, and what it was drawn from."""
        if self._narrowed is None:
            return proposed, policy
        if policy is not None and policy[self._narrowed == 0].any():
            # A budget would be charged for a policy other than the one that is played.
            policy = None
        if self._tracker.stepper.layout.central:
            joint = self.joint_mask()
            if not joint.any():
                raise _conflict("the team")
            if not joint[proposed]:
                drawn = draw_allowed(joint.ravel(), self._rng)
                proposed = tuple(map(int, np.unravel_index(drawn, joint.shape)))
            return proposed, policy
        narrowed = list(proposed)
        for place in map(self._reader.places.__getitem__, self.agents):
            if not self._narrowed[place, proposed[place]]:
                narrowed[place] = draw_allowed(self._narrowed[place], self._rng)
        return tuple(narrowed), policy

    def _require_playable(self, executed: Vector) -> None:
        for agent, place in self._reader.places.items():
            if agent not in self.agents:
                if executed[place]:
                    raise ShieldError(
                        f"The shield needs action {executed[place]} of {agent}, which has left the "
                        "environment. Tell the model who has left, with finished=."
                    )
            elif self._narrowed is not None and not self._narrowed[place, executed[place]]:
                raise _conflict(agent)

    def _pass_on(
        self, observations: Mapping[str, Any], infos: Mapping[str, Any], *step: Any
    ) -> tuple[dict[str, Any], Infos]:
        """The environment's observations and infos, with ours added."""
        stepper, places = self._tracker.stepper, self._reader.places
        masks, seen, self._narrowed = stepper.allowed().astype(np.int8), {}, None
        features = stepper.features() if self._feature_count else None
        live, present = list(self.env.agents), [a for a in observations if a in places]
        if live != present and (lost := [agent for agent in live if agent not in present]):
            raise InputError(f"{lost[0]} is in env.agents, but got no observation.")
        informed = []
        for agent in present:
            place, given, info = places[agent], observations[agent], infos.get(agent)
            if info:
                informed.append(agent)
            elif features is None and not isinstance(given, dict):  # nothing to take out or add
                seen[place] = given
                continue
            seen[place], own = split_mask(given, info or {})
            if own is not None and agent in live:
                count = self._reader.counts[place]
                masks[place, :count] &= own_mask(agent, own, count)
                self._narrowed = masks.copy()
                if not masks[place].any():
                    raise _conflict(agent)
            if features is not None:
                flat: Any = spaces.flatten(self._seen[agent], seen[place])
                seen[place] = np.concatenate([flat, features[place]], dtype=np.float32)
        self.agents = present
        ours, added = self._present(seen, masks, *step)
        self.agents = live
        for agent in informed:
            added[agent] = {**infos[agent], **added[agent]}
            if not self._mask_in_info:
                added[agent].pop("action_mask", None)  # it allows more than the shield does
        return {**observations, **ours}, {**infos, **added}

    def joint_mask(self) -> np.ndarray:
        if not self._tracker.running:
            raise InputError("There is no episode yet. Call reset() first.")
        joint = self._tracker.stepper.allowed_joint()
        if self._narrowed is not None:
            joint &= combinations(self._with_absent_idle(self._narrowed), self._reader.counts)
        return joint


def _warn_of_opponent(opponent: Mapping[str, Any] | None) -> None:
    """`parallel_env` plays an assumed opponent itself. Here a trainer could take it over."""
    if opponent and opponent["agents"]:
        warnings.warn(
            "The risk bound holds only while you play "
            f"{' and '.join(map(str, opponent['agents']))} as "
            f"{opponent['name']!r} does, which the wrapper cannot check. To train every agent, "
            "certify with opponent='worst-case'.",
            stacklevel=4,
        )


def _conflict(agent: str) -> ShieldError:
    return ShieldError(
        f"The shield needs an action of {agent} that the environment's own mask rules out. "
        "Tell the model which actions the rules offer, with legal=."
    )
