"""The named learners, each a learning rule with a choice of controllers."""

import math
from collections.abc import Sequence

import jax

from shieldwall.errors import InputError, LimitError
from shieldwall.learn.controllers import Centralised, Controllers, Decentralised
from shieldwall.learn.cpo import CPO
from shieldwall.learn.learner import LearningRule
from shieldwall.learn.outside import Outside
from shieldwall.learn.ppo import PPO
from shieldwall.learn.q_learning import IQL, PQN
from shieldwall.learn.settings import Settings
from shieldwall.play.episode import ShieldedGame

MAX_JOINT_ACTIONS = 100_000

# The rule, and whether it is constrained.
_RULES: dict[str, tuple[type[LearningRule], bool]] = {
    "ippo": (PPO, False),
    "iql": (IQL, False),
    "mappo": (PPO, False),
    "pqn-vdn": (PQN, False),
    "joint-ppo": (PPO, False),
    "ippo-lagrangian": (PPO, True),
    "iql-lagrangian": (IQL, True),
    "icpo": (CPO, True),
}


def learner_for(settings: Settings) -> LearningRule:
    rule, constrained = (Outside, False) if settings.code.learner else _RULES[settings.algo]
    return rule(settings, constrained)


def is_joint(algo: str | type) -> bool:
    return algo == "joint-ppo" or bool(getattr(algo, "joint", False))


def sees_state(algo: str | type) -> bool:
    return algo == "mappo" or bool(getattr(algo, "sees_state", False))


def controllers_for(algo: str | type, env: ShieldedGame) -> Controllers:
    """The controllers of `algo` in `env`. Raises `InputError` if the two do not go together."""
    name = algo if isinstance(algo, str) else algo.__name__
    if is_joint(algo):
        if any(env.scripted):
            raise InputError(
                f"{name} chooses for every agent, but some are scripted here. "
                "Use an independent learner, such as ippo."
            )
        require_joint_table(env.game.action_counts)
        return Centralised()
    if env.shield.layout.central:
        raise InputError(
            f"A joint shield needs one chooser for the whole team, and under {name} each agent "
            "chooses alone. Use --algo joint-ppo, or --shield contract."
        )
    if all(env.scripted):
        raise InputError("Every agent is scripted, so there is nobody to train.")
    replays = isinstance(algo, str) and _RULES[algo][0] is IQL
    if replays and len(env.shield.layout.profiles) > 1 and not _shows_memory(env):
        raise InputError(
            f"{algo} replays steps from all profiles, so it must see which one each was under. "
            "Let agents observe the shield's memory, or give a single profile."
        )
    learning = tuple(agent for agent, scripted in enumerate(env.scripted) if not scripted)
    return Decentralised(learning, central_critic=sees_state(algo))


def require_joint_table(action_counts: Sequence[int]) -> None:
    count = math.prod(map(int, action_counts))
    if count > MAX_JOINT_ACTIONS:
        shown = f"{count:,}" if count < 10**15 else f"about 10^{math.log10(count):.0f}"
        raise LimitError(
            f"This task has {shown} joint actions, and joint-ppo takes at most "
            f"{MAX_JOINT_ACTIONS:,}. Use mappo, or fewer agents."
        )


def _shows_memory(env: ShieldedGame) -> bool:
    features = jax.eval_shape(lambda: env.shield.features(env.reset(jax.random.key(0)).memory))
    return bool(features.size)
