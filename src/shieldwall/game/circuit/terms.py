"""Array elements whose gates are built only when somebody asks for them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from jax.extend import source_info_util

from shieldwall.errors import InputError


class UntranslatableError(InputError):
    """A needed value depends on JAX that has no exact circuit.

    Attributes:
        primitive: The name of JAX's operation.
        place: The user's file and line.
    """

    def __init__(self, primitive: str, place: str, reason: str) -> None:
        super().__init__(f"JAX's {primitive!r} at {place} cannot become a circuit: {reason}.")
        self.primitive, self.place = primitive, place


class RefusalError(Exception):
    """Raised with a reason by code that does not know which line it is translating."""


class Site(NamedTuple):
    primitive: str
    source: Any

    def error(self, reason: str) -> UntranslatableError:
        place = source_info_util.summarize(self.source) if self.source else ""
        return UntranslatableError(self.primitive, place or "an unknown line", reason)


class Term:
    """`rule(*values of the operands)`. A rule may return another term, which then stands for it."""

    __slots__ = ("operands", "rule", "site", "value")

    def __init__(self, site: Site, rule: Callable[..., Any], operands: Sequence["Term"]) -> None:
        self.site, self.rule, self.operands = site, rule, operands
        self.value: Any = None

    def force(self) -> Any:
        # Unrolled loops are far deeper than Python's stack.
        pending = [self]
        while pending:
            term = pending[-1]
            if term.value is not None:
                pending.pop()
            elif missing := [operand for operand in term.operands if operand.value is None]:
                pending += reversed(missing)
            else:
                try:
                    result = term.rule(*[operand.value for operand in term.operands])
                except RefusalError as refusal:
                    raise term.site.error(str(refusal)) from None
                if isinstance(result, Term):
                    term.rule, term.operands = same, (result,)
                else:
                    term.value, term.rule, term.operands = result, same, ()
        return self.value


def same(value: Any) -> Any:
    return value


_NOWHERE = Site("constant", None)


def known(value: Any) -> Term:
    term = Term(_NOWHERE, same, ())
    term.value = value
    return term


def refused(site: Site, reason: str) -> Term:
    def refuse() -> None:
        raise RefusalError(reason)

    return Term(site, refuse, ())
