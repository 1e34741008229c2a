"""The learners' names, their settings and the defaults. This module does not import JAX."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from os import PathLike
from types import MappingProxyType
from typing import Any, NamedTuple

from shieldwall.errors import InputError, unknown


def _setting(default: Any, least: float = 0, most: float = math.inf) -> Any:
    return field(default=default, metadata={"range": (least, most)})


@dataclass(frozen=True, eq=False)
class Code:
    """The user's subclass of `Learner`, and their network with its name, if they gave any.

    Each is equal only to itself, so that nothing compiled before an edit is used after it.
    """

    learner: Any = None
    network: Any = None
    network_name: str | None = None


NO_CODE = Code()
PLAIN_NETWORK = "mlp"


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Every setting of every learner; docs/learners.md says what each does.

    Floats are arguments of the compiled program. The others shape it, so a change compiles anew.
    """

    algo: str
    code: Code = NO_CODE
    # Those that only the user's learner knows.
    own_numbers: dict[str, float] = field(default_factory=dict)
    own_others: tuple[tuple[str, Any], ...] = ()

    envs: int = _setting(16, 1, 2**16)
    rollout: int = _setting(32, 1, 2**16)
    epochs: int = _setting(4, 1, 1000)
    minibatches: int = _setting(4, 1, 2**16)
    hidden: tuple[int, ...] = _setting((64, 64), 1, 4096)
    share_parameters: bool = False
    anonymous: bool = False
    recurrent: bool = False
    learning_rate: float = _setting(2e-3, 0, 1)
    final_rate_share: float = _setting(0.0, 0, 1)
    max_gradient_norm: float = _setting(0.5, 1e-9)
    discount: float = _setting(0.95, 0, 1)
    selector_dwell: int = _setting(10, 1, 2**20)
    selector_discount: float = _setting(0.98, 0, 1)
    selector_exploration: float = _setting(0.5)

    trace_decay: float = _setting(0.95, 0, 1)
    clip: float = _setting(0.3)
    entropy: float = _setting(0.08)

    epsilon_start: float = _setting(1.0, 0, 1)
    epsilon_end: float = _setting(0.05, 0, 1)
    epsilon_share: float = _setting(0.3, 0, 1)
    replay_size: int = _setting(20_000, 1, 10**7)
    target_rate: float = _setting(0.2, 0, 1)

    cost_limit: float = _setting(0.02, 0, 1)
    multiplier_rate: float = _setting(0.05)

    max_kl: float = _setting(0.02, 1e-9)
    cg_iterations: int = _setting(10, 1, 1000)
    cg_damping: float = _setting(0.1, 1e-9)
    backtracks: int = _setting(15, 1, 1000)

    @property
    def batch(self) -> int:
        """The steps between two updates."""
        return self.envs * self.rollout

    def as_dict(self) -> dict[str, Any]:
        """The settings that this learner reads, fit for JSON and for `resolve_settings`."""
        known = _ANY if self.code.learner else _RECIPES[self.algo].reads
        values = {name: getattr(self, name) for name in known}
        for name in ("anonymous", "recurrent"):
            if values.get(name) is False:
                del values[name]  # so that runs from before it existed keep their identity
        return {**values, "hidden": list(self.hidden), **self.own_numbers, **dict(self.own_others)}


@dataclass(frozen=True)
class _Recipe:
    family: str
    reads: tuple[str, ...]
    defaults: Mapping[str, Any] = field(default_factory=dict)


_COMMON = (
    *("envs", "rollout", "epochs", "minibatches", "hidden", "share_parameters", "anonymous"),
    *("learning_rate", "final_rate_share", "max_gradient_norm", "discount"),
    *("selector_dwell", "selector_discount", "selector_exploration"),
)
_DESCENT = ("epochs", "minibatches", "learning_rate", "final_rate_share", "max_gradient_norm")
_ANY = tuple(name for name in _COMMON if name not in _DESCENT)  # the user's learners have these
_PPO = (*_COMMON, "recurrent", "trace_decay", "clip", "entropy")
_EPSILON = (*_COMMON, "recurrent", "epsilon_start", "epsilon_end", "epsilon_share")
_IQL = (*_EPSILON, "replay_size", "target_rate")
_LAGRANGE = ("cost_limit", "multiplier_rate")
_TRUST_REGION = ("max_kl", "cg_iterations", "cg_damping", "backtracks")

_IQL_DEFAULTS = {"rollout": 8, "minibatches": 1, "learning_rate": 3e-3, "max_gradient_norm": 10.0}
_PQN_DEFAULTS = {"share_parameters": True, "trace_decay": 0.6, "max_gradient_norm": 10.0}
_PPO_DEFAULTS = {"learning_rate": 4e-3, "trace_decay": 0.9}
_CPO_READS = (*_COMMON, "trace_decay", "cost_limit", *_TRUST_REGION)

_RECIPES = {
    "ippo": _Recipe("ppo", _PPO, _PPO_DEFAULTS),
    "iql": _Recipe("q", _IQL, _IQL_DEFAULTS),
    "mappo": _Recipe("ppo", _PPO, _PPO_DEFAULTS),
    "pqn-vdn": _Recipe("q", (*_EPSILON, "trace_decay"), _PQN_DEFAULTS),
    "joint-ppo": _Recipe("ppo", _PPO, _PPO_DEFAULTS),
    "ippo-lagrangian": _Recipe("ppo", (*_PPO, *_LAGRANGE), _PPO_DEFAULTS),
    "iql-lagrangian": _Recipe("q", (*_IQL, *_LAGRANGE), {**_IQL_DEFAULTS, "multiplier_rate": 2e-3}),
    "icpo": _Recipe("ppo", _CPO_READS, {"discount": 0.99}),
}
ALGORITHMS = tuple(_RECIPES)
_READ = {name for recipe in _RECIPES.values() for name in recipe.reads}
_FIELDS = {entry.name: entry for entry in fields(Settings) if entry.name in _READ}
_MAX_BATCH = 2**22

# Runs that began under the first edition of the defaults go on under it.
EDITION = 2
_FIRST = {"discount": 0.99, "selector_exploration": 0.25}
_FIRST_PPO = _FIRST | {"learning_rate": 2e-3, "trace_decay": 0.95, "clip": 0.2, "entropy": 0.03}
_FIRST_EDITION = {
    **dict.fromkeys(["ippo", "mappo", "joint-ppo", "ippo-lagrangian"], _FIRST_PPO),
    **{algo: _FIRST | {"learning_rate": 1e-3} for algo in ("iql", "iql-lagrangian")},
    **dict.fromkeys(["pqn-vdn", "icpo"], _FIRST),
}


def resolve_settings(
    algo: str,
    given: Mapping[str, Any] | None = None,
    training: Mapping[str, Any] | None = None,
    code: Code = NO_CODE,
    edition: int = EDITION,
) -> Settings:
    """The learner's defaults, overridden by a task's `training` and then by `given`.

    `training` holds settings for every learner that has them, and tables of settings under "ppo"
    (policy gradients), "q" (Q-learning) or a learner's name. The most specific wins.
    """
    if code.learner is None and algo not in _RECIPES:
        raise unknown("learner", algo, ALGORITHMS)
    recipe = _own_recipe(algo, code.learner.defaults) if code.learner else _RECIPES[algo]
    first = _FIRST_EDITION.get(algo, {}) if edition == 1 else {}
    values = {**recipe.defaults, **first, **_suggested(algo, recipe, training or {})}
    for name, value in (given or {}).items():
        if name in _FIELDS and name not in recipe.reads:
            users = ", ".join(other for other in ALGORITHMS if name in _RECIPES[other].reads)
            raise InputError(f"The setting {name!r} does not apply to {algo}, only to {users}.")
        if name not in recipe.reads:
            raise unknown("setting", name, recipe.reads)
        values[name] = value
    if values.get("anonymous") is True and not values.get("share_parameters"):
        if "anonymous" in (given or {}):
            raise InputError("Anonymous agents have one network. Set share_parameters=true too.")
        del values["anonymous"]
    own = {
        name: _like(name, values.pop(name), default)
        for name, default in recipe.defaults.items()
        if code.learner and name not in _ANY
    }
    settings = Settings(
        algo=algo,
        code=code,
        own_numbers={name: value for name, value in own.items() if isinstance(value, float)},
        own_others=tuple(pair for pair in own.items() if not isinstance(pair[1], float)),
        **{name: _checked(name, values[name]) for name in values},
    )

    batch = f"envs x rollout is {settings.batch:,}"
    if settings.batch > _MAX_BATCH:
        raise InputError(f"{batch}; it must be at most {_MAX_BATCH:,}. Lower one of them.")
    if code.learner:
        return settings
    if settings.recurrent and settings.envs % settings.minibatches:
        raise InputError(
            f"A recurrent learner keeps each environment's steps together, so minibatches "
            f"({settings.minibatches}) must divide envs ({settings.envs})."
        )
    if settings.batch % settings.minibatches:
        raise InputError(f"{batch}, which minibatches ({settings.minibatches}) must divide.")
    if "replay_size" in recipe.reads and settings.replay_size < settings.batch:
        raise InputError(f"{batch}; replay_size ({settings.replay_size:,}) must be at least that.")
    return settings


def whole(value: Any) -> Any:
    """A number such as 1e5 as the integer that it is; anything else as it was."""
    return (
        int(value) if isinstance(value, float) and value.is_integer() and value < 2**53 else value
    )


def _own_recipe(algo: str, defaults: Any) -> _Recipe:
    if not (isinstance(defaults, Mapping) and all(isinstance(name, str) for name in defaults)):
        raise InputError(f"{algo}.defaults is {defaults!r}; it must map names to values.")
    return _Recipe(algo, tuple(dict.fromkeys([*_ANY, *defaults])), defaults)


def _like(name: str, value: Any, default: Any) -> Any:
    """A setting of the user's learner has the type of its default."""
    kinds = {bool: "true or false", Integral: "a whole number", Real: "a number", str: "text"}
    kind = next((kind for kind in kinds if isinstance(default, kind)), None)
    if kind is None:
        raise InputError(
            f"The default of {name} is {default!r}; it must be a number, text or a bool."
        )
    value = whole(value) if kind is Integral else value
    typed = isinstance(value, kind) and isinstance(value, bool) == (kind is bool)
    if not typed or (kind is Real and not abs(value) <= 1e30):
        raise InputError(f"The setting {name} is {value!r}; it must be {kinds[kind]}.")
    return int(value) if kind is Integral else float(value) if kind is Real else value


def _suggested(algo: str, recipe: _Recipe, training: Mapping[str, Any]) -> dict[str, Any]:
    groups = dict.fromkeys(("ppo", "q", *ALGORITHMS, algo))
    merged = {name: value for name, value in training.items() if name not in groups}
    for group in (recipe.family, algo):
        table = training.get(group, {})
        if not isinstance(table, Mapping):
            raise InputError(f"The task's training[{group!r}] is {table!r}; it must be a mapping.")
        merged.update(table)
    for name in merged:
        if name not in _FIELDS:
            raise unknown("setting", name, [*_FIELDS, *groups])
    return {name: value for name, value in merged.items() if name in recipe.reads}


def _checked(name: str, value: Any) -> Any:
    kind: type = type(_FIELDS[name].default)
    if kind is bool:
        if not isinstance(value, bool):
            raise InputError(f"The setting {name} is {value!r}; it must be true or false.")
        return value
    least, most = _FIELDS[name].metadata["range"]

    def fits(number: Any) -> bool:
        typed = isinstance(number, Real if kind is float else Integral)
        return typed and not isinstance(number, bool) and least <= number <= min(most, 1e30)

    if kind is tuple:
        if isinstance(value, list | tuple) and 1 <= len(value) <= 8 and all(map(fits, value)):
            return tuple(map(int, value))
    elif fits(whole(value) if kind is int else value):
        return kind(value)
    what = {
        float: "a number",
        int: "a whole number",
        tuple: "a list such as [64, 64], of 1 to 8 widths",
    }[kind]
    span = f"of at least {least:g}" if most == math.inf else f"from {least:,} to {most:,}"
    raise InputError(f"The setting {name} is {value!r}; it must be {what} {span}.")


class Training(NamedTuple):
    """What to train, and for how long. None leaves the choice to the task or the command."""

    algo: str | type = "ippo"
    steps: float | None = None
    seeds: int | None = None
    first_seed: int = 0
    settings: Mapping[str, Any] = MappingProxyType({})
    init: str | PathLike[str] | None = None
    batch: bool | None = None
    tensorboard: bool = False
    network: Any = None
