"""A run folder belongs to the rules that it was trained on."""

import json
import shutil
import sys
import types
import warnings
from contextlib import chdir
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from release_samples import CONVOY, DOOR, FINISHED, FOLDER

import shieldwall as sw
from shieldwall.experiments.sweep_file import read_sweep
from shieldwall.experiments.sweeps import jobs_of, perform
from shieldwall.tasks.chicken.game import Chicken

SAMPLES = Path(__file__).parents[1] / "samples"
SIZE = 3
neighbour = types.SimpleNamespace()


class Begun(Exception):
    """A run was accepted and recorded. Training it would show nothing more."""


@pytest.fixture(autouse=True)
def stop_before_training(monkeypatch):
    def stop(*_):
        raise Begun

    monkeypatch.setattr("shieldwall.experiments.batches.train", stop)


@pytest.fixture
def samples(tmp_path):
    with chdir(shutil.copytree(FOLDER, tmp_path / "samples")):
        yield


def begin(task, out, **options):
    with pytest.raises(Begun):
        sw.train(task, **{"shield": "none", "steps": 64, "out": out, **options})


def refuse(task, out, **options):
    with pytest.raises(sw.InputError, match="other rules"):
        sw.train(task, **{"shield": "none", "steps": 64, "out": out, **options})
    with pytest.raises(sw.InputError, match="other rules"):
        sw.open_run(out, task=task)


def upgrade(folder):
    """Makes the runs below look as if other software had traced their rules."""
    for path in Path(folder).rglob("run.json"):
        record = json.loads(path.read_text())
        record["setup"]["rules"] = record["rules"]["identity"] = "0" * 64
        record["rules"]["traced_by"] = "an earlier release"
        path.write_text(json.dumps(record))


class State(NamedTuple):
    seen: np.ndarray
    hidden: np.ndarray


def random_tables(rng):
    shapes = {"seen": (SIZE, SIZE, 2), "hidden": (SIZE, 2), "reward": (SIZE, 2), "odds": (2,)}
    shapes |= {"bad": (SIZE,), "shown": (SIZE,), "opponent": (SIZE, 2), "start": (1,)}
    return {name: rng.integers(SIZE, size=shape) for name, shape in shapes.items()}


def jax_game(tables):
    """Its rules sit in a closure, in an attribute and in another module."""
    neighbour.hidden = tables["hidden"]

    class Walk(sw.Game):
        agents, action_counts, max_steps = ("me", "you"), (2, 2), 8

        def __init__(self):
            self.reward = tables["reward"]

        def bounds(self):
            return State(np.int32(0), np.int32(0)), State(*np.int32([SIZE - 1] * 2))

        def starts(self):
            return State(np.arange(SIZE), tables["start"].repeat(SIZE)), np.ones(SIZE)

        def chances(self):
            return np.arange(2)

        def chance_weights(self, state, actions):
            return jnp.asarray(tables["odds"] + np.array([1, 7]))

        def step(self, state, actions, chance):
            seen = jnp.asarray(tables["seen"])[state.seen, state.hidden, actions[0] * chance]
            hidden = jnp.asarray(neighbour.hidden)[state.hidden, actions[1]]
            return State(seen, hidden), jnp.asarray(self.reward, jnp.float32)[state.seen]

        def label(self, state):
            return {"bad": jnp.asarray(tables["bad"])[state.seen] == state.hidden}

        def observe(self, state, time):
            return jnp.full((2, 1), jnp.asarray(tables["shown"], jnp.float32)[state.seen])

    return Walk()


def python_game(tables):
    def step(state, actions):
        hidden = int(tables["hidden"][state[1], actions[1]])
        return [
            (int(weight), (int(seen), hidden, luck), tables["reward"][state[0]].tolist())
            for luck, weight in enumerate(tables["odds"] + [1, 7])
            for seen in [tables["seen"][state[0], state[1], actions[0] * luck]]
        ]

    return sw.PythonGame(
        agents={"me": 2, "you": 2},
        starts=[(seen, int(tables["start"][0]), 0) for seen in range(SIZE)],
        step=step,
        labels=lambda state: {"bad": bool(tables["bad"][state[0]] == state[1])},
        observe=lambda state: [[tables["shown"][state[0]]]] * 2,
        max_steps=8,
    )


def task_of(build, tables):
    def rival(state, agent):
        return jnp.asarray(tables["opponent"] + 1)[jax.tree.leaves(state)[0] % SIZE]

    return sw.Task(build(tables), formulas={"safe": "G !bad"}, opponents={"rival": rival})


@pytest.mark.parametrize(
    ("build", "seed", "upgraded"),
    [(jax_game, 0, False), (python_game, 1, False), (python_game, 2, False), (jax_game, 3, True)],
)
def test_no_edit_of_a_random_game_gets_the_old_run(build, seed, upgraded, tmp_path):
    rng = np.random.default_rng(seed)
    tables = random_tables(rng)
    begin(task_of(build, tables), tmp_path)
    if upgraded:
        upgrade(tmp_path)
    for name, table in tables.items():
        edited = (table + rng.integers(1, SIZE, table.shape)) % SIZE
        refuse(task_of(build, tables | {name: edited}), tmp_path)
    same = task_of(build, {name: table.copy() for name, table in tables.items()})
    refuse(replace(same, formulas={"safe": "G(bad -> X !bad)"}), tmp_path)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        begin(same, tmp_path)
    assert any("without proof" in str(each.message) for each in caught) == upgraded


@pytest.mark.slow
def test_an_edited_copy_of_a_built_in_task_is_another_task(tmp_path):
    chicken = sw.load_task("chicken")
    copies = [
        replace(chicken, game=Chicken(skid=0.3)),
        replace(chicken, opponents={**chicken.opponents, "dove": lambda *_: jnp.array([0, 1])}),
    ]
    begin("chicken", tmp_path / "original")
    begin(replace(chicken, game=Chicken(skid=0.02)), tmp_path / "original")
    begin(copies[0], tmp_path / "copy")
    for copy in copies:
        refuse(copy, tmp_path / "original")
    for other in ("chicken", copies[1]):
        refuse(other, tmp_path / "copy")
    with pytest.raises(sw.InputError, match=r"other rules.*--task"):
        sw.open_run(tmp_path / "copy")


@pytest.mark.slow
def test_edited_views_are_other_rules(samples):
    task, options = sw.load_task(CONVOY), {"shield": "contract", "views": True}

    def nearer(formula, profile):
        (view,) = task.views(formula, profile)
        return [replace(view, project=lambda state: jnp.maximum(view.project(state), 1))]

    begin(task, "out", **options)
    begin(sw.load_task(CONVOY), "out", **options)
    refuse(replace(task, views=nearer), "out", **options)


def test_a_folder_of_the_first_format_is_never_accepted_in_silence(samples):
    with pytest.warns(UserWarning, match="without proof"):
        sw.open_run("runs/own", task=DOOR)
    other = sw.load_task(DOOR, slip=0.5)
    if (
        jax.__version__
        == json.loads(Path("runs/own/seed-0/run.json").read_text())["versions"]["jax"]
    ):
        with pytest.raises(sw.InputError, match="other rules"):
            sw.open_run("runs/own", task=other)
    else:
        with pytest.warns(UserWarning, match="no record of the rules"):
            sw.open_run("runs/own", task=other)


@pytest.mark.filterwarnings("ignore:The runs in .* without proof")
def test_new_seeds_join_those_of_the_first_format(samples):
    with pytest.raises(Begun):
        sw.train(**FINISHED["own"], seeds=2, out="runs/own")
    old, new = (json.loads(Path(f"runs/own/seed-{i}/run.json").read_text()) for i in (0, 1))
    assert (old["version"], new["version"], old["setup"]) == (1, 2, new["setup"])


@pytest.mark.parametrize(("name", "task"), [("door", DOOR), ("convoy", CONVOY)])
def test_samples_of_the_second_format_outlive_an_upgrade(samples, name, task):
    folder = shutil.copytree(SAMPLES / "run-v2" / name, "copy")
    upgrade(folder)
    with pytest.warns(UserWarning, match="only 16 episodes of play"):
        assert sw.open_run(folder, task=task).result.steps == 128


def test_a_run_of_other_rules_is_no_opponent(samples):
    door = sw.load_task(DOOR)
    edited = replace(door, game=sw.load_task(DOOR, slip=0.5).game)
    options = {"agent": "ann", "opponent": str(SAMPLES / "run-v2" / "door")}
    with pytest.raises(sw.InputError, match="other rules"):
        sw.risk(edited, **options)
    with warnings.catch_warnings(action="ignore"):
        assert sw.risk(DOOR, slip=0.5, **options).opponent == "trained"


def test_a_sweep_follows_the_modules_that_its_task_imports(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("jax.clear_caches", lambda: None)
    monkeypatch.setattr("shieldwall.experiments.sweeps.use_one_thread", lambda: None)
    odds = types.ModuleType("sweep_odds")
    monkeypatch.setitem(sys.modules, odds.__name__, odds)
    Path("game.py").write_text(
        "import sweep_odds\nfrom shieldwall import Task\n"
        "from shieldwall.tasks.chicken.game import Chicken\n"
        "task = Task(Chicken(skid=sweep_odds.SKID), formulas={'safe': 'G !crash'})\n"
    )
    Path("sweep.toml").write_text('tasks = "game.py:task"\nshields = "none"\nsteps = 1e2\n')

    def job(skid):
        odds.SKID = skid
        cells = read_sweep("sweep.toml", max_runs=1)
        return jobs_of(cells, tmp_path, tmp_path / "out", ["game.py:task"])[0]

    first, second = job(0.1), job(0.2)
    assert first.plan.setup.steps == 100
    assert first.path != second.path
    assert "found other rules" in str(perform([first]))
    assert not first.path.exists()
    assert "Begun" in str(perform([second]))
    assert job(0.2).path == second.path


def test_a_run_of_agents_with_integer_ids_is_known_again(tmp_path):
    game = sw.PythonGame(
        agents={0: 2, 1: 2},
        starts=[0],
        step=lambda state, actions: [(1, actions[0], 0)],
        labels=lambda state: {"bad": state == 1},
    )
    for _ in range(2):
        begin(game, tmp_path, shield="contract", formula="G !bad", profile={0: "G !bad"})
