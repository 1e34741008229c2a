"""Refusing a run that cannot fit in memory, before any of it is allocated."""

import itertools
import math
import os
from contextlib import suppress
from pathlib import Path

import jax

from shieldwall.errors import LimitError
from shieldwall.learn.controllers import Centralised, Controllers
from shieldwall.learn.settings import Settings
from shieldwall.play.episode import ShieldedGame

MAX_WEIGHTS = 200_000_000
_GIB = 2**30
_MARGIN, _MAX_RUNS = 3, 4096


def require_room(env: ShieldedGame, controllers: Controllers, settings: Settings) -> int:
    """How many such runs may train at once.

    The estimate errs on the low side, so that one run which fits is not refused. Several get a
    margin.
    """
    if isinstance(controllers, Centralised):
        count, actions, look = 1, math.prod(env.game.action_counts), env.global_state
    else:
        count, actions, look = len(controllers.agents), max(env.game.action_counts), env.observe
    features = jax.eval_shape(lambda: look(env.reset(jax.random.key(0)))).shape[-1]
    widths = features, *settings.hidden, actions
    weights = sum(a * b for a, b in itertools.pairwise(widths))
    weights *= 1 if settings.share_parameters else count
    smaller = "Lower the setting hidden, set share_parameters, or give the agents fewer actions."
    if weights > MAX_WEIGHTS:
        raise LimitError(
            f"The team's policy would have {weights:,} weights, in layers of {list(widths)} "
            f"units, and the limit is {MAX_WEIGHTS:,}. {smaller}"
        )
    percept = count * (4 * (features + settings.hidden[0] * settings.recurrent) + actions)
    replayed = 0 if settings.code.learner else settings.as_dict().get("replay_size", 0)
    # Values and their gradients, for a minibatch; and the outputs for the whole batch.
    layers = count * (16 * sum(widths[1:]) // settings.minibatches + 4 * max(widths[1:]))
    needs = {
        # Two networks, each with its gradient and Adam's two moments, before and after an update.
        smaller: 64 * weights,
        "Lower the settings envs, rollout or hidden.": settings.batch * (2 * percept + layers),
        "Lower the setting replay_size.": 4 * replayed * percept,
    }
    total, room = sum(needs.values()), _memory()
    if total > room:
        raise LimitError(
            f"Training would need about {total / _GIB:,.1f} GiB for layers of {list(widths)} units "
            f"and batches of {settings.batch:,} steps, and there are {room / _GIB:,.1f} GiB. "
            + max(needs, key=needs.__getitem__)
        )
    return int(max(min(room / total / _MARGIN, _MAX_RUNS), 1))


def _memory() -> float:
    """The bytes that the device has, or that this process may use."""
    limits = [(jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", math.inf)]
    if jax.default_backend() == "cpu":
        with suppress(AttributeError, ImportError, ValueError):  # Windows has neither
            import resource

            limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
            limits.append(resource.getrlimit(resource.RLIMIT_AS)[0])
        with suppress(OSError, ValueError):  # a container's limit, or "max"
            limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return float(min(limit for limit in limits if limit > 0))
