"""Cutting a finished run into one file for each agent."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from shieldwall.errors import InputError
from shieldwall.experiments.folder import find_runs
from shieldwall.experiments.plan import slug
from shieldwall.experiments.runs import reopen
from shieldwall.files import check_output
from shieldwall.game.padding import shortest_observations
from shieldwall.learn.network import Layer
from shieldwall.learn.program import Weights
from shieldwall.learn.scales import LARGEST, LEAST_VARIANCE
from shieldwall.runtime.agent import KIND, SavedAgent
from shieldwall.runtime.policy import Layers, Policy

_DEVICES = re.compile(r"con|prn|aux|nul|(com|lpt)\d")  # no file on Windows has such a name


def export_run(
    folder: str | os.PathLike[str], out: str | os.PathLike[str], task: Any = None
) -> dict[str, Path]:
    """Each learning agent's file. Nothing is written unless every place is free for one."""
    run, *others = find_runs(Path(folder))
    if others:
        raise InputError(
            f"{str(folder)!r} holds {1 + len(others)} runs, and agents that trained apart make no "
            f"team. Give one seed's folder, such as {str(run.path)!r}."
        )
    if run.record.code is not None:
        raise InputError(
            "This run has a learner or network of your own, which an agent's file cannot hold: it "
            "is run without JAX. Use open_run for the policy, and certify --out for the shield."
        )
    if run.record.setup.algo == "joint-ppo":
        raise InputError(
            "joint-ppo trains one policy for the team, which reads the true state. "
            "Train with another learner, such as --algo mappo, and with --sees own."
        )
    experiment = reopen(run, task)
    shielded = experiment.shielded
    env, layout = shielded.env, shielded.env.shield.layout
    if shielded.saved and not layout.widths:
        raise InputError(
            f"This run's shield, {shielded.name}, needs the true state of the whole game, which no "
            "agent has. Train again with --sees own (in Python, sees='own')."
        )
    weights, game = experiment.open(run).weights, env.game
    episode = jax.eval_shape(env.reset, jax.random.key(0))
    width = jax.eval_shape(game.observe, episode.state, episode.time).shape[-1]
    shortest, names = shortest_observations(game, width), _file_names(game.agents)
    learners = [i for i, scripted in enumerate(env.scripted) if not scripted]
    files = {
        Path(out, f"{names[i]}.npz"): SavedAgent(
            name=game.agents[i],
            actions=int(game.action_counts[i]),
            widths=range(shortest[i], width + 1),
            policy=_policy(weights, controller, game.action_counts[i]),
            shield=layout.part(shielded.saved[0], i) if shielded.saved else None,
            observed=weights.scales.observations.mean.shape[-1] > width,
        )
        for controller, i in enumerate(learners)
    }
    for path in files:
        check_output(path, KIND)
    for path, agent in files.items():
        agent.save(path)
    return {agent.name: path for path, agent in files.items()}


def _file_names(agents: Sequence[str]) -> list[str]:
    """Safe on every system, and distinct also where case is ignored."""
    names = [slug(str(agent)) for agent in agents]
    lower = [name.lower() for name in names]
    # A slug has no "+", so a numbered name cannot be another agent's.
    return [
        f"{name}+{i}" if lower.count(name.lower()) > 1 or _DEVICES.fullmatch(name.lower()) else name
        for i, name in enumerate(names)
    ]


def _policy(weights: Weights, controller: int, actions: int) -> Policy:
    moments, greedy = weights.scales.observations, "actor" not in weights.networks
    factors = {"actor": 1.0, "q": 1.0, "cost_q": -float(weights.multiplier)}
    used = [name for name in factors if name in weights.networks]
    row = controller % len(moments.mean)  # a shared network has one row of statistics
    return Policy(
        kind="greedy" if greedy else "softmax",
        mean=np.asarray(moments.mean[row]),
        scale=(np.asarray(moments.variance[row]) + LEAST_VARIANCE) ** -0.5,
        limit=LARGEST,
        networks=tuple(_layers(weights.networks[n], controller, actions + greedy) for n in used),
        factors=np.array([factors[name] for name in used], np.float32),
        memory=_layers(unit, controller) if (unit := weights.networks.get("memory")) else (),
    )


def _layers(network: Sequence[Layer], controller: int, outputs: int | None = None) -> Layers:
    copies, members, _ = network[0].bias.shape
    copy, member = divmod(controller % (copies * members), members)  # anonymous agents have one
    *hidden, (weight, bias) = (
        (np.asarray(layer.weight[copy]), np.asarray(layer.bias[copy, 0 if depth else member]))
        for depth, layer in enumerate(network)
    )
    return (*hidden, (weight[:, :outputs], bias[:outputs]))
