"""A stored export of a trained Pressure Plate team, with one process for each agent."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import shieldwall as sw

EXAMPLE = Path(__file__).parents[2] / "examples" / "deployed_team.py"
TEAM = Path(__file__).parents[1] / "samples" / "plate-team"


def test_the_team_reaches_the_goal_without_a_violation(capsys):
    runpy.run_path(str(EXAMPLE))["play"](TEAM, episodes=30)
    episodes, goals, violations = map(int, re.findall(r"\d+", capsys.readouterr().out))
    assert violations == 0 and goals >= 0.9 * episodes


def test_a_compiled_games_observation_must_be_whole():
    agent = sw.load_agent(TEAM / "agent_0.npz")
    with pytest.raises(sw.InputError, match="numbers in a row"):
        agent.act(np.zeros(agent.claim["observation_size"] - 1))
