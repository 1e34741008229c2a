"""Shields from own observations in use: in environments, in runs, and agent by agent."""

import json
from pathlib import Path

import jax
import numpy as np
import pytest
from own_games import Tiny, lamp_game, secret_game

import shieldwall as sw
from shieldwall.runtime.saved import SavedShield

SAMPLES = Path(__file__).parents[1] / "samples"
OWN = {"formula": "G(!bad)", "sees": "own"}


def loaded(game, folder, **options):
    sw.certify(game, **OWN | options).save(folder / "own.npz")
    assert sw.check_shield(folder / "own.npz", task=game)
    return sw.load_shield(folder / "own.npz", seed=0)


def hidden_rules():
    """Only the legal actions tell the walker where it is. At the end it may do anything."""
    return sw.PythonGame(
        agents={"walker": 3, "idler": 1},
        starts=[0, 1],
        step=lambda s, a: [(1, 2 + (a[0] != s), 0)],
        labels=lambda s: {"bad": s == 2},
        terminal=lambda s: s > 1,
        legal=lambda s: [[0, 1, 2] if s else [0, 1], [0]],
        observe=lambda s: [[5 + (s > 1)], [1, 2, 3]],
    )


def test_the_stored_sample_opens_and_remembers():
    path = SAMPLES / "observations-shield-v2.npz"
    assert sw.check_shield(path, task=lamp_game(wait=1)).basis == "proved"
    shield = sw.load_shield(path)
    guide, walker = map(shield.for_agent, shield.agents)
    for secret in range(2):
        guide.reset([0, secret])
        walker.reset([0, 0])
        (lamp,) = np.flatnonzero(guide.mask())
        walker.advance(0, [1, lamp])
        walker.advance(0, [2, 0])
        assert np.flatnonzero(walker.mask()).tolist() == [secret]


@pytest.mark.parametrize(
    "game", [lamp_game(wait=2, may_leave=True), hidden_rules(), Tiny(7).game], ids=list("abc")
)
def test_agents_alone_the_team_and_compiled_play_give_the_same_masks(game, tmp_path):
    team, rng = loaded(game, tmp_path), np.random.default_rng(0)
    alone = {agent: team.for_agent(agent) for agent in team.agents}
    env = sw.parallel_env(game, load=tmp_path / "own.npz", sees="own")
    available = jax.jit(game.available)

    def split(given):
        legal = np.asarray(available(game.graph.names.index(env.game_state())))
        return {a: given[a]["observation"] for a in given}, dict(zip(alone, legal, strict=True))

    for seed in range(20):
        given, _ = env.reset(seed=seed)
        seen, legal = split(given)
        team.reset(seen, legal)
        for agent, own in alone.items():
            own.reset(seen[agent], legal[agent])
        while env.agents:
            for agent, own in alone.items():
                assert own.mask().tolist() == given[agent]["action_mask"].tolist()
                assert own.mask().tolist() == team.masks()[agent].tolist()
            actions = team.act({a: rng.integers(len(own.mask())) for a, own in alone.items()})
            given, *_ = env.step(actions)
            seen, legal = split(given)
            team.advance(seen, legal)
            for agent, own in alone.items():
                own.advance(actions[agent], seen[agent], legal[agent])


def test_legal_actions_are_required_just_where_they_tell_more(tmp_path):
    team = loaded(hidden_rules(), tmp_path)
    walker, idler = map(team.for_agent, team.agents)
    idler.reset([1, 2, 3])
    with pytest.raises(sw.InputError, match="Pass `legal`"):
        walker.reset([5])
    for legal in ([0, 2], [0, 1, 2], [1, 1, 1, 1], "yes"):
        with pytest.raises(sw.InputError, match="True or False"):
            walker.reset([5], legal)
    walker.reset([5], [1, 1, 1])
    assert walker.mask().tolist() == [1, 0, 1]
    walker.advance(0, [6], [1, 1, 1])
    with pytest.raises(sw.ShieldError, match="end of an episode"):
        walker.mask()
    with pytest.raises(sw.ShieldError, match="did not foresee"):
        walker.reset([5], [0, 1, 1])


def test_bad_input_loses_nothing_and_a_breach_ends_the_episode(tmp_path):
    team = loaded(secret_game(length=1), tmp_path)
    walker = team.for_agent("walker")
    with pytest.raises(sw.InputError, match="reset"):
        walker.mask()
    walker.reset([0, 1])
    for seen in ([1], [1, -1, 0], [[1, -1]], None, ["1", "-1"], {"observation": [1, -1]}):
        with pytest.raises(sw.InputError, match="2 numbers"):
            walker.advance(0, seen)
    for action in (2, -1, 0.5, None):
        with pytest.raises(sw.InputError, match="integer from 0 to 1"):
            walker.advance(action, [1, -1])
    walker.advance(0, [1, -1])
    assert walker.mask().tolist() == [0, 1]
    with pytest.raises(sw.ShieldError, match=r"allowed only \[1\]"):
        walker.advance(0, [2, -1])
    with pytest.raises(sw.InputError, match="reset"):
        walker.mask()
    for seen in ([0, 0.5], [0, np.nan], [0, 1e300]):
        with pytest.raises(sw.ShieldError, match="did not foresee"):
            walker.reset(seen)
    walker.reset([0, 1])
    with pytest.raises(sw.ShieldError, match="is legal"):
        walker.advance(0, [1, -1], [False, False])
    with pytest.raises(sw.InputError, match="not the state"):
        team.reset((0, 0, False))
    with pytest.raises(sw.InputError, match="walker"):
        team.for_agent("runner")


def test_a_shield_on_the_true_state_has_no_parts():
    shield = sw.load_shield(SAMPLES / "table-shield-v1.npz")
    with pytest.raises(sw.InputError, match="--sees own"):
        shield.for_agent(shield.agents[0])


def test_a_profile_is_kept_too_and_a_part_holds_its_own_obligation(tmp_path):
    game, profile = lamp_game(may_leave=True), {"guide": "true", "walker": "G(!bad)"}
    team = loaded(game, tmp_path, profile=profile)
    assert team.claim["name"].startswith("own:")
    assert "guide" not in str(team.for_agent("walker").claim)
    with pytest.raises(sw.InputError, match="one --profile"):
        sw.jax_env(game, **OWN, profile=[profile, {"guide": "G(!bad)"}])
    saved = SavedShield.load(tmp_path / "own.npz")
    for claim in ({"name": "contract"}, {"name": "own"}, {"bound": 0}, {"shortest": [2, 3]}):
        SavedShield({**saved.claim, **claim}, saved.arrays).save(tmp_path / "edited.npz")
        with pytest.raises(sw.InputError, match="damaged"):
            sw.load_shield(tmp_path / "edited.npz")


def test_an_agent_that_sees_nothing_is_stepped_in_compiled_code():
    game = sw.PythonGame(
        agents={"walker": 2},
        starts=[0],
        step=lambda s, a: [(1, min(s + a[0], 3), a[0])],
        labels=lambda s: {"bad": s == 3},
        observe=lambda s: [[0]],
    )
    env = sw.parallel_env(game, **OWN, observe_memory=True)
    env.reset(seed=0)
    steps = [env.step({"walker": 1}) for _ in range(4)]
    assert [step[1]["walker"] for step in steps] == [1, 1, 0, 0]
    assert steps[-1][0]["walker"]["observation"][1:].sum() == 1


def test_the_commands_take_the_option(command, tmp_path):
    file = tmp_path / "railway.npz"
    status, printed, _ = command("certify", "railway", "--sees", "own", "--out", file, "--json")
    result = json.loads(printed)
    assert (status, result["name"], result["sees"], result["basis"]) == (0, "own", "own", "proved")
    assert result["features"]["agent_0"] == list(range(20))
    assert "agent_0: 0-19, agent_1: 0-19\n" in command("certify", "railway", "--sees", "own")[1]
    assert command("check", file)[0] == 0
    assert "may not play" in command("explain", "railway", "--sees", "own")[1]
    status, _, error = command("certify", "railway", "--sees", "own", "--shield", "joint")
    assert status == 2 and "--sees does not apply" in error
