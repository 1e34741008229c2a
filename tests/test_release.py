"""Programs written for release 0.1.0 keep working, and what it stored still opens.

Additions pass. A failure here is a broken promise: mend the code, and never the samples.
"""

import json
import shutil
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest
import release_surface as surface
from release_samples import (
    CHECKPOINT_STEPS,
    DOOR,
    FINISHED,
    FOLDER,
    INTERRUPTED,
    SHIELDS,
    own_task,
)
from small_runs import modified

import shieldwall as sw

RELEASE = json.loads((FOLDER / "interface.json").read_text())

pytestmark = pytest.mark.filterwarnings("ignore:The runs in .* without proof")


@pytest.fixture(autouse=True)
def in_a_copy_of_the_samples(tmp_path):
    with chdir(shutil.copytree(FOLDER, tmp_path / "samples")):
        yield


def breaks(old, new):
    """The ways in which a call that fitted the parameters `old` may not fit `new`."""
    now, kinds = {name: rest for name, *rest in new}, [kind for _, kind, *_ in new]
    found = []
    for place, (name, kind, *default) in enumerate(old):
        if kind.startswith("VAR"):
            found += [f"{name} is gone"] * (kind not in kinds)
            continue
        if kind.startswith("POSITIONAL"):
            if place >= len(new) or not kinds[place].startswith("POSITIONAL"):
                found.append(f"{name} is no longer positional")
                continue
            name = new[place][0] if kind == "POSITIONAL_ONLY" else name
            found += [f"{name} has moved"] * (new[place][0] != name)
        if "KEYWORD" in kind and not now.get(name, [""])[0].endswith(("KEYWORD", "KEYWORD_ONLY")):
            found.append(f"{name} is no longer a keyword")
        elif default and now[name][1:] != default:
            found.append(f"{name} has another default")
    required = [name for name, kind, *default in new if not default and "VAR" not in kind]
    known = {name for name, *_ in old} | {
        now[0] for was, now in zip(old, new, strict=False) if was[1] == "POSITIONAL_ONLY"
    }
    return found + [f"{name} is required" for name in required if name not in known]


def lost_members(old, thing):
    new = surface.members(thing)
    lost = {name: ["is gone"] for name in old if name not in new and not hasattr(thing, name)}
    for name in old.keys() - lost.keys():
        if old[name] is not None:
            lost[name] = breaks(old[name], surface.arguments(getattr(thing, name)))
    return {name: faults for name, faults in lost.items() if faults}


@pytest.mark.parametrize(
    ("changed", "fits"),
    [
        (lambda a, b=1, *, c=2, more=None, **rest: 0, True),
        (lambda a, b=1, c=2, **rest: 0, True),
        (lambda b, a=1, *, c=2, **rest: 0, False),
        (lambda a, *, b=1, c=2, **rest: 0, False),
        (lambda a, b=1, *, c=3, **rest: 0, False),
        (lambda a, b=1, *, c=2, more, **rest: 0, False),
        (lambda a, b=1, **rest: 0, False),
        (lambda a, b=1, *, c=2: 0, False),
    ],
)
def test_signatures_may_only_grow(changed, fits):
    old = surface.arguments(lambda a, b=1, *, c=2, **rest: 0)
    assert (not breaks(old, surface.arguments(changed))) == fits


def test_names_and_errors():
    assert {name for name in RELEASE["names"] if "." not in name} <= set(sw.__all__)
    assert all(surface.named(name) is not None for name in RELEASE["names"])
    for name, bases in RELEASE["errors"].items():
        assert set(bases) <= {base.__name__ for base in surface.named(name).__mro__}


@pytest.mark.parametrize("name", RELEASE["arguments"])
def test_arguments(name):
    thing = surface.named(name)
    function = thing.__init__ if isinstance(thing, type) else thing
    assert breaks(RELEASE["arguments"][name], surface.arguments(function)) == []
    assert lost_members(RELEASE["classes"].get(name, {}), thing) == {}
    if name in RELEASE["keywords"]:
        assert surface.takes(name, RELEASE["keywords"][name])


def test_what_functions_return():
    things = surface.returned()
    lost = {name: lost_members(old, things[name]) for name, old in RELEASE["returned"].items()}
    assert {name: faults for name, faults in lost.items() if faults} == {}


def test_flags_and_defaults():
    for command, flags in surface.flags().items():
        old = RELEASE["flags"].get(command, flags)
        assert {flag: flags.get(flag) for flag in old} == old
        assert all(flag in old for flag, about in flags.items() if about[0] == "required")
    assert RELEASE["flags"].keys() <= surface.flags().keys()


@pytest.mark.parametrize("line", RELEASE["json"])
@pytest.mark.usefixtures("command")
def test_json_keys(line):
    assert set(RELEASE["json"][line]) - set(surface.json_keys(line)) == set()


@pytest.mark.parametrize("name", SHIELDS)
def test_a_stored_shield_checks_and_loads(name):
    path, arguments = f"shields/{name}.npz", SHIELDS[name]
    verdict = sw.check_shield(path, task=own_task(arguments))
    assert verdict.valid, verdict.reason
    assert sw.load_shield(path).agents


def test_a_stored_graph_is_the_games():
    graph, game = sw.load_graph("graph.npz"), sw.load_task(DOOR).game
    assert (graph.state_count, graph.names) == (9, tuple(map(repr, game.graph.names)))
    for part in ("successor", "probability", "reward", "labels"):
        np.testing.assert_array_equal(getattr(graph, part), getattr(game.graph, part))


@pytest.mark.parametrize("name", FINISHED)
def test_a_finished_run_opens_and_is_reused(name):
    folder = Path("runs", name)
    before, stored = modified(folder), json.loads((folder / "seed-0/result.json").read_text())
    opened = sw.open_run(folder, task=own_task(FINISHED[name]))
    (again,) = sw.train(**FINISHED[name], out=folder)
    assert opened.result.team_return == again.result.team_return == stored["team_return"]
    assert modified(folder) == before


def test_a_finished_run_means_the_same():
    stored = json.loads(Path("runs/own/seed-0/exact.json").read_text())["trained"]
    values = sw.open_run("runs/own", task=DOOR).exact().trained
    assert {key: getattr(values, key) for key in stored} == pytest.approx(stored, abs=1e-4)


@pytest.mark.parametrize("name", INTERRUPTED)
def test_an_interrupted_run_goes_on_from_its_checkpoint(name):
    path = f"runs/{name}/seed-0/checkpoint.npz"
    with np.load(path) as stored:
        arrays = dict(stored)
    # A run that began again would reach the same result, but not with this on its clock.
    np.savez(path, **arrays | {".seconds": np.float64(1e6)})
    (run,) = sw.train(**INTERRUPTED[name], out=f"runs/{name}")
    assert run.result.steps > CHECKPOINT_STEPS and run.result.seconds > 1e6
    np.testing.assert_array_equal(run.metrics["episodes"][:-2], arrays[".sums"][:-2, 1])
    assert run.result.violations == 0 or name == "budget"
    assert sw.open_run(f"runs/{name}", task=own_task(INTERRUPTED[name])).result == run.result


def test_a_sweep_finds_its_cells_again(command):
    cells = {path.relative_to("sweep").as_posix() for path in Path("sweep").glob("*/*/")}
    flags = "sweep", "sweep.toml", "--out", "sweep", "--task", DOOR, "--dry-run", "--json"
    listed = json.loads(command(*flags)[1])["cells"]
    assert len(cells) == 4
    assert {cell["cell"]: cell["finished"] for cell in listed} == dict.fromkeys(cells, 1)
