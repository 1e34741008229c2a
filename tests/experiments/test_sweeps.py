import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest
from small_runs import PARAMETERS, SETTINGS, STEPS, TASK, modified, outcome

import shieldwall as sw
from shieldwall.experiments.sweep_file import read_sweep
from shieldwall.experiments.sweeps import jobs_of, run_sweep
from shieldwall.experiments.workers import WorkerLostError, in_processes

SEEDS = 6


def sweep_file(folder, task=TASK, more=""):
    settings = "".join(f"{key} = {value}\n" for key, value in SETTINGS.items())
    (folder / "sweep.toml").write_text(
        f'tasks = {{ task = "{task}", set = {{ slide = 0.0 }} }}\nshields = "none"\n'
        f"steps = {STEPS}\nseeds = {SEEDS}\n[settings]\n{settings}{more}"
    )
    return folder / "sweep.toml"


def finished(out):
    return {path.parent.name: outcome(path.parent) for path in out.rglob("result.json")}


def wait_for(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    out = tmp_path_factory.mktemp("undisturbed")
    sw.train(
        TASK, shield="none", steps=STEPS, seeds=SEEDS, settings=SETTINGS, out=out, **PARAMETERS
    )
    return finished(out)


@pytest.mark.slow
def test_a_killed_sweep_finishes_with_the_same_results(undisturbed, command, tmp_path):
    # The second grid fails in the worker, and is not in the way of the first.
    failing = '[[grid]]\n[[grid]]\nshields = "joint"\nseeds = 2\n'
    out = tmp_path / "out"
    flags = ["sweep", sweep_file(tmp_path, more=failing), "--out", out, "--workers", "1"]
    with subprocess.Popen([sys.executable, "-m", "shieldwall", *flags]) as process:
        try:
            wait_for(lambda: any(out.rglob("seed-1/metrics.csv")) or process.poll() is not None)
            children = psutil.Process(process.pid).children()
        finally:
            process.kill()

    def orphaned(child):
        with suppress(psutil.NoSuchProcess):
            return child.status() != psutil.STATUS_ZOMBIE

    wait_for(lambda: not any(map(orphaned, children)))
    done = len(finished(out))
    assert children and 0 < done < SEEDS
    (first,) = out.rglob("seed-0")
    before = modified(first)

    status, printed, _ = command(*flags, "--json")
    answer = json.loads(printed)
    assert (status, answer["skipped"], answer["ran"]) == (1, done, SEEDS - done)
    (failure,) = answer["failures"]
    assert failure["seeds"] == [0, 1] and "joint-ppo" in failure["error"]
    assert finished(out) == undisturbed
    assert modified(first) == before

    status, printed, _ = command("sweep", sweep_file(tmp_path), "--out", out, "--json")
    assert (status, json.loads(printed)["skipped"]) == (0, SEEDS)


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGKILL")
@pytest.mark.slow
def test_a_sweep_outlives_a_dask_worker_and_shares_no_disk(undisturbed, tmp_path):
    distributed = pytest.importorskip("distributed")
    home, out = tmp_path / "home", tmp_path / "out"
    home.mkdir()
    (home / "own.py").write_text("from shieldwall.tasks.icy_crossing import task\n")
    cells = read_sweep(sweep_file(home, "own.py:task"), max_runs=SEEDS)
    jobs = jobs_of(cells, home, out, ["own.py:task"])
    (home / "own.py").unlink()  # the workers must get it from the job
    with (
        distributed.LocalCluster(
            n_workers=1,
            threads_per_worker=1,
            host="127.0.0.1",
            processes=True,
            dashboard_address=None,
            local_directory=tmp_path / "dask",
        ) as cluster,
        ThreadPoolExecutor(1) as pool,
    ):
        (nanny,) = cluster.workers.values()
        victim = nanny.pid
        sweep = pool.submit(run_sweep, jobs, out, scheduler=cluster.scheduler_address)
        wait_for(lambda: any(out.rglob("result.json")) or sweep.done())
        os.kill(victim, signal.SIGKILL)
        assert len(finished(out)) < SEEDS
        tally = sweep.result(timeout=300)
        assert nanny.pid != victim
    assert (tally.ran, tally.failures) == (SEEDS, [])
    assert finished(out) == undisturbed


def test_a_process_that_dies_costs_only_its_own_job():
    jobs = ["1 + 1", "__import__('os')._exit(3)", "2 + 2"]
    answers = dict(in_processes(eval, [jobs], 1))
    assert (answers["1 + 1"], answers["2 + 2"]) == (2, 4)
    assert isinstance(answers[jobs[1]], WorkerLostError) and "status 3" in str(answers[jobs[1]])


def test_workers_keep_to_their_groups():
    groups = [[f"({group}, {job}, __import__('os').getpid())" for job in (0, 1)] for group in "012"]
    answers = [answer for _, answer in in_processes(eval, groups, 2)]
    assert len({answer[:2] for answer in answers}) == 6
    # Only at the very end does a worker join another's group.
    assert len({(group, process) for group, _, process in answers}) <= 4
