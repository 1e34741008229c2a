import json
import re
from pathlib import Path

import pytest

from shieldwall.errors import InputError
from shieldwall.learn.settings import ALGORITHMS, resolve_settings


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_resolved_settings_survive_json(algo):
    settings = resolve_settings(algo, {"hidden": [8, 4], "discount": 1})
    assert resolve_settings(algo, json.loads(json.dumps(settings.as_dict()))) == settings


def test_the_manual_names_every_learner_and_setting():
    page = (Path(__file__).parents[2] / "docs" / "learners.md").read_text(encoding="utf-8")
    names = {name for algo in ALGORITHMS for name in (algo, *resolve_settings(algo).as_dict())}
    assert names - set(re.findall(r"`([\w-]+)`", page)) == set()


def test_the_most_specific_setting_wins():
    training = {"envs": 4, "entropy": 0.5, "q": {"envs": 8}, "iql": {"envs": 12}}
    found = [resolve_settings(algo, None, training).envs for algo in ("ippo", "pqn-vdn", "iql")]
    assert found == [4, 8, 12]
    assert resolve_settings("iql", {"envs": 2}, training).envs == 2
    assert "entropy" not in resolve_settings("iql", None, training).as_dict()


@pytest.mark.parametrize(
    ("algo", "given", "message"),
    [
        ("ipo", {}, "Unknown learner 'ipo'. Did you mean"),
        ("ippo", {"learning_rat": 1}, "Did you mean 'learning_rate'"),
        ("iql", {"clip": 0.1}, "does not apply to iql, only to ippo, mappo"),
        ("ippo", {"envs": 0}, "whole number from 1 to"),
        ("ippo", {"envs": 2.5}, "whole number"),
        ("ippo", {"envs": True}, "whole number"),
        ("ippo", {"discount": 1.5}, "from 0 to 1"),
        ("ippo", {"discount": "high"}, "must be a number"),
        ("ippo", {"entropy": float("nan")}, "at least 0"),
        ("ippo", {"entropy": float("inf")}, "at least 0"),
        ("ippo", {"hidden": []}, "a list such as"),
        ("ippo", {"hidden": 64}, "a list such as"),
        ("ippo", {"share_parameters": 1}, "true or false"),
        ("ippo", {"minibatches": 7}, "must divide"),
        ("ippo", {"envs": 2**16, "rollout": 2**16}, "at most"),
        ("iql", {"replay_size": 5}, "replay_size"),
    ],
)
def test_bad_settings_are_refused(algo, given, message):
    with pytest.raises(InputError, match=message):
        resolve_settings(algo, given)


@pytest.mark.parametrize("training", [{"env": 4}, {"ppo": {"env": 4}}, {"ppo": 4}])
def test_a_task_with_bad_settings_is_refused(training):
    with pytest.raises(InputError, match=r"'envs'|mapping"):
        resolve_settings("ippo", None, training)
