"""Noticing that a game's rules were edited since it was last used.

Graphs and compiled code are kept for each game object. An edited game therefore goes on as a new
object, about which nothing is known yet.
"""

import copy
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import jax

from shieldwall.errors import InputError
from shieldwall.game.dtypes import RULES, is_ours
from shieldwall.game.game import Game
from shieldwall.game.identity import (
    afresh,
    digest,
    listing_identity,
    policy_identity,
    traced_identity,
)
from shieldwall.game.listed import ListedGame
from shieldwall.xla import forget_copies

Policies = Mapping[str, Callable[[Any, int], Any]]

_stamps: WeakKeyDictionary[Game[Any], dict[Any, str]] = WeakKeyDictionary()
# What is kept for these may stem from either set of rules, even once the edit is undone.
_edited: WeakSet[Game[Any]] = WeakSet()


def current(game: Game[Any], opponents: Policies | None = None) -> Game[Any]:
    """`game`, frozen; or a copy of it, if what is kept for it no longer follows from its rules."""
    game.check_declarations()
    listed = isinstance(game, ListedGame)
    if opponents or not listed:
        forget_copies()
    if game not in _stamps and not listed:
        game.forget_derived()
    game.freeze()
    twin = copy.copy(game)
    twin.forget_derived()
    twin.freeze()
    if isinstance(game, ListedGame) and isinstance(twin, ListedGame):
        before, now = _listed_stamps(game, twin)
    else:
        before, now = {}, _stamp(twin if game in _stamps and not is_ours(type(game)) else game)
    for name, policy in (opponents or {}).items():
        if not is_ours(getattr(policy, "func", policy)):
            now[name, id(policy)] = _traced(policy_identity, twin if listed else game, policy)
    known = _stamps.setdefault(game, {})
    same = [(before | known).get(key, stamp) == stamp for key, stamp in now.items()]
    if all(same) and game not in _edited:
        known |= now
        return game
    _edited.add(game)
    _stamps[twin] = now
    return twin


def _stamp(game: Game[Any]) -> dict[Any, str]:
    if not is_ours(type(game)):
        return {"rules": _traced(traced_identity, game), "mode": str(jax.enable_x64.value)}
    # Our own rules read nothing but these, and tracing them would take longer than solving them.
    constants = vars(sys.modules[type(game).__module__]).items()
    return {
        **dict(attribute_digests(game)),
        "constants": digest({name: value for name, value in constants if name.isupper()}),
        "methods": digest([id(getattr(type(game), name)) for name in sorted(RULES)]),
    }


def attribute_digests(owner: Any, path: str = "") -> Iterator[tuple[str, str]]:
    """The attributes of one of our own games, and those of its parts."""
    for name, value in vars(owner).items():
        if is_ours(type(value)) and hasattr(value, "__dict__"):
            yield from attribute_digests(value, f"{path}.{name}")
        elif name != "_x64":
            yield f"{path}.{name}", digest(value)


def _traced(identity: Callable[..., str], *given: Any) -> str:
    fresh = afresh(identity, *given)
    if identity(*given) != fresh:
        jax.clear_caches()  # an inner jit or a loop body still runs the old rules
    return fresh


def _listed_stamps(game: ListedGame, twin: ListedGame) -> tuple[dict[Any, str], dict[Any, str]]:
    """Of what the game has listed so far, and of the same when it is listed again."""
    for name in sorted(RULES - {"observe", "global_state", "success"}):
        if not is_ours(getattr(type(game), name)):
            raise InputError(
                f"{type(game).__name__} overrides {name}, which its listed graph would not follow. "
                "Pass the rule to PythonGame as an argument."
            )

    def stamp(one: ListedGame) -> dict[Any, str]:
        if game.listed_within is None:
            return {}
        one.listing(game.listed_within)
        seen = {"seen": digest(one.observations)} if "observations" in vars(game) else {}
        return {"rules": listing_identity(one), **seen}

    return stamp(game), stamp(twin)
