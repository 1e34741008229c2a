"""The command line. Commands import what they need when they run, so that --help is quick."""

import atexit
import gc
import re
import sys
import warnings
from contextlib import suppress
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from pkgutil import iter_modules
from typing import Any

import typer
from typer.core import TyperCommand

from shieldwall.cli import commands
from shieldwall.errors import AmbiguityWarning, NoShieldError, ShieldwallError, file_errors

_JAX_CACHE = r"Error (reading|writing) persistent compilation cache entry for '([\w.-]*)"


class _Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """For a mistyped flag, offers only those that the chosen shield reads."""
        words = [part for word in args for part in word.split("=", 1)]
        try:
            return super().parse_args(ctx, args)
        except Exception as caught:  # Typer does not export its class
            error: Any = caught
            if getattr(error, "possibilities", None) and "shield" in [p.name for p in self.params]:
                from shieldwall.spec.request import DEFAULTS, flag
                from shieldwall.synthesis.backends import misplaced

                shield = dict(pairwise(words)).get("--shield", DEFAULTS["shield"])
                unread = {flag(name): kinds for name, kinds in misplaced(shield).items()}
                if (near := error.possibilities[0]) in unread:
                    error.message += f". There is {near}, but only for --shield {unread[near]}."
                    error.possibilities = []
                error.possibilities = [each for each in error.possibilities if each not in unread]
            raise


def application() -> typer.Typer:
    """Each module of `commands` holds the command of the same name."""
    app = typer.Typer(
        help="Certified action masks for safe multi-agent reinforcement learning.",
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback()(lambda: None)
    for module in iter_modules(commands.__path__):
        code = import_module(f"{commands.__name__}.{module.name}")
        app.command(cls=_Command)(getattr(code, module.name))
    return app


def main(arguments: list[str] | None = None) -> None:
    """Exits with 0 when done, 1 when the answer is no, and 2 for bad input."""
    if arguments is None:
        # Importing JAX and numba makes many lasting objects, which the collector would scan again
        # and again, and once more at exit. That is a fifth of a short command.
        gc.set_threshold(200_000)
        atexit.register(gc.freeze)
    try:
        with warnings.catch_warnings(), file_errors():
            _handle_warnings()
            application()(arguments, prog_name="shieldwall")
    except ShieldwallError as error:
        print(error, file=sys.stderr)
        sys.exit(1 if isinstance(error, NoShieldError) else 2)


def _handle_warnings() -> None:
    """Prints ours as plain sentences, and mends JAX's cache in place of reporting on it."""
    show = warnings.showwarning
    said = set()

    def handle(message: Warning | str, category: type[Warning], *place: Any, **more: Any) -> None:
        if issubclass(category, AmbiguityWarning):
            if str(message) not in said:
                said.add(str(message))
                print(f"Warning: {message}", file=sys.stderr)
        elif not (match := re.match(_JAX_CACHE, str(message))):
            show(message, category, *place, **more)
        elif match[1] == "reading":
            # JAX now compiles afresh, but would not write over the damaged entry.
            folder = Path(sys.modules["jax"].config.jax_compilation_cache_dir)
            with suppress(OSError):
                for entry in folder.glob(f"{match[2]}-*-cache"):
                    entry.unlink()

    warnings.filterwarnings("always", _JAX_CACHE)
    warnings.showwarning = handle
