"""A shielded game as a PettingZoo parallel environment."""

from collections.abc import Mapping
from functools import cached_property
from math import isnan
from typing import Any

import jax
import numpy as np
from gymnasium import spaces

from shieldwall.envs.library import Library
from shieldwall.envs.masked import MaskedEnv, StepResult
from shieldwall.envs.packed import PackedGame, Report
from shieldwall.errors import InputError, unknown
from shieldwall.game.dtypes import BAD_STEP
from shieldwall.game.listed import ListedGame
from shieldwall.game.outside import Infos
from shieldwall.play.episode import ShieldedGame, require_sound
from shieldwall.xla import on_cpu

RENDER_MODES = ("ansi", "human", "rgb_array")


class GameEnv(MaskedEnv):
    """What `parallel_env` returns. Scripted opponents are part of the environment, not agents.

    With a library of profiles, a selector picks one at each reset, unless the reset has
    `options={"profile": name}`. Infos then have its index as `profile`. What the selector has
    learned outlasts resets, with a seed or without.

    Attributes:
        profiles: The names in the library, or none.
    """

    @on_cpu()
    def __init__(
        self,
        env: ShieldedGame,
        *,
        name: str = "shieldwall",
        mask: str = "observation",
        on_forbidden: str = "replace",
        render_mode: str | None = None,
    ) -> None:
        game = env.game
        super().__init__(game.agents, game.action_counts, mask=mask, on_forbidden=on_forbidden)
        if render_mode is not None and render_mode not in RENDER_MODES:
            raise unknown("render mode", render_mode, RENDER_MODES)
        self.metadata = {"name": name, "render_modes": list(RENDER_MODES), "render_fps": 4}
        self.render_mode = render_mode
        self.possible_agents = [
            agent for agent, scripted in zip(game.agents, env.scripted, strict=True) if not scripted
        ]
        low, high = env.observation_bounds()
        for agent in self.possible_agents:
            self._declare(agent, spaces.Box(low, high, dtype=np.float32))
        self._packed = PackedGame(env)
        self.profiles = env.shield.layout.profiles
        self._library = Library(self.profiles) if self.profiles else None
        self._episode: bytes | None = None

    def reset(
        self, seed: int | None = None, options: Mapping[str, Any] | None = None
    ) -> tuple[dict[str, Any], Infos]:
        self._begin(seed)
        if options is not None and not isinstance(options, Mapping):
            raise InputError(f"The options of reset must be a dict, not {options!r}.")
        wanted = (options or {}).get("profile")
        if wanted is not None and self._library is None:
            raise InputError(
                f"reset asks for the profile {wanted!r}, but there is no library to choose from. "
                "Make one with profile=[...]."
            )
        profile = self._library.begin(wanted) if self._library else 0
        report = self._packed.reset(self._rng.key(), profile)
        self._accept(report)
        self.agents = list(self.possible_agents)
        observations, infos = self._present(report.observations, report.masks)
        if self._library:
            _add_profile(infos, profile)
        return observations, infos

    def step(self, actions: Mapping[str, Any]) -> StepResult:
        proposed, policy = self._read(actions)
        report = self._packed.step(self._running(), self._rng.key(), proposed, policy)
        if any(map(isnan, report.rewards)):
            self.agents = []
            raise InputError(BAD_STEP)
        if report.executed != proposed:
            self._count_interventions(proposed, report.executed)
        self._count_step(report.violation)
        self._accept(report)
        observations, infos = self._present(
            report.observations, report.masks, proposed, report.executed, report.violation
        )
        rewards, terminated, truncated, live = {}, {}, {}, []
        for agent in self.agents:
            place = self._reader.places[agent]
            rewards[agent] = report.rewards[place]
            terminated[agent] = finished = report.finished[place] == 1
            truncated[agent] = report.out_of_time == 1 and not finished
            if not (finished or report.out_of_time):
                live.append(agent)
        self.agents = live
        if not live:
            self._end()
        if self._library:
            self._library.earn(report.rewards, ended=not live)
            _add_profile(infos, self._library.current)
        return observations, rewards, terminated, truncated, infos

    @property
    def best_profile(self) -> str | None:
        """The library's profile with the highest team return of late."""
        return self._library.best() if self._library else None

    def state(self) -> np.ndarray:
        """What a central critic sees."""
        return self._packed.global_state(self._running())

    def game_state(self) -> Any:
        """The state as the game holds it: your own for a `PythonGame`, else numpy arrays."""
        game, state = self._packed.env.game, self._packed.state(self._running())
        names = game.graph.names if isinstance(game, ListedGame) else None
        return state if names is None else names[int(state)]

    @cached_property
    @on_cpu()
    def state_space(self) -> spaces.Box:
        env = self._packed.env
        seen = jax.eval_shape(lambda key: env.global_state(env.reset(key)), jax.random.key(0))
        return spaces.Box(-np.inf, np.inf, seen.shape, np.float32)

    def joint_mask(self) -> np.ndarray:
        return self._packed.joint_mask(self._running()).reshape(self._reader.counts)

    @on_cpu()
    def render(self) -> str | np.ndarray | None:
        if self.render_mode is None:
            raise InputError("To render, pass render_mode='ansi', 'human' or 'rgb_array'.")
        game, state = self._packed.env.game, self._packed.state(self._running())
        if self.render_mode == "ansi":
            return game.draw_text(state)
        if self.render_mode == "human":
            print(game.draw_text(state), end="\n\n")
            return None
        image = game.draw_image(state)
        if image is None:
            raise InputError("This game has no pictures. Use render_mode='ansi'.")
        return image

    def _running(self) -> bytes:
        if self._episode is None:
            raise InputError("There is no episode yet. Call reset() first.")
        return self._episode

    def _accept(self, report: Report) -> None:
        if report.failed:
            self.agents = []
            require_sound(report.failed, report.violation)
        self._episode = report.episode
        if self.render_mode == "human":
            self.render()


def _add_profile(infos: Infos, profile: int) -> None:
    for info in infos.values():
        info["profile"] = profile
