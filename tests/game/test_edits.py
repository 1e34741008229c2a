"""An edited game never gets the answer that belonged to it before."""

import copy
import os
import sys
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import shieldwall as sw
from shieldwall import xla
from shieldwall.experiments.identity import task_identity
from shieldwall.game.identity import game_identity
from shieldwall.graph import shared as graph_cache
from shieldwall.graph.shared import graph_of
from shieldwall.tasks.registry import load_task

CELLS, SAFE = 5, {"formula": "G !hole", "shield": "joint"}
HOLE = 0


class Path(sw.Game):
    """Action 1 earns 1 and goes on by a cell, so the best safe return is one less than the hole."""

    agents, action_counts, max_steps = ("walker",), (2,), CELLS

    def __init__(self, hole):
        self.hole = hole

    def bounds(self):
        return 0, CELLS

    def starts(self):
        return np.zeros(1, int), np.ones(1)

    def step(self, cell, actions, chance):
        return jnp.minimum(cell + actions[0], CELLS), actions * 1.0

    def label(self, cell):
        return {"hole": cell == self.hole(self)}

    def observe(self, cell, time):
        return jnp.zeros((1, 1))


def python_path(hole):
    game = sw.PythonGame(
        agents={"walker": 2},
        starts=[0],
        step=lambda cell, actions: [(1.0, min(cell + actions[0], CELLS), actions[0])],
        labels=lambda cell: {"hole": bool(cell == hole(game))},
        label_names=["hole"],
        max_steps=CELLS,
    )
    return game


def places():
    """Ways to keep a number: each is a function that reads it and one that writes it."""
    array, items, other, cell = np.zeros(1, int), [0], SimpleNamespace(), 0

    def write_cell(game, value):
        nonlocal cell
        cell = value

    return {
        "array": (lambda _: array[0], lambda _, value: array.fill(value)),
        "list": (lambda _: items[0], lambda _, value: items.insert(0, value)),
        "private": (lambda game: game._at, lambda game, value: setattr(game, "_at", value)),
        "object": (lambda _: other.at, lambda _, value: setattr(other, "at", value)),
        "closure": (lambda _: cell, write_cell),
        "global": (lambda _: HOLE, lambda _, value: globals().update(HOLE=value)),
    }


@pytest.mark.parametrize("make", [Path, python_path])
@pytest.mark.parametrize("way", places())
def test_every_edit_takes_effect(make, way, tmp_path):
    rng = np.random.default_rng(list(way.encode()))
    old, new = sorted(rng.choice(np.arange(2, CELLS), 2, replace=False).tolist(), reverse=True)
    read, write = places()[way]
    game = make(read)
    for hole in (old, new):
        write(game, hole)
        found = sw.certify(game, **SAFE)
        assert found.best_return == hole - 1
        if hole == old:
            found.save(tmp_path / "shield")
        assert sw.check_shield(tmp_path / "shield", task=game).valid == (hole == old)
        risk = sw.risk(game, formula="G !hole", horizon=new, maximal=True)
        assert risk.upper == pytest.approx(float(hole == new), abs=1e-9)
        env = sw.parallel_env(game, **SAFE)
        env.reset(seed=0)
        assert sum(env.step({"walker": 1})[1]["walker"] for _ in range(CELLS)) == hole - 1


@pytest.mark.parametrize("inner", [lambda rule: rule, jax.jit], ids=["plain", "jit"])
def test_an_edit_of_a_table_that_jax_has_copied_takes_effect(inner, monkeypatch):
    table = np.array([4, 0])
    read = inner(lambda: jnp.asarray(table)[0])
    monkeypatch.setattr(jax, "clear_caches", getattr(read, "clear_cache", lambda: None))
    held = jax.make_jaxpr(lambda: jnp.asarray(table))()
    game = Path(lambda _: read())
    for hole, each in (4, game), (3, game), (2, Path(lambda _: read())):
        table[0] = hole
        assert sw.certify(each, **SAFE).best_return == hole - 1
    assert held


def test_a_version_of_jax_that_keeps_no_copies_needs_no_help(monkeypatch):
    monkeypatch.setattr(xla, "_copy_cache", lambda: None)
    assert not xla.forget_copies() and sw.certify(Path(lambda _: 2), **SAFE).best_return == 1


def test_the_identity_follows_the_rules_and_nothing_else():
    at = [2]
    inner = jax.jit(lambda: jnp.int32(at[0]))
    game, listed = Path(lambda _: inner()), lambda: python_path(lambda _: at[0])

    def identities():
        rival = {"rival": lambda cell, agent: jnp.array([1, at[0]])}
        task = sw.Task(Path(lambda _: 2), opponents=rival)
        return game_identity(game), game_identity(listed()), task_identity(task)

    before = identities()
    assert identities() == before
    at[0] = 3
    assert set(identities()).isdisjoint(before)


def test_a_kept_trace_of_an_inner_jit_is_dropped(monkeypatch):
    at = [3]
    inner = jax.jit(lambda: jnp.int32(at[0]))
    # Clearing all of JAX's caches would slow the tests that follow.
    monkeypatch.setattr(jax, "clear_caches", inner.clear_cache)
    assert sw.certify(Path(lambda _: inner()), **SAFE).best_return == 2
    at[0] = 2
    assert sw.certify(Path(lambda _: inner()), **SAFE).best_return == 1


def test_an_unedited_game_keeps_its_graph():
    for game in (Path(lambda _: 2), python_path(lambda _: 2)):
        graph = graph_of(sw.load_task(game).game)
        assert graph_of(sw.load_task(game).game) is graph


def test_a_python_games_time_limit_is_the_one_it_has_at_first_use():
    game = python_path(lambda _: -1)
    game.max_steps = 9
    assert sw.certify(game, **SAFE).best_return == 9
    with pytest.raises(sw.InputError, match="Make a new game"):
        game.max_steps = 2


def test_an_edit_of_a_built_in_task_stays_with_its_copy():
    task = sw.load_task("railway", length=4)
    assert sw.load_task("railway", length=4) is task
    graph, twin = graph_of(task.game), copy.deepcopy(task)
    for edited in (twin, task):
        edited.game.targets[:] = edited.game.entries
        assert graph_of(sw.load_task(edited).game).state_count < graph.state_count
    assert sw.load_task("railway", length=4).game.targets.tolist() == [4, 1]
    sw.load_task("railway", length=4).formulas.clear()
    assert sw.load_task("railway", length=4).formulas


def test_a_damaged_graph_cache_is_rebuilt(tmp_path, monkeypatch):
    monkeypatch.setenv("SHIELDWALL_CACHE", str(tmp_path))

    def opened():
        task = load_task("chicken")
        graph_cache.use_graph_cache(task.game, task.name, task.stored_parameters())
        return task.game

    states = graph_of(opened()).state_count
    (entry,) = tmp_path.glob("graphs/*.npz")
    entry.write_bytes(entry.read_bytes()[:-200])
    assert graph_cache._loaded.get(game := opened()) is None
    assert graph_of(game).state_count == graph_cache._loaded.get(opened()).state_count == states


FILE = """
import shieldwall as sw
{top}
def step(cell, actions):
    {inside}
    return [(1.0, cell, PAY)]
task = sw.PythonGame(agents={{"a": 1}}, starts=[0], step=step, labels=lambda _: {{}}, max_steps=1)
"""


@pytest.mark.parametrize("neighbour", ["wages.py", "wages/__init__.py", "wages/daily.py"])
@pytest.mark.parametrize("late", [False, True])
def test_a_file_gets_its_own_neighbours_as_they_are_now(neighbour, late, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    line = f"from {'wages.daily' if 'daily' in neighbour else 'wages'} import PAY"

    def load(folder, pay):
        file = tmp_path / folder / neighbour
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"PAY = {pay}")
        os.utime(file, (0, 0))
        text = FILE.format(top="" if late else line, inside=line if late else "")
        (tmp_path / folder / "game.py").write_text(text)
        return sw.load_task(f"{tmp_path / folder / 'game.py'}:task")

    def pay(task):
        return task.game.graph.reward.item()

    first, second = load("one", 1), load("two", 2)
    assert [pay(first), pay(second), pay(load("one", 3))] == [1, 2, 3]
    own = type(sys)("wages")
    monkeypatch.setitem(sys.modules, "wages", own)
    assert pay(load("two", 4)) == 4
    assert sys.modules["wages"] is own
