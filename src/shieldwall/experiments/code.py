"""A user's own learner and network: finding them by name, and telling when they were edited."""

import warnings
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp

from shieldwall.errors import InputError
from shieldwall.experiments.folder import OwnCode, RunFolder, Setup
from shieldwall.experiments.identity import tracer
from shieldwall.game.identity import afresh, digest
from shieldwall.learn.algorithms import controllers_for, learner_for
from shieldwall.learn.controllers import Percept
from shieldwall.learn.interface import Learner
from shieldwall.learn.outside import Outside
from shieldwall.learn.own_network import OwnNetwork
from shieldwall.learn.rollout import Steps, blank_step
from shieldwall.learn.settings import ALGORITHMS, NO_CODE, PLAIN_NETWORK, Code, resolve_settings
from shieldwall.play.episode import ShieldedGame
from shieldwall.tasks.registry import find_object

Shape = tuple[int, int]


def load_code(algo: Any, network: Any) -> Code:
    """Each is an object, or a name that the user gave. A name with a colon is imported."""
    learner = None
    if algo is not None and (not isinstance(algo, str) or ":" in algo or algo.endswith(".py")):
        learner = _found(algo, "learner", _is_learner)
        if not _is_learner(learner):
            raise InputError(
                f"The learner {algo!r} is not a subclass of shieldwall.Learner. Give such a class, "
                "not an instance of it, or the name of a built-in learner."
            )
        if learner.__name__ in ALGORITHMS:
            raise InputError(f"{learner.__name__!r} is a built-in learner. Rename your class.")
    if network is None or (isinstance(network, str) and network == PLAIN_NETWORK):
        return NO_CODE if learner is None else Code(learner)
    found = _found(network, "network", callable)
    if isinstance(network, str):
        return Code(learner, found, network.rpartition(":")[2])
    named = found.func if isinstance(found, partial | eqx.Partial) else found
    return Code(learner, found, getattr(named, "__name__", type(named).__name__))


def _is_learner(thing: Any) -> bool:
    return isinstance(thing, type) and issubclass(thing, Learner)


def _found(given: Any, what: str, suits: Callable[[Any], bool]) -> Any:
    if not isinstance(given, str):
        return given
    if given.endswith(".py") or not given.rpartition(":")[0]:
        raise InputError(
            f"The {what} is {given!r}. Name it as 'file.py:name' or 'package.module:name'."
        )
    return find_object(given, suits)


def code_for(setup: Setup, given: Code) -> Code:
    """As much of the `given` code as a stored run needs."""
    own_learner = setup.algo not in ALGORITHMS
    for flag, what, name, found in (
        ("algo", "learner", own_learner and setup.algo, given.learner),
        ("network", "network", setup.network, given.network),
    ):
        if name and found is None:
            raise InputError(
                f"This run has the {what} {name!r}, and a run folder never causes code to be "
                f"imported. Give it yourself with --{flag} (in Python, {flag}=)."
            )
    if not (own_learner or setup.network):
        return NO_CODE
    network = given.network if setup.network else None
    return Code(given.learner if own_learner else None, network, setup.network)


def own_code(setup: Setup, code: Code, env: ShieldedGame) -> OwnCode | None:
    if code is NO_CODE:
        return None
    controllers = controllers_for(code.learner or setup.algo, env)
    percept = jax.eval_shape(lambda: controllers.look(env, env.reset(jax.random.key(0))))
    seen, masks, state = jax.tree.map(jnp.shape, percept[:3])
    identity = _identity(setup.model_dump_json(), code, seen, masks, state)
    return OwnCode(
        identity=identity, traced_by=tracer(), observations=seen, masks=masks, state=state
    )


def require_code(folder: RunFolder, code: Code, way_out: str) -> None:
    """Refuses a run of another learner or network, and warns if it cannot tell."""
    if (stored := folder.record.code) is None:
        return
    setup = folder.record.setup.model_dump_json()
    if stored.identity == _identity(setup, code, stored.observations, stored.masks, stored.state):
        return
    if stored.traced_by == tracer():
        raise InputError(
            f"{str(folder.path)!r} holds a run of other code: its learner or network did not "
            f"compute what this one does. {way_out}"
        )
    warnings.warn(
        f"The runs in {str(folder.path.parent)!r} are taken to be of this learner and network "
        f"without proof: theirs were traced by {stored.traced_by}, and this is {tracer()}.",
        stacklevel=1,
    )


@lru_cache(maxsize=8)  # each call of the library loads its code anew
def _identity(setup: str, code: Code, seen: Shape, masks: Shape, state: Shape | None) -> str:
    """A digest of what the code computes. Comments and names of variables make no difference."""
    shaped: Any = jax.ShapeDtypeStruct
    stored = Setup.model_validate_json(setup)
    settings = resolve_settings(stored.algo, stored.settings, code=code)
    inputs = shaped(seen, jnp.float32), shaped(masks, bool), state and shaped(state, jnp.float32)
    with jax.enable_x64(False):
        rule, example = learner_for(settings), jax.eval_shape(blank_step, Percept(*inputs))

    def everything(key: Any, steps: Steps, after: Percept, progress: Any) -> Any:
        state = rule.start(key, example)
        if isinstance(rule, Outside):
            policy = partial(rule.policy, state.networks, state.multiplier, after)
            learned = rule.learn(state, steps, after, key, progress)
            return state, policy(progress), policy(None), learned
        own = [each for each in state.networks.values() if isinstance(each, OwnNetwork)]
        return own, [each(jnp.full((1, each.features), progress)) for each in own]

    batch = settings.rollout, settings.envs
    steps = jax.tree.map(lambda x: shaped((*batch, *x.shape), x.dtype), example)
    given = jax.random.key(0), steps, steps.percept, jnp.float32(0)
    return afresh(lambda: digest(jax.make_jaxpr(everything)(*given)))
