"""Checking a shield from own observations: play everything that it allows, and watch.

Nothing in the file is believed. Each agent's part is cut out and stepped by the rule that runs it,
on that agent's observations, legal actions and actions alone.
"""

import math
from collections.abc import Sequence
from copy import copy
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from shieldwall.check.returns import check_best_return, return_range
from shieldwall.check.steps import judge_of, row_keys, spans
from shieldwall.check.verdict import RefutedError, Verdict, require
from shieldwall.errors import LimitError, users_code
from shieldwall.game.game import Game
from shieldwall.game.joint_graph import FRONTIER, TERMINAL, JointGraph
from shieldwall.game.padding import listed_observations, shortest_observations
from shieldwall.graph.explore import explore
from shieldwall.limits import DEFAULT_LIMITS, Limits
from shieldwall.logic.ending import under
from shieldwall.logic.monitor import REJECT, Monitor
from shieldwall.runtime.observations import LOST, Memory, SavedObservations, levels_of
from shieldwall.runtime.saved import SavedShield
from shieldwall.spec.obligations import compile_formula
from shieldwall.spec.task import Task
from shieldwall.xla import on_cpu

_BATCH = 2048


def check_observations(task: Task, saved: SavedShield, limits: Limits = DEFAULT_LIMITS) -> Verdict:
    """Raises `RefutedError` if the shield does not keep its claim."""
    # Reading compares the claim's list of features, and all else that it says, with the tables.
    game, claim, shield = copy(task.game), saved.claim, SavedObservations.read(saved)
    require(
        (claim["agents"], claim["action_counts"]) == (list(game.agents), list(game.action_counts)),
        "Its agents or their actions are not this game's.",
    )
    texts = [claim["formula"], *claim.get("obligations", {}).values()]
    claims = [under(saved.ending, compile_formula(task, text, limits)) for text in texts]
    graph = explore(game, stop=None if game.finite else claims[0], limits=limits)
    with on_cpu(), users_code("Observing the game's states"):
        observed = _observe(game, graph, shield)
    if observed is None or shield.shortest != shortest_observations(game, shield.width):
        raise RefutedError("Its observations do not have this game's shape.")
    play = _Play(graph, shield, claims, observed[0], limits)
    met = np.concatenate(play.met)
    playing = graph.kind[met[:, 0]] != TERMINAL
    for i, (agent, table) in enumerate(zip(shield.agents, shield.tables, strict=True)):
        for feature in table.features[observed[1][i][met[:, 0]].any(axis=0)]:
            raise RefutedError(f"{agent} reads feature {feature}, which depends on the time.")
        # A running shield would trust such a row, though no play from it was watched.
        rows = met[:, i - len(shield.agents)]
        require(len(np.unique(rows)) == len(table.keys), f"No play reaches some rows of {agent}.")
        ended = table.masks[np.setdiff1d(rows, rows[playing])]
        require(
            (ended == (np.arange(ended.shape[1]) == 0)).all(),
            f"At the end of an episode, {agent} must have action 0 alone.",
        )
    reason = f"No play that the agents' own masks allow violates {texts[0]}."
    if (claimed := claim["best_return"]) is not None:
        reason += check_best_return(claimed, play.best_return())
    return Verdict(True, graph.basis, reason)


def _observe(
    game: Game[Any], graph: JointGraph, shield: SavedObservations
) -> tuple[np.ndarray, list[np.ndarray]] | None:
    """The observations at time 0, and by agent, bool [states, read]: which ever read otherwise."""
    states, agents = graph.states.astype(np.int32), len(game.agents)

    def seen(vector: Any, time: Any) -> Any:
        return jnp.asarray(game.observe(game.unflatten(vector), time), jnp.float32)

    traced = jax.make_jaxpr(seen)(states[0], np.int32(0))
    if traced.out_avals[0].shape != (agents, shield.width):
        return None
    used = {id(given) for step in traced.jaxpr.eqns for given in step.invars}
    last = game.max_steps if id(traced.jaxpr.invars[1]) in used else 0

    @jax.jit
    def look(batch: Any) -> Any:
        def at(time: Any) -> Any:
            return jax.vmap(lambda vector: seen(vector, time))(batch)

        def later(known: Any, time: Any) -> Any:
            return (jnp.minimum(known[0], now := at(time)), jnp.maximum(known[1], now)), None

        first = at(jnp.int32(0))
        return first, *jax.lax.scan(later, (first, first), jnp.arange(last, dtype=jnp.int32) + 1)[0]

    if (listed := listed_observations(game)) is not None:
        shape = (len(states), agents, shield.width)
        first = low = high = np.broadcast_to(listed[states[:, 0]], shape)
    else:
        batches = np.resize(states, (math.ceil(len(states) / _BATCH), _BATCH, states.shape[1]))
        parts = zip(*map(look, batches), strict=True)
        first, low, high = (np.concatenate(part)[: len(states)] for part in parts)
    timed = []
    for i, table in enumerate(shield.tables):
        least, most = low[:, i, table.features], high[:, i, table.features]
        moving = least != most
        lowest, highest = (levels_of(side[moving], table.edges) for side in (least, most))
        moving[moving] = (lowest != highest) | (lowest < 0)
        timed.append(moving)
    return first, timed


class _Play:
    """Every situation that the masks allow, and the steps between them. Raises `RefutedError`.

    A situation is a row: the state, each claim's monitor state, then each agent's row in its table.
    """

    def __init__(
        self,
        graph: JointGraph,
        shield: SavedObservations,
        claims: Sequence[Monitor],
        observations: np.ndarray,
        limits: Limits,
    ) -> None:
        if any(claim.initial == REJECT for claim in claims):
            raise RefutedError("It claims a formula that nothing satisfies.")
        self.graph, self.claims, self.observations = graph, claims, observations
        self.parts = [shield.only([agent]) for agent in shield.agents]
        self.judges = [judge_of(claim, graph.valuation(claim.labels)) for claim in claims]
        self.legal = np.zeros((graph.state_count, len(self.parts), max(graph.action_counts)), bool)
        for joint, actions in enumerate(graph.joint_actions):
            self.legal[:, np.arange(len(actions)), actions] |= graph.choice[:, joint, None] >= 0
        self.legal[graph.kind == TERMINAL, :, 0] = True
        self.numbers: dict[bytes, int] = {}
        self.met: list[np.ndarray] = []
        # For each allowed joint action its situation and row; for each outcome, where it leads.
        self.steps: list[tuple[np.ndarray, ...]] = []

        self.starts, fresh = self._enter(graph.starts, None, None, 0)
        step = edge_count = 0
        while len(fresh):
            step, begin, later = step + 1, len(self.numbers) - len(fresh), []
            for offset in range(0, len(fresh), _BATCH):
                later.append(self._leave(fresh[offset : offset + _BATCH], begin + offset, step))
                edge_count += len(self.steps[-1][-1])
                if len(self.numbers) > limits.max_states or edge_count > limits.max_edges:
                    raise LimitError(
                        "The masks allow too many situations to check. "
                        "Raise --max-states and --max-edges."
                    )
            fresh = np.concatenate(later)

    def _masks(self, agent: int, rows: np.ndarray) -> np.ndarray:
        return self.parts[agent].tables[0].masks[rows]

    def _leave(self, situations: np.ndarray, begin: int, step: int) -> np.ndarray:
        """Takes every allowed step from these situations, and returns the new ones."""
        graph, state = self.graph, situations[:, 0]
        masks = np.zeros_like(self.legal[state])
        for agent, count in enumerate(graph.action_counts):
            masks[:, agent, :count] = self._masks(agent, situations[:, agent - len(self.parts)])
        playing = graph.kind[state] != TERMINAL
        if not masks[playing].any(axis=2).all():
            raise RefutedError(f"An agent can be left without a mask at step {step - 1}.")
        allowed = np.all([masks[:, i, own] for i, own in enumerate(graph.joint_actions.T)], axis=0)
        source, joint = np.nonzero(allowed & playing[:, None])
        if (graph.choice[state[source], joint] < 0).any():
            raise RefutedError(f"The shield allows an illegal action at step {step - 1}.")
        row = graph.row_start[state[source]] + graph.choice[state[source], joint]
        choice, edges = spans(graph.edge_start, row)
        before, actions = situations[source[choice]], graph.joint_actions[joint[choice]]
        after, fresh = self._enter(graph.successor[edges], before, actions, step)
        self.steps.append((begin + source, row, after))
        return fresh

    def _enter(
        self, state: np.ndarray, before: Any, actions: Any, step: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The number of the situation that each arrival makes, and those that are new."""
        columns = [state]
        for i, (claim, (moves, letter)) in enumerate(zip(self.claims, self.judges, strict=True), 1):
            columns.append(moves[0 if before is None else before[:, i], letter[state]])
            if (columns[-1] == REJECT).any():
                raise RefutedError(f"The masks let {claim.formula} be violated at step {step}.")
        if (self.graph.kind[state] == FRONTIER).any():
            raise RefutedError(f"The masks let an unknown state be reached at step {step}.")
        for agent, part in enumerate(self.parts):
            own = self.observations[state, agent, None], self.legal[state, agent, None]
            if before is None:
                memory = part.start(*own)
            else:
                rows = before[:, agent - len(self.parts), None]
                memory = Memory(rows, self._masks(agent, rows))
                memory = part.advance(memory, actions[:, agent, None], *own)
            if (memory.row == LOST).any():
                raise RefutedError(
                    f"{part.agents[0]} can meet an unknown observation at step {step}."
                )
            columns.append(memory.row[:, 0])
        situations, known = np.column_stack(columns), len(self.numbers)
        keys = row_keys(situations).tolist()
        numbers = np.array([self.numbers.setdefault(key, len(self.numbers)) for key in keys], int)
        distinct, example = np.unique(numbers, return_index=True)
        self.met.append(situations[example[distinct >= known]])
        return numbers, self.met[-1]

    def best_return(self) -> tuple[float, float] | None:
        """Bounds on it."""
        source, row, after = map(np.concatenate, zip(*self.steps, strict=True))
        return return_range(self.graph, source, row, after, self.starts)
