"""Proving a user's own mask function: on the graph if it can be listed, and else as a circuit."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from shieldwall.errors import InputError, LimitError, ShieldwallError, users_code
from shieldwall.game.circuit import reals, words
from shieldwall.game.circuit.gates import FALSE, TRUE
from shieldwall.game.circuit.operation import objects
from shieldwall.game.circuit.symbolic import Symbolic, call
from shieldwall.game.circuit.terms import Site, Term, UntranslatableError
from shieldwall.game.circuit.words import Word
from shieldwall.game.listed import ListedGame
from shieldwall.prove.rules import Features, UnreadableError
from shieldwall.runtime.rule import COMPARE, Rule
from shieldwall.spec.spec import Spec
from shieldwall.synthesis.certificate import Certificate
from shieldwall.synthesis.rules.backend import Attempt
from shieldwall.synthesis.rules.tabulated import MaskFunction, Tabulated
from shieldwall.tasks.registry import find_object, takes


def certify(spec: Spec) -> Certificate:
    game, given = spec.task.game, spec.request.masks
    function = given
    if isinstance(given, str) and ":" in given[1:]:
        function = find_object(given, lambda thing: takes(thing, 2))
    if not callable(function):
        raise InputError(
            f"The masks are {given!r:.80}. Give a function of (observation, agent), or name one as "
            "file.py:function."
        )
    masks = MaskFunction(function, game)
    try:
        limits = spec.request.limits
        return Tabulated(spec.task, spec.monitor, limits=limits, masks=masks).certificate()
    except LimitError as error:
        if isinstance(game, ListedGame):
            raise
        too_large = f"Not proved. The game cannot be listed: {error}"
    # On a real observation, a plain mistake in the function shows as what it is.
    with users_code("Observing a start state"):
        seen = np.asarray(game.observe(game.sample_start(jax.random.key(0)), jnp.int32(0)))
    for agent in range(len(game.agents)):
        masks.call(seen[agent].astype(np.float32), agent)
    attempt = Attempt(spec)
    try:
        return attempt.prove(_translated(function, attempt.features))[1]
    except _UntracedError as error:
        return attempt.refusal(
            f"{too_large} So the mask function has to be traced by JAX, and it cannot be. {error} "
            "Write it with jax.numpy, and with jnp.where, & and | in place of if, and and or."
        )
    except (LimitError, UnreadableError, UntranslatableError) as error:
        return attempt.refusal(f"Not proved. {error}")


class _UntracedError(ShieldwallError):
    pass


def _translated(function: Callable[..., Any], features: Features) -> Rule:
    """The function on one unknown observation, so that agents with equal rules share gates."""
    c, game, tests = features.circuit, features.game, dict[int, tuple[int, int, float]]()

    @cache
    def unknown(place: int) -> reals.Real:
        domain = features.domain(place)
        if domain.whole:
            word = words.fresh(c, *domain.spans[0].tolist())
            flag = (word.low, word.high) == (0, 1)
            for k, bit in enumerate(word.bits):
                if bit > TRUE:
                    tests[bit] = (place, COMPARE, 1.0) if flag else (place, k, 0.0)
            return reals.from_word(c, word)
        gaps = domain.gaps.tolist()

        def span(first: int, last: int) -> Word:
            if first == last:
                return words.constant(first)
            middle, above = (first + last) // 2, c.input()
            tests[above] = place, COMPARE, gaps[middle]
            return words.choose(c, above, span(middle + 1, last), span(first, middle))

        bits, index = words.spread(span(0, len(gaps)))
        return reals.from_table(c, bits, domain.spans[index].astype(np.float64))

    site, width = Site("observe", None), features.width
    terms = objects([Term(site, partial(unknown, place), ()) for place in range(width)], [width])
    observation = Symbolic(c, [width], np.float32, lambda: terms)
    outputs = np.full((len(game.agents), max(game.action_counts)), FALSE)
    for agent, count in enumerate(game.action_counts):

        def own(seen: Any, agent: int = agent) -> Any:
            return jnp.asarray(function(seen, agent))

        try:
            mask = call(c, own, observation, doing="Tracing it")
        except (LimitError, UnreadableError, UntranslatableError):
            raise
        except InputError as error:
            raise _UntracedError(f"{str(error).rstrip('.')}.") from None
        outputs[agent, :count] = mask[:count].literals()
    return features.rule(tests, outputs)
