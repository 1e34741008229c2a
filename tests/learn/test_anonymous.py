"""One policy for agents who have no identity."""

import jax
import numpy as np
import pytest

import shieldwall as sw
from shieldwall.learn.settings import resolve_settings
from shieldwall.learn.trainer import Trainer
from shieldwall.play.build import shielded_task
from shieldwall.spec.request import Request

ANONYMOUS = {"share_parameters": True, "anonymous": True}


def test_the_setting_is_stored_only_where_it_matters():
    assert "anonymous" not in resolve_settings("ippo").as_dict()
    assert resolve_settings("ippo", None, ANONYMOUS).as_dict()["anonymous"] is True
    for undone in ANONYMOUS:
        stored = resolve_settings("ippo", {undone: False}, ANONYMOUS).as_dict()
        assert not resolve_settings("ippo", stored).anonymous
    with pytest.raises(sw.InputError, match="Set share_parameters=true too"):
        resolve_settings("ippo", {"anonymous": True})


@pytest.mark.parametrize("algo", ["mappo", "iql"])
def test_the_weights_of_the_policy_do_not_depend_on_the_team(algo):
    def shapes(agents):
        task = sw.load_task("path-finding", agents=agents)
        env = shielded_task(task, Request(shield="none")).env
        state = jax.eval_shape(Trainer(env, algo, 1, ANONYMOUS)._program.start, np.uint32(0))
        networks = state.learner_state.networks
        if "critic" in networks:
            assert networks.pop("critic")[0].bias.shape[1] == agents
        return jax.tree.map(np.shape, (networks, state.scales.observations))

    assert shapes(2) == shapes(3)


@pytest.mark.slow
def test_a_team_from_one_map_runs_on_another_with_more_agents(tmp_path):
    game = sw.load_task("path-finding").game
    column = game.feature_names.index

    def masks(seen, agent):
        """Enter no cell that another agent is in, or could enter by an earlier action."""
        moves, allowed = [(-1, 0), (1, 0), (0, -1), (0, 1)], [True]
        for k, (down, right) in enumerate(moves):
            cells = [f"agent({down - r},{right - c})" for r, c in [(0, 0), *moves[:k]]]
            allowed.append((seen[np.array(list(map(column, cells)))] == 0).all())
        return jax.numpy.array(allowed)

    small = {"map": "open", "agents": 3, "max_steps": 32, "progress_reward": 0.1}
    (run,) = sw.train("path-finding", **small, masks=masks, steps=6000, out=tmp_path / "run")
    assert run.result.violations == 0
    file = sw.export(tmp_path / "run", out=tmp_path / "team")["agent_2"]

    env = sw.parallel_env("path-finding", map="aisles", agents=12, max_steps=100, shield="none")
    team = {agent: sw.load_agent(file, seed=k) for k, agent in enumerate(env.possible_agents)}
    (seen, _), arrivals = env.reset(seed=0), 0
    while env.agents:
        inputs = {agent: (seen[agent]["observation"], seen[agent]["action_mask"]) for agent in team}
        seen, rewards, *_ = env.step({agent: team[agent].act(*inputs[agent]) for agent in team})
        arrivals += sum(rewards.values())
    assert env.violations == 0 and arrivals >= 15  # random play has about one
