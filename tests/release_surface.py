"""The public interface as data. It is read from the package through public names alone.

Run as a script, with a release on the path and its checkout as the argument, it prints that
release's interface. samples/release/interface.json is that of 0.1.0.
"""

import inspect
import io
import json
import re
import shutil
import sys
import tempfile
from contextlib import chdir, redirect_stdout, suppress
from importlib import import_module
from pathlib import Path

import ferry
from release_samples import CONVOY, DOOR, FOLDER, SMALL

import shieldwall as sw

PATHS = (
    "shieldwall.tasks.chicken.ChickenSafety",
    "shieldwall.tasks.icy_crossing.IcyCrossingSafety",
    "shieldwall.tasks.stag_hunt.StagHuntSafety",
)
# Values that change nothing.
KEYWORDS = {
    **dict.fromkeys(("formula", "profile", "observe_memory", "views", "agent", "opponent")),
    **dict.fromkeys(("bound", "horizon", "load")),
    **dict.fromkeys(("max_states", "max_edges", "max_monitor_states"), 1000),
    **{"shield": "contract", "boxes": "largest", "mode": "mask", "parameters": {}, "skid": 0.1},
}
_SETTINGS = " ".join(f"--setting {key}={value}" for key, value in SMALL.items())
COMMAND_LINES = (
    "tasks",
    "tasks chicken",
    f"graph {DOOR}",
    "monitor G(a)",
    "monitor G(a) --format dot",
    f"certify {DOOR} --optimality",
    f"certify {DOOR} --shield local --profile ann_only --formula G(!ann_in)",
    f"certify {CONVOY} --views",
    "certify chicken --shield probabilistic --agent player_0 --opponent dove --bound 0.5",
    f"check shields/python-game.npz --task {DOOR}",
    f"search {DOOR} --top 1 --budget 1",
    f"explain {DOOR}",
    "risk chicken",
    f"conform {DOOR}",
    f"train chicken --shield none --steps 128 {_SETTINGS} --exact --out runs/chicken",
    f"compare icy-crossing --set slide=0 --seeds 1 --steps 128 {_SETTINGS} --out compared",
    "evaluate runs/chicken",
    f"sweep sweep.toml --out sweep --task {DOOR}",
    f"sweep sweep.toml --out sweep --task {DOOR} --dry-run",
    "report runs/chicken",
    "replay runs/chicken --steps 1",
)


def named(name):
    module, _, last = name.rpartition(".")
    return getattr(import_module(module or "shieldwall"), last)


def returned():
    """An object of each kind that public functions return. Call it in the samples' folder."""
    run, graph = sw.open_run("runs/chicken"), sw.exact_graph("chicken")
    bundle = sw.shield_bundle(graph, named(PATHS[0])(), "player_0", opponent="dove")
    certificate, found = sw.certify(ferry.task()), sw.search(DOOR, top=1, budget=1)
    explanation, exact = sw.explain(DOOR)[0], run.exact()
    hooks = {"project": ferry.project, "labels": ferry.real_labels}
    plain = sw.parallel_env("chicken", shield="none")
    return {
        "certify()": certificate,
        "check_shield()": sw.check_shield("shields/python-game.npz", task=DOOR),
        "search()": found,
        "search().profiles[0]": found.profiles[0],
        "explain()[0]": explanation,
        "explain()[0].counterexample": explanation.counterexample,
        "explain()[0].counterexample.trace[0]": explanation.counterexample.trace[0],
        "risk()": sw.risk("chicken"),
        "open_run()": run,
        "open_run().result": run.result,
        "open_run().exact()": exact,
        "open_run().exact().trained": exact.trained,
        "parallel_env()": plain,
        "jax_env()": sw.jax_env("chicken", shield="none"),
        "shield_env()": sw.shield_env(ferry.RealFerry(), certificate, **hooks),
        "check_model()": sw.check_model(ferry.RealFerry(), ferry.game(), steps=5, **hooks),
        "load_shield()": sw.load_shield("shields/python-game.npz"),
        "exact_graph()": graph,
        "learn_opponent()": sw.learn_opponent(graph, _one_step(plain), agents="player_1"),
        "shield_bundle()": bundle,
        "shield_black_box()": sw.shield_black_box(plain, bundle, bound=0.5),
    }


def _one_step(env):
    seen, _ = env.reset(seed=0)
    return [(seen, dict.fromkeys(env.agents, 0))]


def arguments(function):
    """[name, kind, default] for each parameter. The default is left out where there is none."""
    return [
        [name, each.kind.name, *[_shown(each.default)] * (each.default is not each.empty)]
        for name, each in inspect.signature(function).parameters.items()
        if not name.startswith("_") and name != "self"
    ]


def _shown(default):
    plain = isinstance(default, int | float | str | tuple | None)
    return repr(default) if plain else "..."


def members(thing):
    """The attributes that this package gives a class or an object; for a method, its arguments."""
    kind = thing if inspect.isclass(thing) else type(thing)
    ours = [base for base in kind.__mro__ if base.__module__.startswith("shieldwall")]
    names = {name for base in ours for name in (*vars(base), *inspect.get_annotations(base))}
    found = {}
    for name in sorted(names | set(getattr(thing, "__dict__", ()))):
        if not name.startswith("_"):
            value = getattr(kind, name, None)
            found[name] = arguments(value) if inspect.isroutine(value) and callable(value) else None
    return found


def takes(function, keywords):
    """Whether a function gets past `keywords`, to stop at a parameter that no task has."""
    given = {name: KEYWORDS[name] for name in keywords} | {"no_such_thing": 1}
    first = "shields/budget-mask-scripted.npz" if function == "check_shield" else "chicken"
    try:
        named(function)(first, **given)
    except sw.InputError as error:
        return "Unknown parameter 'no_such_thing'" in str(error)
    return False


def flags():
    """For each command, each spelling of a flag with [default, repeatable, takes no value]."""
    import typer.main

    from shieldwall.cli import application

    found = {}
    for name, command in typer.main.get_command(application()).commands.items():
        found[name], place = {}, 0
        for each in command.params:
            spellings = [*each.opts, *each.secondary_opts]
            if each.param_type_name == "argument":
                spellings, place = [f"argument {place}"], place + 1
            default = "required" if each.required else repr(each.default)
            about = [default, each.multiple, bool(getattr(each, "is_flag", False))]
            found[name] |= dict.fromkeys(spellings, about)
    return found


def json_keys(line):
    """The path of every key that a command prints. Call it in a copy of the samples' folder."""
    from shieldwall.cli import main

    def paths(value, above):
        if isinstance(value, list):
            return {path for entry in value for path in paths(entry, f"{above}[]")}
        pairs = value.items() if isinstance(value, dict) else ()
        return {above}.union(*(paths(entry, f"{above}.{key}") for key, entry in pairs))

    with redirect_stdout(io.StringIO()) as printed, suppress(SystemExit):
        main([*line.split(), "--json"])
    return sorted(paths(json.loads(printed.getvalue()), "") - {""})


def _interface(checkout):
    pages = [
        checkout / "README.md",
        *checkout.glob("docs/**/*.md"),
        *checkout.glob("examples/*.py"),
    ]
    manual = "".join(page.read_text() for page in pages)
    manual += "".join(named(name).__doc__ or "" for name in sw.__all__)

    def documented(thing):
        own = type(thing).__doc__ or ""
        return {
            name: member
            for name, member in members(thing).items()
            if re.search(rf"[.`]{name}\b", manual) or re.search(rf"\b{name}[:,`]", own)
        }

    things = {name: named(name) for name in (*sw.__all__, *PATHS)}
    errors = {name: kind for name, kind in things.items() if name.endswith("Error")}
    called = {
        name: arguments(thing.__init__ if inspect.isclass(thing) else thing)
        for name, thing in things.items()
        if callable(thing) and name not in errors
    }
    open_ended = [name for name in called if name.islower() and "VAR_KEYWORD" in called[name][-1]]
    return {
        "names": list(things),
        "errors": {name: [base.__name__ for base in kind.__mro__] for name, kind in errors.items()},
        "arguments": called,
        "keywords": {name: [k for k in KEYWORDS if takes(name, [k])] for name in open_ended},
        "classes": {name: members(kind) for name, kind in things.items() if inspect.isclass(kind)},
        "returned": {name: documented(thing) for name, thing in returned().items()},
        "flags": flags(),
        "json": {line: json_keys(line) for line in COMMAND_LINES},
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(FOLDER, Path(scratch, "samples"))
        with chdir(copy), redirect_stdout(sys.stderr):
            interface = _interface(Path(sys.argv[1]))
    rows = {
        part: [f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items()]
        for part, entries in interface.items()
        if part != "names"
    }
    parts = [f' "{part}": {{\n' + ",\n".join(lines) + "\n }" for part, lines in rows.items()]
    print(",\n".join([f'{{"names": {json.dumps(interface["names"])}', *parts]) + "\n}")
