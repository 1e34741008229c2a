"""A shield around a PettingZoo environment that was written without one."""

import warnings
from abc import abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from shieldwall.envs.masked import MaskedEnv, StepResult, require_replacement
from shieldwall.errors import InputError, ShieldError
from shieldwall.game import outside
from shieldwall.game.outside import Infos, Observe, own_mask, split_mask, without_mask
from shieldwall.logic.comparison import step_of
from shieldwall.logic.ending import ENDED, under
from shieldwall.logic.monitor import REJECT, Monitor
from shieldwall.runtime.actions import Vector, combinations
from shieldwall.runtime.arrays import draw_allowed
from shieldwall.runtime.running import Tracker
from shieldwall.runtime.saved import SavedShield, well_formed
from shieldwall.runtime.stepper import Stepper


class WrappedEnv(MaskedEnv):
    """Episodes under a stepper. A subclass steps the environment, and says where that led.

    Attributes:
        env: The environment inside.
    """

    def __init__(
        self,
        env: ParallelEnv,
        stepper: Stepper,
        agents: Sequence[str],
        observing: Collection[str],
        **options: str,
    ) -> None:
        """`agents` are in the stepper's order. Those that are `observing` get its features."""
        layout = stepper.layout
        require_replacement(layout.projects, options["on_forbidden"])
        super().__init__(agents, layout.action_counts, **options)
        self.env, self._stepper = env, stepper
        self.metadata = getattr(env, "metadata", {})
        self.render_mode = getattr(env, "render_mode", None)
        if hasattr(env, "state_space"):
            self.state_space = env.state_space
        self.possible_agents = [agent for agent in env.possible_agents if agent in agents]
        self._flattened: dict[str, spaces.Space[Any]] = {}
        for agent in self.possible_agents:
            seen: Any = without_mask(env.observation_space(agent))
            if layout.feature_count and agent in observing:
                self._flattened[agent], flat = seen, spaces.flatten_space(seen)
                ones = np.ones(layout.feature_count)
                ends = np.append(flat.low, 0 * ones), np.append(flat.high, ones)  # type: ignore[union-attr]
                seen = spaces.Box(ends[0].astype(np.float32), ends[1].astype(np.float32))
            self._declare(agent, seen)
        self._counted = False
        self._narrowed: np.ndarray | None = None  # the masks, if the environment has its own too

    @abstractmethod
    def _restart(self, seed: int | None, options: Any) -> tuple[Mapping[str, Any], Infos]:
        """Reset the environment, and start the stepper."""

    @abstractmethod
    def _act(self, proposed: Vector, policy: np.ndarray | None) -> Vector:
        """The actions to execute."""

    @abstractmethod
    def _play(self, actions: dict[str, int]) -> tuple[StepResult, bool]:
        """Step the environment. The flag says whether the episode has had a violation."""

    @abstractmethod
    def _follow(self, executed: Vector) -> None:
        """Advance the stepper to the environment's state."""

    def _masks(self) -> tuple[list[str], np.ndarray]:
        """The agents that act next, and new int8 masks [agents, actions]."""
        return list(self.env.agents), self._stepper.allowed().astype(np.int8)

    def reset(
        self, seed: int | None = None, options: Mapping[str, Any] | None = None
    ) -> tuple[dict[str, Any], Infos]:
        self._begin(seed)
        self._counted = False
        return self._pass_on(*self._restart(seed, options))

    def step(self, actions: Mapping[str, Any]) -> StepResult:
        proposed, policy = self._read(actions)
        try:
            executed = self._act(proposed, policy)
        except ShieldError:
            self.agents = []  # trying again until it passes would overspend a risk budget
            raise
        if executed != proposed:
            self._count_interventions(proposed, executed)
        places, live = self._reader.places, self.agents
        self.agents = []  # an error below ends the episode
        result, violated = self._play({agent: executed[places[agent]] for agent in live})
        observations, rewards, terminated, truncated, infos = result
        violation = int(violated and not self._counted)
        self._counted |= violated
        self._count_step(violation)
        self._follow(executed)
        observations, infos = self._pass_on(observations, infos, proposed, executed, violation)
        if not self.agents:
            self._end()
        return observations, rewards, terminated, truncated, infos

    def _pass_on(
        self, observations: Mapping[str, Any], infos: Mapping[str, Any], *step: Any
    ) -> tuple[dict[str, Any], Infos]:
        """The environment's observations and infos, with ours added."""
        places, seen, informed, self._narrowed = self._reader.places, {}, [], None
        features = self._stepper.features() if self._flattened else np.empty(0)
        (live, masks), present = self._masks(), [a for a in observations if a in places]
        if live != present and (lost := [agent for agent in live if agent not in present]):
            raise _unobserved(lost[0])
        for agent in present:
            place, given, info = places[agent], observations[agent], infos.get(agent)
            if info:
                informed.append(agent)
            elif not self._flattened and not isinstance(given, dict):  # nothing to take out or add
                seen[place] = given
                continue
            seen[place], own = split_mask(given, info or {})
            if own is not None and agent in live:
                count = self._reader.counts[place]
                masks[place, :count] &= own_mask(agent, own, count)
                self._narrowed = masks.copy()
                if not masks[place].any():
                    raise _conflict(agent)
            if agent in self._flattened:
                flat: Any = spaces.flatten(self._flattened[agent], seen[place])
                seen[place] = np.concatenate([flat, features[place]], dtype=np.float32)
        self.agents = present
        ours, added = self._present(seen, masks, *step)
        self.agents = live
        for agent in informed:
            added[agent] = {**infos[agent], **added[agent]}
            if not self._mask_in_info:
                added[agent].pop("action_mask", None)  # it allows more than the shield does
        return {**observations, **ours}, {**infos, **added}

    def _within(self, masks: np.ndarray, proposed: Vector) -> list[int]:
        """`proposed`, with an even draw for each agent whose mask forbids its action."""
        actions = list(proposed)
        for place in map(self._reader.places.__getitem__, self.agents):
            if not masks[place, proposed[place]]:
                actions[place] = draw_allowed(masks[place], self._rng)
        return actions

    def _combined(self, masks: np.ndarray) -> np.ndarray:
        """The joint actions within `masks`, where agents that are not playing take action 0."""
        playing = np.array([agent in self.agents for agent in self._reader.places])
        idle = np.arange(masks.shape[1]) == 0
        return combinations(np.where(playing[:, None], masks, idle), self._reader.counts)

    def state(self) -> Any:
        return self.env.state()

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()

    @property
    def unwrapped(self) -> ParallelEnv:
        return self.env.unwrapped


class ShieldedEnv(WrappedEnv):
    """What `shield_env` returns. An agent that is not playing takes action 0 in the model."""

    def __init__(
        self,
        env: ParallelEnv,
        saved: SavedShield,
        *,
        project: Callable[[Any], Any] | None = None,
        labels: Callable[[Any], Any] | None = None,
        observe: Observe | None = None,
        mask: str = "observation",
        on_forbidden: str = "replace",
    ) -> None:
        self._tracker = tracker = Tracker(saved)
        agents = saved.claim["agents"]
        outside.require_same_team(env, agents, tracker.counts)
        _require_hooks(bool(tracker.stepper.layout.widths), project, labels, observe)
        super().__init__(env, tracker.stepper, agents, agents, mask=mask, on_forbidden=on_forbidden)
        self._project, self._labels, self._declared = project, labels, outside.Declared(env)
        self._observe = observe
        # Only the model of a PythonGame is stored with its shield.
        self._label_names = None if tracker.model is None else tracker.model.label_names
        with well_formed():
            monitor = Monitor.from_formula(saved.claim["formula"], labels=self._label_names)
            self._monitor, self._quantities = under(saved.ending, monitor), monitor.quantities
            self._read_labels = [name for name in monitor.labels if name not in monitor.comparisons]
            _warn_of_opponent(saved.claim.get("opponent"))
        self._certain, self._watched = not saved.claim.get("bound"), self._monitor.initial

    def _restart(self, seed: int | None, options: Any) -> tuple[Mapping[str, Any], Infos]:
        observations, infos = outside.checked_reset(self.env, seed, options)
        self._watch(self._monitor.initial, observations, infos)
        self._follow(None)
        return observations, infos

    def _play(self, actions: dict[str, int]) -> tuple[StepResult, bool]:
        result = self.env.step(actions)
        self._watch(self._watched, result[0], result[4], ended=all(result[2].values()))
        return result, self._watched == REJECT

    def _watch(
        self, before: int, observations: Mapping[str, Any], infos: Infos, *, ended: bool = False
    ) -> None:
        self._declared.require(observations)
        self._given = observations, infos
        if self._labels is None:
            return
        returned = self._labels(self.env)
        if self._label_names is None and not isinstance(returned, Mapping):
            raise InputError(
                f"labels(env) gave {returned!r}. This shield does not list its game's labels, so a "
                "misspelt one could go unnoticed. Give a dict of the formula's to True or False."
            )
        true = outside.real_labels(returned, self._label_names or frozenset(), self._read_labels)
        true = [*true, ENDED] if ended else true
        if self._quantities:
            true = step_of(true, outside.real_quantities(returned, self._quantities))
        self._watched = self._monitor.step(before, true)

    def _follow(self, executed: Vector | None) -> None:
        if self._project is None:
            self._tracker.move(executed, *self._own_inputs())
        else:
            self._tracker.move(executed, self._project(self.env))
        if self._certain and self._watched == REJECT:
            raise ShieldError(
                "labels(env) violates the formula under a shield that promises no violation, so "
                "the guarantee is void. check_model shows where the model and the environment "
                "differ."
            )

    def _own_inputs(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The model's observation and the legal actions of each agent that acts next."""
        (observations, infos), seen, legal = self._given, {}, {}
        for agent in self.env.agents:
            if agent not in observations:
                raise _unobserved(agent)
            own, legal[agent] = split_mask(observations[agent], infos.get(agent) or {})
            seen[agent] = own if self._observe is None else self._observe(agent, own)
            if legal[agent] is None and self._stepper.layout.needs_legal:
                raise InputError(
                    "This shield is safe only among the legal actions, and the environment gave "
                    f"{agent} no action_mask. Put one in its observation or its info."
                )
        return seen, legal

    def _act(self, proposed: Vector, policy: np.ndarray | None) -> Vector:
        narrowed = self._narrowed
        if narrowed is not None:
            if policy is not None and policy[narrowed == 0].any():
                policy = None  # a budget would be charged for another policy than is played
            if not self._stepper.layout.central:
                proposed = tuple(self._within(narrowed, proposed))
            elif not (joint := self.joint_mask()).any():
                raise _conflict("the team")
            elif not joint[proposed]:
                drawn = draw_allowed(joint.ravel(), self._rng)
                proposed = tuple(map(int, np.unravel_index(drawn, joint.shape)))
        executed = self._tracker.act(proposed, policy, self._rng)
        if narrowed is None and len(self.agents) == len(executed):
            return executed
        for agent, place in self._reader.places.items():
            if agent not in self.agents:
                if executed[place]:
                    raise ShieldError(
                        f"The shield needs action {executed[place]} of {agent}, which has left the "
                        "environment. Tell the model who has left, with finished=."
                    )
            elif narrowed is not None and not narrowed[place, executed[place]]:
                raise _conflict(agent)
        return executed

    def joint_mask(self) -> np.ndarray:
        if not self._tracker.running:
            raise InputError("There is no episode yet. Call reset() first.")
        joint = self._stepper.allowed_joint()
        return joint if self._narrowed is None else joint & self._combined(self._narrowed)


def _require_hooks(own: bool, project: Any, labels: Any, observe: Any) -> None:
    """`own` says that the shield reads observations. A hook that nothing calls is refused."""
    if own and project is not None:
        raise InputError(
            "This shield reads each agent's own observation, and no state. Omit project=. If the "
            "environment's observations are not the model's, translate them with observe=."
        )
    if not own and (observe is not None or project is None):
        raise InputError(
            "This shield reads the true state, so it needs project=, and no observe=. For one "
            "that reads only observations, certify with sees='own'."
        )
    outside.require_observe(observe)
    if not own:
        outside.require_hooks(project=project, labels=labels)
    elif labels is not None:
        outside.require_hooks(labels=labels)


def _unobserved(agent: str) -> InputError:
    return InputError(f"{agent} is in env.agents, but got no observation.")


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
