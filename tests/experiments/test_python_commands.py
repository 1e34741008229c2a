"""`sw.compare`, `sw.sweep` and `sw.report` do what their commands do."""

import csv
import json

import pytest

import shieldwall as sw

# The runs are those of the manual's page on experiments, so the two share compiled code.
SWEEP = """
tasks = ["railway"]
steps = 2000
seeds = 2
"""


@pytest.fixture(scope="module")
def compared(tmp_path_factory):
    out = tmp_path_factory.mktemp("compared")
    return sw.compare("railway", steps=2_000, seeds=2, out=out), out


def test_compare_gives_the_runs_that_it_stored(compared):
    comparison, out = compared
    first, *_, last = comparison.arms
    assert first == "none" and last.startswith("contract:")
    assert [result.violations for result in comparison.arms[last]] == [0, 0]
    assert comparison.best_returns[last] == pytest.approx(sw.certify("railway").best_return)
    assert comparison.figure == out / "compare.png" and comparison.figure.is_file()
    assert sw.open_run(out / "none" / "seed-1").result == comparison.arms["none"][1]


def test_the_command_takes_up_what_compare_began(compared, command):
    comparison, out = compared
    stamps = {path: path.stat().st_mtime_ns for path in out.rglob("weights.npz")}
    status, text, _ = command(
        "compare", "railway", "--steps=2000", "--seeds=2", "--out", out, "--json"
    )
    assert status == 0 and len(json.loads(text)["arms"]) == len(comparison.arms)
    assert stamps == {path: path.stat().st_mtime_ns for path in out.rglob("weights.npz")}


def test_report_covers_every_run(compared, tmp_path):
    comparison, out = compared
    page = sw.report(str(out), out=tmp_path)
    assert page == tmp_path / "report.html" and all(a in page.read_text() for a in comparison.arms)
    rows = list(csv.DictReader((tmp_path / "runs.csv").read_text().splitlines()))
    assert len(rows) == 2 * len(comparison.arms)
    with pytest.raises(sw.InputError, match="nowhere"):
        sw.report(out, baseline="nowhere")


@pytest.mark.slow
def test_sweep_runs_what_is_left(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tiny.toml").write_text(SWEEP)
    first, again = sw.sweep("tiny.toml", workers=1), sw.sweep(tmp_path / "tiny.toml")
    assert first and (first.runs, first.ran, first.skipped) == (2, 2, 0)
    assert again and (again.runs, again.ran, again.skipped) == (2, 0, 2)
    assert first.out.resolve() == tmp_path / "runs" / "tiny"
    assert sw.open_run(first.out).result.violations == 0


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"max_runs": 1}, "2 runs"),
        ({"max_state": 5}, "Did you mean 'max_states'"),
        ({"workers": 0}, "workers is 0"),
    ],
)
def test_sweep_refuses_bad_input_before_it_writes(keywords, message, tmp_path):
    (tmp_path / "tiny.toml").write_text(SWEEP)
    with pytest.raises(sw.InputError, match=message):
        sw.sweep(tmp_path / "tiny.toml", out=tmp_path / "out", **keywords)
    assert not (tmp_path / "out").exists()
