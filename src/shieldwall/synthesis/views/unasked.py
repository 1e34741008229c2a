"""Automatic views as a last resort, for a task with none whose graph is too large.

Their "no" may mean only that they are too coarse, so it is no answer about the game.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from shieldwall.errors import InputError, LimitError, NoShieldError
from shieldwall.spec.profile import Profile
from shieldwall.spec.spec import Spec
from shieldwall.synthesis.certificate import Certificate
from shieldwall.synthesis.explicit.explain import Explanation, Query
from shieldwall.synthesis.views import backend
from shieldwall.synthesis.views.choice import compose
from shieldwall.synthesis.views.composition import Composition
from shieldwall.synthesis.views.explain import explain_views


@contextmanager
def last_resort(lead: str = "") -> Iterator[None]:
    try:
        yield
    except (InputError, NoShieldError) as error:
        raise LimitError(f"{lead}Automatic views did not help. {error}") from error


def _require(certificate: Certificate) -> Certificate:
    if certificate.counterexample is not None:
        raise InputError(f"{certificate.counterexample.cause} With --views, you get the details.")
    return certificate


def _team(spec: Spec) -> Composition:
    with last_resort():
        _require((team := compose(spec)).certificate)
    return team


def certify(spec: Spec) -> Certificate:
    with last_resort():
        return _require(backend.certify(spec))


def default_profile(spec: Spec) -> Profile:
    return _team(spec).profile


def explain(spec: Spec, query: Query) -> list[Explanation]:
    return explain_views(_team(spec), query)
