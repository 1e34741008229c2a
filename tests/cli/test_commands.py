import json
import os
import subprocess
import sys

import pytest

import shieldwall as sw
from shieldwall.spec.profile import read_profile, write_profile

PLATE = "pressure-plate"
STAY = 'agent_0 = "G(agent_0_holds_door_0_ok)"\nagent_1 = "G(agent_1_holds_door_1_ok)"\n'


@pytest.fixture
def answer(command):
    def run(*arguments, status=0):
        code, out, _ = command(*arguments, "--json")
        assert code == status
        return json.loads(out)

    return run


def test_tasks(answer, command):
    assert PLATE in answer("tasks")["tasks"]
    assert "holders_stay" in answer("tasks", PLATE)["profiles"]
    assert "door_0_open" in command("tasks", PLATE)[1]


def test_graph(answer, tmp_path):
    found = answer("graph", PLATE, "--out", tmp_path / "graph.npz")
    assert (found["states"], found["edges"]) == (2311, 303_764)
    assert sw.load_graph(tmp_path / "graph.npz").edge_count == 303_764


def test_certify_then_check(answer, tmp_path):
    found = answer("certify", PLATE, "--out", tmp_path / "s.npz", "--optimality")
    expected = {"certified": True, "basis": "proved", "counterexample": None, "mask_sizes": 12_020}
    assert found | expected | {"reward_optimal": True, "winning_states": 842} == found
    assert answer("check", tmp_path / "s.npz")["valid"]
    assert not answer("check", tmp_path / "s.npz", "--task", "railway", status=1)["valid"]


def test_a_no_has_a_cause_and_a_trace_and_saves_nothing(answer, command, tmp_path):
    (tmp_path / "weak.toml").write_text('agent_1 = "G(agent_1_holds_door_1_ok)"')
    arguments = "certify", PLATE, "--profile", tmp_path / "weak.toml", "--out", tmp_path / "s.npz"
    found = answer(*arguments, status=1)
    assert "too weak" in found["counterexample"]["cause"]
    # The holder steps on its plate, the runner into the door and through it as the holder leaves.
    assert len(found["counterexample"]["trace"]) == 4
    assert "step 3, after (" in command(*arguments)[1]
    assert not (tmp_path / "s.npz").exists()


def test_search_writes_profiles_that_certify_reads(answer, tmp_path):
    found = answer("search", PLATE, "--top", 2, "--out", tmp_path)
    for rank, profile in enumerate(found["profiles"], 1):
        again = answer("certify", PLATE, "--profile", tmp_path / f"searched_{rank}.toml")
        assert again["obligations"] == profile["obligations"]
        assert again["best_return"] == pytest.approx(4.7525)
    assert found["candidates"] > len(found["profiles"]) == 2


def test_explain_and_monitor(answer, command):
    (found,) = answer("explain", PLATE, "--agent", "agent_0", "--action", "right")["explanations"]
    assert found["owner"] == "agent_0"
    assert command("monitor", "G(a -> X b)")[1].startswith("HOA: v1")
    assert (
        "digraph"
        in command("monitor", "runner_requires_open_doors", "--task", PLATE, "--format", "dot")[1]
    )


@pytest.mark.parametrize(
    "saved",
    [
        STAY.replace("\n", "\r\n"),
        "\ufeff" + STAY,
        f"\n\n{STAY}\n \n",
        f"# mine\n{STAY}".replace('"', "'"),
    ],
)
def test_a_profile_as_people_save_it(saved, answer, tmp_path):
    (tmp_path / "stay.toml").write_bytes(saved.encode())
    found = answer("certify", PLATE, "--shield", "local", "--profile", tmp_path / "stay.toml")
    assert list(found["winning_states"].values()) == [575, 1845, 2311]


def test_any_text_survives_a_profile_file(tmp_path):
    obligations = {"agent 0.é": 'G("a\\"b" | "😀\x7f")\n', "b": "true"}
    write_profile(sw.Profile(obligations), tmp_path / "p.toml")
    assert read_profile(tmp_path / "p.toml").obligations == obligations


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["presure-plate"], "Did you mean 'pressure-plate'"),
        (["missing.py:task"], "no file"),
        (["no_such_module:task"], "No module named"),
        (["json:loads_"], "Did you mean 'loads'"),
        (["json:__doc__"], "not a Task"),
        ([PLATE, "--set", "layot=linear-3"], "Did you mean 'layout'"),
        ([PLATE, "--set", "layout"], "KEY=VALUE"),
        ([PLATE, "--set", "layout=linear3"], "Did you mean 'linear-3'"),
        ([PLATE, "--set", "layout=gone.txt"], "Cannot read the map"),
        ([PLATE, "--set", "max_steps=many"], "max_steps cannot be 'many'"),
        ([PLATE, "--set", "max_steps=0"], "max_steps"),
        ([PLATE, "--set", "max_steps=99999999999"], "max_steps"),
        ([PLATE, "--set", "success_reward=nan"], "finite"),
        ([PLATE, "--set", "success_reward=1e60"], "success_reward"),
        ([PLATE, "--formula", "G(door_0_open & )"], "position 17"),
        ([PLATE, "--formula", "F goal_achieved"], "not a safety formula"),
        ([PLATE, "--formula", "G door_0_opn"], "Did you mean 'door_0_open'"),
        ([PLATE, "--formula", "runner_requires_open_door"], "'runner_requires_open_doors'"),
        ([PLATE, "--formula", "G(door_0_open -> X[40] door_1_open)"], "--max-monitor-states"),
        ([PLATE, "--profile", "holder_stay"], "Did you mean 'holders_stay'"),
        ([PLATE, "--profile", "x" * 500], "profile"),
        ([PLATE, "--shield", "contrct"], "Did you mean 'contract'"),
        ([PLATE, "--bound", "0.1"], "--bound does not apply"),
        ([PLATE, "--no-views", "--max-states", "100"], "--max-states"),
        ([PLATE, "--max-states", "0"], "at least 1"),
        ([PLATE, "--no-views", "--set", "layout=linear-6"], "--max-edges"),
        ([PLATE, "--out", "/"], "Cannot write"),
    ],
)
def test_bad_input_gets_a_message_and_status_2(command, arguments, message):
    status, out, err = command("certify", *arguments)
    assert (status, out) == (2, "")
    assert message in err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('agent0 = "true"', "Did you mean 'agent_0'"),
        ('agent_0 = "G(door_1_open)"', "'door_1_open', which is outside its alphabet"),
        ('agent_1 = "G(("', "In the obligation of agent_1"),
        ("agent_0 = G(door_0_open)", "not valid TOML"),
        ("agent_0 = true", "no formula in quotes"),
        ("", "is empty"),
        ('agent_0 = "true"'.encode("utf-16"), "not UTF-8"),
    ],
)
def test_bad_profiles(command, tmp_path, text, message):
    (tmp_path / "p.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
    status, _, err = command("certify", PLATE, "--profile", tmp_path / "p.toml")
    assert status == 2
    assert message in err


@pytest.mark.parametrize("layout", ["linear-4", "linear-6"])
def test_a_graph_that_is_too_large_is_refused(command, layout):
    status, _, err = command("graph", PLATE, "--set", f"layout={layout}")
    assert status == 2
    assert "--max-edges" in err


def test_help_loads_neither_jax_nor_numba():
    run = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "shieldwall", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.split("|")[-1].strip() for line in run.stderr.splitlines()}
    assert "certify" in run.stdout
    assert "typer" in imported
    assert not {"jax", "numba"} & imported


def test_every_public_name_loads_and_leaves_jax_as_it_was():
    program = (
        "import jax; before = dict(jax.config.values)\n"
        "from shieldwall import *\n"
        "assert all(jax.config.values[key] == value for key, value in before.items())\n"
        "assert callable(check_shield) and callable(parallel_env)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.slow
def test_a_later_process_reads_the_graph_from_the_cache_and_rebuilds_a_damaged_one(tmp_path):
    def certify(*settings):
        run = subprocess.run(
            [sys.executable, "-m", "shieldwall", "certify", "railway", "--json", *settings],
            env={**os.environ, "SHIELDWALL_CACHE": str(tmp_path)},
            capture_output=True,
            text=True,
            check=True,
        )
        return "Exploring" in run.stderr, json.loads(run.stdout)["best_return"]

    assert certify() == (True, pytest.approx(17.78 / 2))
    assert certify() == (False, pytest.approx(17.78 / 2))
    assert certify("--set", "max_steps=9") == (True, pytest.approx(10.82 / 2))
    for entry in (tmp_path / "graphs").iterdir():
        entry.write_bytes(entry.read_bytes()[:-100])
    assert certify() == (True, pytest.approx(17.78 / 2))
