import json
from dataclasses import replace

import numpy as np
import pytest
from risk_games import random_graph

import shieldwall as sw
from shieldwall.game.joint_graph import FRONTIER, TERMINAL
from shieldwall.graph.drn import write_drn

GAMBLE = """@type: MDP
@nr_states
3
@model
state 0 init
action 0
0 : 0.5
1 : 0.125
2 : 0.375
action 1
1 : 0.75
2 : 0.25
state 1 unsafe
action 0
1 : 1
state 2 home
action 0
2 : 1
"""


@pytest.fixture
def run(command, tmp_path, monkeypatch):
    """Runs a command line beside gamble.drn; gives its status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "gamble.drn").write_text(GAMBLE)
    return lambda line: command(*line.split())


@pytest.mark.parametrize(
    ("flags", "exact"),
    [
        ("", 0.25),
        ("--max", 0.75),
        ("--horizon 2", 0.1875),
        ("--horizon 0", 0),
        ("--formula G(!home)", 0.25),
        ("--formula X(!home) --max", 0.375),
    ],
)
def test_a_file(run, flags, exact):
    status, out, err = run(f"risk gamble.drn --json {flags}")
    result = json.loads(out)
    assert (status, result["states"], result["converged"]) == (0, 3, True)
    assert result["lower"] <= exact <= result["upper"] <= result["lower"] + 1e-6
    assert result["seconds"] >= 0 and "not closed" not in err


def test_the_worst_start_is_reported(run, tmp_path):
    (tmp_path / "two.drn").write_text(GAMBLE.replace("1 unsafe", "1 unsafe init"))
    assert json.loads(run("risk two.drn --json")[1])["lower"] == 1


def test_an_open_gap_is_reported_with_sound_bounds(run):
    status, out, err = run("risk gamble.drn --time-limit 0 --json")
    result = json.loads(out)
    assert status == 0 and not result["converged"] and "gap was not closed" in err
    assert result["lower"] <= 0.25 <= result["upper"]


def test_a_frontier_widens_the_bounds(run):
    graph = random_graph(2)
    write_drn(graph, "whole.drn")
    kind = np.where(graph.kind == TERMINAL, FRONTIER, graph.kind)
    write_drn(replace(graph, kind=kind), "cut.drn")
    whole, cut = (
        json.loads(run(f"risk {name}.drn --formula G(!bad) --max --horizon 5 --json")[1])
        for name in ("whole", "cut")
    )
    assert cut["lower"] == whole["lower"] and cut["upper"] > whole["upper"] + 1e-3


def test_a_task(run):
    status, out, _ = run("risk icy-crossing --agent player_1 --opponent careless --horizon 20")
    assert status == 0 and "within 20 steps" in out and "0.01642712" in out


def test_a_task_and_its_exported_graph_agree(run):
    run("graph icy-crossing --out icy.drn")
    results = [
        json.loads(run(f"risk {source} --formula G(!collision) --horizon 20 --json")[1])["upper"]
        for source in ("icy-crossing", "icy.drn")
    ]
    assert results[0] == pytest.approx(results[1]) and results[0] > 0


def test_a_bound_out_of_reach_is_a_no(run):
    flags = (
        "icy-crossing --shield probabilistic --agent player_0 --opponent worst-case --bound 0.01"
    )
    for name in "certify", "train":
        status, out, err = run(f"{name} {flags}")
        assert status == 1 and "0.05825951" in out + err


@pytest.mark.parametrize(
    ("edit", "flags", "message"),
    [
        (("2 : 0.25", "2 : 0.15"), "", "sum to 0.9"),
        (("1 : 0.75", "1 ; 0.75"), "", "line 11"),
        (("unsafe", "bad"), "", "has the label 'unsafe'"),
        (("", ""), "--agent me", "--agent does not apply"),
        (("", ""), "--horizon -1", "horizon must be 0 or more"),
        (("", ""), "--gap nan", "gap must be 0 or more"),
        (("", ""), "--max-states 2", "--max-states"),
    ],
)
def test_bad_files_and_flags(run, tmp_path, edit, flags, message):
    (tmp_path / "edited.drn").write_text(GAMBLE.replace(*edit))
    status, out, err = run(f"risk edited.drn {flags}")
    assert (status, out) == (2, "") and message in err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("risk missing.drn", "Cannot read"),
        ("risk chicken --agent player_2", "Unknown agent 'player_2'"),
        ("risk chicken --opponent dove", "--agent"),
        ("risk chicken --agent player_0 --opponent no/such/run", "Unknown opponent"),
        ("risk chicken --agent player_0 --opponent .", "run"),
    ],
)
def test_bad_names(run, line, message):
    status, _, err = run(line)
    assert status == 2 and message in err


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"horizon": 2.5}, "as an integer"),
        ({"gap": "1e-6"}, "gap must be"),
        ({"time_limit": None}, "time limit must be"),
        ({"agent": 0}, "Unknown agent '0'"),
        ({"horizn": 3}, "Did you mean 'horizon'"),
    ],
)
def test_bad_keywords(keywords, message):
    with pytest.raises(sw.InputError, match=message):
        sw.risk("chicken", **keywords)


def test_none_is_the_default():
    assert sw.risk("chicken", agent=None, max_states=None).agents == ("player_0", "player_1")
