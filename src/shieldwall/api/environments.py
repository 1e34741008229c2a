"""Shielded environments for other people's trainers."""

import inspect
import multiprocessing
from collections.abc import Callable, Hashable
from os import PathLike, fspath
from typing import TYPE_CHECKING, Any

from gymnasium.vector import AsyncVectorEnv
from pettingzoo import ParallelEnv

from shieldwall.envs.masked import require_replacement
from shieldwall.errors import InputError

# JAX is imported only by the functions that need it: `shield_env` on a file does not.
if TYPE_CHECKING:
    from shieldwall.envs.batched import JaxEnv
    from shieldwall.envs.drift import ModelCheck
    from shieldwall.envs.parallel import GameEnv
    from shieldwall.envs.wrapper import ShieldedEnv
    from shieldwall.game.game import Game
    from shieldwall.spec.task import Task
    from shieldwall.synthesis.certificate import Certificate


def parallel_env(
    task: "str | Task | Game[Any]",
    *,
    mask: str = "observation",
    on_forbidden: str = "replace",
    render_mode: str | None = None,
    **options: Any,
) -> "GameEnv":
    """A task under a certified shield, as a PettingZoo parallel environment.

    Args:
        task: A built-in name, `package.module:name`, `file.py:name`, a `Task` or a `Game`.
        mask: Where each agent's int8 `action_mask` goes: "observation" or "info".
        on_forbidden: "replace" a forbidden action by an allowed one and count it, or "raise".
        render_mode: "ansi", "human" or "rgb_array".
        **options: The shield's options, named as on the command line: `shield` ("contract" by
            default; "none", "local", "joint" or "probabilistic"), `formula`, `profile` (a list
            makes a library to select from), `boxes`, `observe_memory`, `views`, `agent`,
            `opponent`, `bound`, `horizon`, `mode`, `load`, `max_states`, `max_edges` and
            `max_monitor_states`. Any other keyword is a parameter of the task; one that has an
            option's name goes in `parameters={...}`.

    Raises:
        InputError: An argument is wrong.
        NoShieldError: The shield does not exist. The message shows why.
    """
    from shieldwall.api.arms import open_arm
    from shieldwall.api.keywords import resolve
    from shieldwall.envs.parallel import GameEnv
    from shieldwall.xla import SPAWN_INSTEAD, on_cpu

    if _about_to_fork():
        raise InputError(f"AsyncVectorEnv is about to fork this process. {SPAWN_INSTEAD}")
    with on_cpu():
        opened, chosen = resolve(task, options)
        env = open_arm(opened, chosen).env
    require_replacement(getattr(env.shield, "mode", None), on_forbidden)
    return GameEnv(
        env, name=opened.name, mask=mask, on_forbidden=on_forbidden, render_mode=render_mode
    )


def _about_to_fork() -> bool:
    """Whether a forking `AsyncVectorEnv` is making the trial environment that precedes its workers.

    They would refuse too, but Gymnasium turns an error at their start into a broken pipe.
    """
    frame = inspect.currentframe()
    while frame and frame.f_code is not AsyncVectorEnv.__init__.__code__:
        frame = frame.f_back
    if frame is None:
        return False
    return multiprocessing.get_context(frame.f_locals.get("context")).get_start_method() == "fork"


def jax_env(task: "str | Task | Game[Any]", **options: Any) -> "JaxEnv":
    """A task under a certified shield, as pure JAX functions in the manner of JaxMARL.

    `task` and `options` are as for `parallel_env`.
    """
    from shieldwall.api.arms import open_arm
    from shieldwall.api.keywords import resolve
    from shieldwall.envs.batched import JaxEnv
    from shieldwall.xla import require_unforked

    require_unforked()
    return JaxEnv(open_arm(*resolve(task, options)).env)


def shield_env(
    env: ParallelEnv,
    shield: "Certificate | str | PathLike[str]",
    *,
    project: Callable[[Any], Hashable],
    labels: Callable[[Any], Any],
    mask: str = "observation",
    on_forbidden: str = "replace",
) -> "ShieldedEnv":
    """Your own PettingZoo parallel environment, under a shield certified on a model of it.

    The guarantee holds as far as the model is true, so run `check_model` first. A step that the
    model did not foresee raises `ShieldError`.

    Args:
        env: It has the model's agents, with `Discrete` actions.
        shield: What `certify` gave for a `PythonGame`, or a file that it was saved to.
        project: From `env` to the model's state that describes it now.
        labels: From `env` to its labels: a dict to True or False, or the set of the true ones.
            Violations are counted on these, so read them from `env` and not from the model.
        mask: Where each agent's int8 `action_mask` goes: "observation" or "info".
        on_forbidden: "replace" a forbidden action by an allowed one and count it, or "raise".
    """
    from shieldwall.envs.wrapper import ShieldedEnv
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
    return ShieldedEnv(
        env, saved, project=project, labels=labels, mask=mask, on_forbidden=on_forbidden
    )


def check_model(
    env: ParallelEnv,
    model: "str | Task | Game[Any]",
    *,
    project: Callable[[Any], Hashable],
    labels: Callable[[Any], Any],
    steps: int = 10_000,
    seed: int = 0,
) -> "ModelCheck":
    """Play `env` at random against its model, and print the first step on which they disagree.

    It compares start states, successors, labels, endings, and probabilities if the model has them.
    It is a test, not a proof. The play is unshielded, so run it only on a simulator.

    Args:
        env: The environment, without a shield.
        model: A `PythonGame`, or a task of one.
        project: As for `shield_env`.
        labels: As for `shield_env`. Of a dict, only the labels that it has are compared.
        steps: How many steps to play.
        seed: Fixes the actions, and the seeds that `env` is reset with.

    Returns:
        A result that is true if they agreed throughout.
    """
    from shieldwall.api.keywords import open_task
    from shieldwall.envs.drift import Comparison
    from shieldwall.game.python_game import PythonGame

    for name, value, least in (("steps", steps, 1), ("seed", seed, 0)):
        if not isinstance(value, int) or value < least:
            raise InputError(f"{name} is {value!r}; it must be an integer from {least} up.")
    game = open_task(model, {}).game
    if not isinstance(game, PythonGame):
        raise InputError("check_model needs a PythonGame, whose states a projection can give.")
    result = Comparison(env, game.graph, project, labels).run(steps, seed)
    print(result)
    return result
