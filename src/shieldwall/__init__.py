"""Certified action masks for safe multi-agent reinforcement learning.

Only the names in `__all__` are public. They load on first use, so importing this is quick.
"""

from importlib import import_module
from typing import Any

# `__init__.pyi` says the same to type checkers.
_EXPORTS = {
    "envs.labelled": ("LabelledEnv",),
    "envs.single_agent": ("SingleAgentEnv",),
    "api.conformance": ("check_task",),
    "api.contracts": ("certify", "check_shield", "explain", "load_task", "search"),
    "api.environments": ("check_model", "jax_env", "parallel_env", "shield_env"),
    "api.learning": (
        "exact_graph",
        "learn_graph",
        "learn_opponent",
        "shield_black_box",
        "shield_bundle",
    ),
    "api.risk": ("risk",),
    "api.training": ("open_run", "train"),
    "api.views": ("probe_views",),
    "errors": (
        "FormulaError",
        "InputError",
        "LimitError",
        "NoShieldError",
        "ShieldError",
        "ShieldwallError",
    ),
    "logic.monitor": ("Monitor",),
    "spec.abstraction": (
        "AgentSafetyState",
        "SafetyAbstraction",
        "TemporalSafety",
        "unsafe_keys_from_abstraction",
    ),
    "game.game": ("Game",),
    "game.joint_graph": ("Edge", "JointGraph"),
    "graph.file": ("load_graph",),
    "spec.profile": ("Profile",),
    "game.python_game": ("PythonGame",),
    "spec.task": ("Task",),
    "spec.view": ("View",),
    "runtime.running": ("load_shield",),
    "synthesis.certificate": ("Certificate",),
    "synthesis.risk.cache": ("SHIELD_SEMANTICS_VERSION",),
}
_HOME = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_HOME)


def __getattr__(name: str) -> Any:
    if name not in _HOME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOME[name]}"), name)


def __dir__() -> list[str]:
    return __all__
