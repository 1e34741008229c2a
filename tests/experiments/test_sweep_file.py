from pathlib import Path

import pytest

from shieldwall.errors import InputError, LimitError
from shieldwall.experiments.sweep_file import read_sweep
from shieldwall.experiments.sweeps import jobs_of

STUDIES = Path(__file__).parents[2] / "studies"
FILE = """
tasks = ["chicken", { task = "pressure-plate", set = { layout = "linear-4" } }]
seeds = 3
[settings]
entropy = 0.1

[[grid]]
algos = ["ippo", "mappo"]
shields = ["none", "local:holders_stay"]
vary = { hidden = [[8], [8, 8]] }

[[grid]]
tasks = "railway"
first_seed = 10
shields = { shield = "contract", name = "mine", profiles = ["a.toml", { agent_0 = "true" }] }
settings = { clip = 0.3 }
"""


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "sweep.toml").write_bytes(text.encode())
        return read_sweep(tmp_path / "sweep.toml", max_runs=10_000)

    return read


def test_grids_are_products_that_inherit_from_the_top(read):
    *first, last = read(FILE)
    points = {(c.task, c.algo, c.request.profiles, len(c.settings["hidden"])) for c in first}
    assert len(first) == len(points) == 16
    assert {(cell.seeds, cell.settings["entropy"]) for cell in first} == {(range(3), 0.1)}
    assert first[-1].parameters == {"layout": "linear-4"}
    assert (last.task, last.name, last.seeds) == ("railway", "mine", range(10, 13))
    assert last.settings == {"entropy": 0.1, "clip": 0.3}
    assert last.request.profiles == ("a.toml", {"agent_0": "true"})


def test_a_file_from_windows_reads_the_same(read):
    assert read("\ufeff\r\n" + FILE.replace("\n", "\r\n") + "\r\n") == read(FILE)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "names no task"),
        ("tasks = [", "not valid TOML"),
        ('task = "chicken"', "Did you mean 'tasks'"),
        ('tasks = "chicken"\n[[grid]]\nalgo = "iql"', "in grid, entry 1. .* mean 'algos'"),
        ('tasks = [{ task = "chicken", sett = {} }]', "Did you mean 'set'"),
        ('tasks = "chicken"\nshields = [{ shield = "local", profile = "p" }]', "mean 'profiles'"),
        ('tasks = "chicken"\nshields = [{ bound = 0.1 }]', "lacks the key 'shield'"),
        ('tasks = "chicken"\nshields = [3]', "a name or a table"),
        ('tasks = "chicken"\nseeds = 0', "has 0 for seeds"),
        ('tasks = "chicken"\nseeds = true', "has True for seeds"),
        ('tasks = "chicken"\nalgos = []', "for algos"),
        ('tasks = "chicken"\nsettings.clip = 1\nvary.clip = [1]', "in both"),
    ],
)
def test_mistakes_are_named(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_a_huge_product_is_refused_before_it_is_listed(read):
    axes = "".join(f"key_{number} = {list(range(100))}\n" for number in range(9))
    with pytest.raises(LimitError, match="1,000,000,000,000,000,000 runs"):
        read(f'tasks = "chicken"\n[vary]\n{axes}')


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('tasks = "chicken"\nshields = ["contrat"]', "Did you mean 'contract'"),
        ('tasks = "chiken"', "Did you mean 'chicken'"),
        ('tasks = "chicken"\nalgos = "ipo"', "Did you mean 'ippo'"),
        ('tasks = "chicken"\nvary.entrpy = [0.1]', "Did you mean 'entropy'"),
        ('tasks = "chicken"\nformulas = "G(!crsh)"', "Did you mean 'crash'"),
        ('tasks = "chicken"\nshields = "contract:gone.toml"', "gone.toml"),
        ('tasks = "own.py:task"', "--task"),
    ],
)
def test_names_are_checked_before_anything_runs(read, tmp_path, text, message):
    (tmp_path / "own.py").write_text("raise SystemExit('imported')")
    with pytest.raises(InputError, match=message):
        jobs_of(read(text), tmp_path, tmp_path / "out", ())


def test_a_cell_that_two_grids_share_runs_once(read, tmp_path):
    text = 'tasks = "chicken"\n[[grid]]\nseeds = 2\n[[grid]]\nseeds = 3\nformulas = "no_crash"'
    assert [job.seed for job in jobs_of(read(text), tmp_path, tmp_path, ())] == [0, 1, 2]


@pytest.mark.parametrize("path", sorted(STUDIES.glob("*.toml")), ids=lambda path: path.name)
@pytest.mark.slow
def test_the_studies_are_valid(path, tmp_path):
    assert jobs_of(read_sweep(path, max_runs=10_000), STUDIES, tmp_path, ())
