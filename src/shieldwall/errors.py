"""What can go wrong, by whose move it is next. The command line maps these to exit statuses."""

import traceback
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from numbers import Integral


class ShieldwallError(Exception):
    """The base of every error that this package raises on purpose."""


class InputError(ShieldwallError, ValueError):
    """The input is at fault (exit status 2). The message gives the value, rule and way out."""


class FormulaError(InputError):
    """A formula is malformed or is not a safety formula."""


class UnknownNameError(InputError):
    """What `unknown` makes. A caller that knows better which names would work can ask again."""

    kind: str
    name: object
    valid: list[str]


class LimitError(InputError):
    """A graph or monitor would grow past a stated limit."""


class NoShieldError(ShieldwallError):
    """The question was fine and the answer is no (exit status 1): no such shield exists."""


class ShieldError(ShieldwallError, RuntimeError):
    """A running shield met what it cannot vouch for, such as a step its model did not foresee."""


class AmbiguityWarning(UserWarning):
    """A formula or a file could be meant in two ways. The message says which was taken."""


@contextmanager
def file_errors(doing: str = "use", path: object = None) -> Iterator[None]:
    """Reports a path that the system refuses as bad input. Without `path`, the error names it."""
    try:
        yield
    except OSError as error:
        if path is None and error.filename is None:
            raise
        name, cause = error.filename if path is None else path, error.strerror or str(error)
    except ValueError as error:
        # Python has no class of its own for these two.
        if isinstance(error, UnicodeEncodeError) and error.reason == "surrogates not allowed":
            name, cause = path or error.object, "it holds bytes that are not text"
        elif type(error) is ValueError and "embedded null" in str(error):
            name, cause = path or "a path", "a file's name cannot hold a NUL character"
        else:
            raise
    else:
        return
    text = str(name)
    shown = text if len(text) <= 250 else f"{text[:100]} ... {text[-40:]}"
    raise InputError(f"Cannot {doing} {shown!r}: {cause}.") from None


@contextmanager
def users_code(doing: str) -> Iterator[None]:
    """Reports a failure of the user's own code as bad input, with the line where it happened."""
    try:
        yield
    except ShieldwallError:
        raise
    except Exception as error:
        libraries = ("shieldwall", "jax", "numpy", "importlib", "contextlib", "functools")
        places = [
            f" ({frame.f_code.co_filename}, line {line})"
            for frame, line in traceback.walk_tb(error.__traceback__)
            if frame.f_globals.get("__name__", "").partition(".")[0] not in libraries
        ]
        first = str(error).partition("\n")[0]
        place = places[-1] if places else ""
        raise InputError(f"{doing} failed{place}: {type(error).__name__}: {first}") from error


def unknown(
    kind: str, name: object, valid: Iterable[object], elsewhere: Mapping[str, str] | None = None
) -> UnknownNameError:
    """The error for a name that does not exist, with the nearest of those that would work.

    `elsewhere` has names that would not work here, each with the rest of a sentence on why.
    """
    names, others = {str(each): each for each in valid}, elsewhere or {}
    message = f"Unknown {kind} {name!r}."
    close = get_close_matches(str(name), [*names, *others], n=1)
    if close and close[0] not in names:
        message += f" There is {close[0]!r}, but it {others[close[0]]}."
    elif names:
        nearest = names[get_close_matches(str(name), names, n=1, cutoff=0)[0]]
        message += (
            f" Did you mean {int(nearest) if isinstance(nearest, Integral) else str(nearest)!r}?"
        )
    else:
        message += " There are none here."
    if 1 < len(names) <= 12:
        message += f" The choices are: {', '.join(names)}."
    error = UnknownNameError(message)
    error.kind, error.name, error.valid = kind, name, list(names)
    return error


def require_whole(name: str, value: object, least: int, most: int = 2**31 - 1) -> None:
    if not isinstance(value, Integral) or not least <= int(value) <= most:
        raise InputError(
            f"{name} is {value!r}; it must be a whole number from {least} to {most:,}."
        )
