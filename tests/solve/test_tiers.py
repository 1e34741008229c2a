"""Kernels give the same bits as plain Python and compiled, and move on when Python is too slow."""

import copy
import importlib.util
import itertools
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from depot import depot
from small_games import SmallGame

import shieldwall as sw
from shieldwall import kernels, timing
from shieldwall.graph import interning
from shieldwall.solve import boxes, fixpoint, induction, product, reach, returns
from shieldwall.synthesis.explicit.solution import Synthesis

COUNTING = """
from shieldwall.kernels import checkpoint, kernel

@kernel(tiered=True)
def count(tally, rounds):
    for _ in range(rounds):
        checkpoint()
        tally[0] += 1
    return tally[0]
"""


def bits(value):
    if isinstance(value, tuple):
        return type(value), [bits(part) for part in value]
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    return type(value), value


def test_both_tiers_give_the_same_bits(monkeypatch):
    compared = set()

    def both(kernel, *arguments):
        copies = copy.deepcopy(arguments)
        result = kernel.compiled(*arguments)
        assert bits((kernel.interpreted(*copies), copies)) == bits((result, arguments)), kernel
        compared.add(kernel)
        return result

    monkeypatch.setattr(kernels.Kernel, "__call__", both)
    for seed in range(150):
        game = SmallGame(seed)
        graph, own = game.graph(), [game.monitor() for _ in game.agents]
        for kind, best in ("local", False), ("contract", False), ("contract", True):
            solved = Synthesis(graph, kind, own, game.monitor(), keep_best=best)
            solved.counterexample()
            if solved.best_return is not None:
                rows, _, row, _, _ = solved.reachable
                goal = game.rng.random(len(rows.row_start) - 1) < 0.3
                first = graph.edge_start[solved.product.base_row[row]]
                steps = reach.distances(rows, np.ones(len(row), bool), goal)
                reach.best_chances(rows, first, graph.probability, steps, 9)
    sw.certify(depot(2), views=False)
    modules = interning, boxes, fixpoint, induction, product, reach, returns
    found = (each for module in modules for each in vars(module).values())
    assert compared == {each for each in found if isinstance(each, kernels.Kernel) and each.tiered}


@pytest.fixture
def counting(tmp_path, monkeypatch):
    """Loads the kernel anew, as another process would."""
    monkeypatch.setattr("numba.config.CACHE_DIR", "")
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    monkeypatch.setattr(kernels.Kernel, "_spent_by_the_rest", 0.0)
    (source := tmp_path / "counting.py").write_text(COUNTING)

    def load():
        spec = importlib.util.spec_from_file_location("counting", source)
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        monkeypatch.setitem(sys.modules, "counting", module)
        return module.count

    return load


def test_a_slow_kernel_begins_again_compiled_and_is_then_kept(counting, monkeypatch):
    monkeypatch.setattr(kernels, "PATIENCE", 0.05)
    count, tally = counting(), np.array([7])
    assert count(tally, 3) == 10 and not count.compiled.signatures
    assert count(tally, 10**9) == 10**9 + 10 and count.compiled.signatures
    again = counting()
    assert again(tally, 1) == 10**9 + 11 and again.compiled.stats.cache_hits


@pytest.mark.parametrize("share", [0, 0.1])
def test_after_one_compilation_the_other_kernels_share_their_patience(counting, monkeypatch, share):
    monkeypatch.setattr(kernels, "_LEAST_SHARE", share)
    monkeypatch.setattr(kernels, "PATIENCE_OF_THE_REST", 1e-9)
    monkeypatch.setattr(kernels, "thread_time", itertools.count(0, 1e-6).__next__)
    kernels._numba()
    first, second, tally = counting(), counting(), np.array([0])
    assert first(tally, 0) == 0 and not first.compiled.signatures
    assert second(tally, 1) == 1 and bool(second.compiled.signatures) == (not share)


def test_compiling_is_left_out_of_the_reported_time(counting):
    compiled = counting().compiled
    before = timing._compile_seconds
    assert compiled(np.array([0]), 1) == 1 and timing._compile_seconds > before


def test_a_type_may_spell_out_the_machines_byte_order(counting):
    tally = np.zeros(1, np.dtype(int).newbyteorder(sys.byteorder))
    assert counting().interpreted(tally, 2) == tally[0] == 2


def test_a_large_call_is_compiled_at_once(counting):
    count = counting()
    assert count(np.zeros(kernels.MOST_INTERPRETED + 1, np.int8), 1) == 1
    assert count.compiled.signatures


def test_a_small_game_needs_neither_numba_nor_a_learner(tmp_path):
    bridge = Path(__file__).parents[2] / "examples" / "bridge.py"
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "shieldwall", "certify", f"{bridge}:task"],
        env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)},
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "jax" in imported and not {"numba", "optax", "scipy"} & imported
