"""Probabilistic shields from a safety abstraction, on exact graphs and on black boxes."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from pettingzoo import ParallelEnv

from shieldwall.envs.budget_env import BudgetEnv
from shieldwall.errors import InputError, require_whole
from shieldwall.infer.black_box import BlackBox, require_policies
from shieldwall.infer.learned_opponent import LearnedOpponent
from shieldwall.infer.logged_play import opponent_from_play
from shieldwall.infer.opponent_model import WORST_CASE_NAME
from shieldwall.infer.rollouts import Rollouts
from shieldwall.limits import DEFAULT_LIMITS, Limits
from shieldwall.runtime.assumptions import DEFAULT_CONFIDENCE
from shieldwall.spec.abstraction import SafetyAbstraction, require_model, require_observed
from shieldwall.spec.observed import GameNodes, Key, ObservedGraph, Policy
from shieldwall.synthesis.risk.agent_bundle import AgentBundle, agent_bundle, opponent_model
from shieldwall.tasks.registry import open_task

# A black box needs no JAX, so only the functions about tasks import it.
if TYPE_CHECKING:
    from shieldwall.game.game import Game
    from shieldwall.spec.task import Task


def exact_graph(task: "str | Task | Game[Any]", **parameters: Any) -> ObservedGraph:
    """The whole graph of a task, with what the agents observe in each state.

    To follow an environment in it, one agent must observe the whole state, and not the time.

    Args:
        task: A built-in name, `package.module:name`, `file.py:name`, a `Task` or a `Game`.
        **parameters: The task's parameters.
    """
    from shieldwall.graph.shared import graph_of
    from shieldwall.spec.obligations import compile_formula

    opened = open_task(task, parameters)
    game = opened.game
    stop = None if game.finite else compile_formula(opened, opened.formula(), DEFAULT_LIMITS)
    graph = graph_of(game, stop)
    return ObservedGraph(graph=graph, nodes=GameNodes(game, graph), task=opened)


def learn_graph(
    env: ParallelEnv,
    *,
    episodes: int,
    max_steps: int,
    max_successors: int | None = None,
    support: ObservedGraph | None = None,
    others: Mapping[str, Policy] | None = None,
    explore: Mapping[str, Policy] | None = None,
    key: Key | None = None,
    confidence: float = DEFAULT_CONFIDENCE,
    seed: int = 0,
    max_states: int = 200_000,
) -> ObservedGraph:
    """Play a black box, and return a graph with a confidence interval on each probability.

    The play is unshielded, so run it only on a simulator. What it never sees counts as unsafe.
    A policy is a function of (observation, int8 mask) that gives an action or probabilities, or
    "random".

    Args:
        env: A PettingZoo parallel environment with `Discrete` actions.
        episodes: How many to play.
        max_steps: The time limit. Rollouts and shielded episodes are cut there.
        max_successors: The most states that one joint action can lead to from one state. The
            guarantee rests on it, and a number that is too high costs little.
        support: In place of `max_successors`, an `exact_graph` that has every possible edge. Only
            the probabilities are then learned.
        others: Fixed policies by agent. These agents become part of the environment.
        explore: Policies for the remaining agents, in place of random play. They may adapt.
        key: A function from the dict of observations to the Markov state. It must read nothing
            else. By default the state is all observations together.
        confidence: The chance, over the rollouts, that every interval holds.
        seed: Fixes the actions, and the seed of the first reset.
        max_states: Give up after meeting more states than this.
    """
    wholes = {"episodes": episodes, "max_steps": max_steps, "max_states": max_states}
    for name, value in wholes.items():
        require_whole(name, value, 1)
    require_whole("seed", seed, 0)
    others, explore = {} if others is None else others, {} if explore is None else explore
    box = BlackBox(env, others, int(max_steps))
    require_policies("explore", explore, box.agents)
    rollouts = Rollouts(box, explore, episodes=int(episodes), confidence=confidence, seed=int(seed))
    if support is not None:
        require_observed(support)
        if max_successors is not None or key is not None or support.confidence < 1:
            raise InputError(
                "support= takes a graph from exact_graph, which already says what the states and "
                "successors are. Leave out max_successors= and key=."
            )
        return rollouts.with_support(support)
    if max_successors is None:
        raise InputError(
            "No amount of play shows that a successor is impossible. Declare max_successors=, the "
            "most states that one joint action can lead to, or give the edges as support=."
        )
    require_whole("max_successors", max_successors, 1)
    if key is not None and not callable(key):
        raise InputError(f"key= must be a function of the dict of observations, not {key!r}.")
    return rollouts.without_support(key, int(max_successors), Limits(max_states=max_states))


def learn_opponent(
    graph: ObservedGraph,
    play: Iterable[tuple[Mapping[str, Any], Mapping[str, int]]],
    *,
    agents: str | Sequence[str],
    confidence: float = DEFAULT_CONFIDENCE,
) -> LearnedOpponent:
    """A model of how `agents` play, with a confidence interval on each action in each state.

    Where they were never seen, it is the worst case. Their policy must depend on the state alone,
    and stay as it is.

    Args:
        graph: From `exact_graph` or `learn_graph`.
        play: A log of steps, each a pair of dicts: the observations, and the actions then taken.
            Log each step once, and do not pick steps by what was played or by what came of it.
        agents: The agent to model, or several, which may coordinate.
        confidence: The chance, over the log, that every interval holds.
    """
    return opponent_from_play(graph, play, agents, confidence)


def shield_bundle(
    graph: ObservedGraph,
    abstraction: SafetyAbstraction,
    agent_id: str,
    *,
    opponent: LearnedOpponent | str = WORST_CASE_NAME,
) -> AgentBundle:
    """Label a graph for one agent, and bound the risk of each action within the time limit.

    The solution is cached on disk, under the graph, the labels, the agent and the opponent.

    Args:
        graph: From `exact_graph` or `learn_graph`.
        abstraction: What is unsafe.
        agent_id: The agent to protect.
        opponent: How the graph's other agents play: "worst-case", a model from `learn_opponent`,
            or the name of one of the task's scripted policies.

    Returns:
        A bundle with `least_risk`, `basis`, `confidence` and `assumptions`.
    """
    require_observed(graph)
    if agent_id in graph.others:
        raise InputError(f"{agent_id} was in others= when the graph was learned, so it has no say.")
    require_model(abstraction, graph.graph.agents, agent_id)
    return agent_bundle(graph, abstraction, agent_id, opponent_model(graph, agent_id, opponent))


def shield_black_box(
    env: ParallelEnv,
    bundle: AgentBundle,
    *,
    bound: float,
    fallback: int | None = None,
    mode: str = "mask",
    mask: str = "observation",
    on_forbidden: str = "replace",
) -> BudgetEnv:
    """`env` under a shield that keeps the chance of an unsafe episode within `bound`.

    That holds for any learner, with the bundle's confidence and on its assumptions. The result is
    a PettingZoo parallel environment with masks. It counts its `episodes`, `violations`,
    `interventions` and `fallbacks`.

    Args:
        env: The environment that the bundle's graph describes.
        bundle: From `shield_bundle`.
        bound: The greatest chance that an episode is unsafe for the bundle's agent.
        fallback: That agent's action in states that were never seen. It is required for a graph
            learned without a support. Where the environment forbids it, the first legal one is.
        mode: "mask", or "projection" to move a policy that is passed as probabilities.
        mask: Where each agent's int8 `action_mask` goes: "observation" or "info".
        on_forbidden: "replace" a forbidden action by an allowed one and count it, or "raise".

    Raises:
        NoShieldError: `bound` is below the bundle's `least_risk`.
    """
    if not isinstance(bundle, AgentBundle):
        raise InputError(f"Expected a bundle from shield_bundle, not a {type(bundle).__name__}.")
    return BudgetEnv(
        env, bundle, bound=bound, fallback=fallback, mode=mode, mask=mask, on_forbidden=on_forbidden
    )
