"""Shielded environments for other people's trainers."""

from collections.abc import Callable, Mapping, Sequence
from os import PathLike, fspath
from typing import TYPE_CHECKING, Any, overload

import gymnasium
from pettingzoo import ParallelEnv

from shieldwall.api.keywords import AnyTask, File, Masks, Profiles, resolve_call
from shieldwall.envs.masked import require_replacement
from shieldwall.envs.solo import ShieldedGymEnv, SoloEnv
from shieldwall.envs.wrapper import ShieldedEnv
from shieldwall.errors import InputError, require_whole
from shieldwall.game.outside import Observe
from shieldwall.tasks.registry import open_task

# JAX is imported only by the functions that need it: `shield_env` on a file does not.
if TYPE_CHECKING:
    from shieldwall.envs.batched import JaxEnv
    from shieldwall.envs.drift import ModelCheck
    from shieldwall.envs.parallel import GameEnv
    from shieldwall.synthesis.certificate import Certificate

Hook = Callable[[Any], Any]


def parallel_env(
    task: AnyTask,
    *,
    mask: str = "observation",
    on_forbidden: str = "replace",
    render_mode: str | None = None,
    shield: str | None = "contract",
    formula: str | None = None,
    profile: Profiles | None = None,
    boxes: str = "largest",
    observe_memory: bool | None = None,
    views: bool | None = None,
    agent: str | Sequence[str] | None = None,
    opponent: File | None = None,
    bound: float | None = None,
    horizon: int | None = None,
    mode: str = "mask",
    load: File | None = None,
    sees: str | None = None,
    masks: Masks | None = None,
    keep_goal: bool | None = None,
    ending: str | None = None,
    parameters: Mapping[str, Any] | None = None,
    **keywords: Any,
) -> "GameEnv":
    """A task under a certified shield, as a PettingZoo parallel environment.

    Args:
        task: A built-in name, `package.module:name`, `file.py:name`, a `Task` or a `Game`.
        mask: Where each agent's int8 `action_mask` goes: "observation" or "info".
        on_forbidden: "replace" a forbidden action by an allowed one and count it, or "raise".
        render_mode: "ansi", "human" or "rgb_array".
        shield: This and the further options are as for `certify`. Several profiles make a library
            to select from.

    Raises:
        InputError: An argument is wrong.
        NoShieldError: The shield does not exist. The message shows why.
    """
    from shieldwall.envs.parallel import GameEnv
    from shieldwall.experiments.runs import open_shielded
    from shieldwall.xla import on_cpu, refuse_forking_vector_env

    refuse_forking_vector_env()
    with on_cpu():
        opened, request = resolve_call(locals())
        env = open_shielded(opened, request).env
    require_replacement(env.shield.layout.projects, on_forbidden)
    return GameEnv(
        env, name=opened.name, mask=mask, on_forbidden=on_forbidden, render_mode=render_mode
    )


def jax_env(
    task: AnyTask,
    *,
    shield: str | None = "contract",
    formula: str | None = None,
    profile: Profiles | None = None,
    boxes: str = "largest",
    observe_memory: bool | None = None,
    views: bool | None = None,
    agent: str | Sequence[str] | None = None,
    opponent: File | None = None,
    bound: float | None = None,
    horizon: int | None = None,
    mode: str = "mask",
    load: File | None = None,
    sees: str | None = None,
    masks: Masks | None = None,
    keep_goal: bool | None = None,
    ending: str | None = None,
    parameters: Mapping[str, Any] | None = None,
    **keywords: Any,
) -> "JaxEnv":
    """A task under a certified shield, as pure JAX functions that follow JaxMARL's interface.

    The arguments are as for `certify`.
    """
    from shieldwall.envs.batched import JaxEnv
    from shieldwall.experiments.runs import open_shielded
    from shieldwall.xla import require_unforked

    require_unforked()
    opened, request = resolve_call(locals())
    return JaxEnv(open_shielded(opened, request).env, opened.name)


@overload
def shield_env(
    env: gymnasium.Env[Any, Any],
    shield: "Certificate | str | PathLike[str]",
    *,
    project: Hook | None = None,
    labels: Hook | None = None,
    observe: Observe | None = None,
    mask: str = "observation",
    on_forbidden: str = "replace",
) -> ShieldedGymEnv: ...
@overload
def shield_env(
    env: ParallelEnv,
    shield: "Certificate | str | PathLike[str]",
    *,
    project: Hook | None = None,
    labels: Hook | None = None,
    observe: Observe | None = None,
    mask: str = "observation",
    on_forbidden: str = "replace",
) -> ShieldedEnv: ...
def shield_env(
    env: ParallelEnv | gymnasium.Env[Any, Any],
    shield: "Certificate | str | PathLike[str]",
    *,
    project: Hook | None = None,
    labels: Hook | None = None,
    observe: Observe | None = None,
    mask: str = "observation",
    on_forbidden: str = "replace",
) -> ShieldedEnv | ShieldedGymEnv:
    """Your own environment, under a shield certified on a model of it.

    The guarantee holds as far as the model is true, so run `check_model` first. A step that the
    model did not foresee raises `ShieldError`.

    Args:
        env: A PettingZoo parallel environment with the model's agents; or a Gymnasium one, if the
            model has one agent. Actions are `Discrete`. The result is of the same kind.
        shield: What `certify` gave, or a file that it was saved to.
        project: From `env` to the model's state that describes it now. A shield from own
            observations takes none.
        labels: From `env` to its labels: a dict to True or False, or the set of the true ones.
            The dict also gives the value of each quantity that the formula compares.
            Violations are counted on these, so read them from `env` and not from the model. With
            a shield from own observations it may be left out, and then none are counted.
        observe: For such a shield: from an agent and its observation in `env` to its observation
            in the model. By default they are the same.
        mask: Where each agent's int8 `action_mask` goes: "observation" or "info". A Gymnasium
            environment always has it in the info, and as `action_masks()`.
        on_forbidden: "replace" a forbidden action by an allowed one and count it, or "raise".
    """
    from shieldwall.runtime.saved import SavedShield

    if isinstance(shield, str | PathLike):
        saved = SavedShield.load(fspath(shield))
    else:
        from shieldwall.synthesis.certificate import Certificate, certified_shield

        if not isinstance(shield, Certificate):
            raise InputError(
                f"The shield is a {type(shield).__name__}. Give the result of certify, or the path "
                "of a saved shield."
            )
        saved = certified_shield(shield)
    _require_made(env)
    hooks: dict[str, Any] = {"project": project, "labels": labels, "observe": observe}
    wrapper = ShieldedGymEnv if isinstance(env, gymnasium.Env) else ShieldedEnv
    return wrapper(env, saved, **hooks, mask=mask, on_forbidden=on_forbidden)


def check_model(
    env: ParallelEnv | gymnasium.Env[Any, Any],
    model: AnyTask,
    *,
    project: Hook,
    labels: Hook,
    observe: Observe | None = None,
    steps: int = 10_000,
    seed: int = 0,
) -> "ModelCheck":
    """Play `env` at random against its model, and print the first step on which they disagree.

    It compares start states, successors, labels, endings, and probabilities if the model lists
    them. It is a test, not a proof. The play is unshielded, so run it only on a simulator.

    Args:
        env: The environment, as for `shield_env`, without a shield.
        model: A task or a game, compiled or not.
        project: From `env` to the model's state that describes it now.
        labels: As for `shield_env`. Of a dict, only the labels that it has are compared.
        observe: As for `shield_env`. If it is given, observations are compared too.
        steps: How many steps to play.
        seed: Fixes the actions, and the seeds that `env` is reset with.

    Returns:
        A result that is true if they agreed throughout.
    """
    from shieldwall.envs.compiled_follower import CompiledFollower
    from shieldwall.envs.drift import Comparison, ListedFollower
    from shieldwall.game.python_game import PythonGame
    from shieldwall.xla import on_cpu

    require_whole("steps", steps, 1)
    require_whole("seed", seed, 0, 2**128)
    _require_made(env)
    game = open_task(model, {}).game
    if isinstance(env, gymnasium.Env):
        env, project, labels = (
            SoloEnv(env, game.agents),
            SoloEnv.hook(project),
            SoloEnv.hook(labels),
        )
    with on_cpu():
        follower = ListedFollower(game) if isinstance(game, PythonGame) else CompiledFollower(game)
        result = Comparison(env, follower, project, labels, observe).run(steps, seed)
    print(result)
    return result


def _require_made(env: object) -> None:
    if isinstance(env, str) or (isinstance(env, type) and issubclass(env, gymnasium.Env)):
        raise InputError(f"Give an environment, such as gymnasium.make returns, not {env!r}.")
