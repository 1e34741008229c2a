"""Learning a graph by playing a black box."""

import math
from array import array
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from shieldwall.errors import InputError, LimitError
from shieldwall.infer.black_box import BlackBox, Policies, require_graph_agents
from shieldwall.infer.confidence import miss_chance, unseen_mass
from shieldwall.infer.intervals import Tally, open_graph, supported_graph
from shieldwall.infer.stationarity import timed_step
from shieldwall.limits import Limits
from shieldwall.runtime.actions import combinations
from shieldwall.spec.observed import NO_NODE, Key, Moment, Nodes, ObservedGraph, SeenNodes

# The share of the chance to be wrong that goes to the bound on unseen start states.
_START_SHARE = 0.1
# So many endings of one kind, all at the same step, are taken for a time limit.
_SUSPECT_ENDINGS = 20


class Rollouts:
    """Episodes of a black box. Agents without a policy in `explore` play at random."""

    def __init__(
        self, box: BlackBox, explore: Policies, *, episodes: int, confidence: float, seed: int
    ) -> None:
        self._box, self._explore = box, explore
        self._episodes, self._seed = episodes, seed
        self._confidence, self._miss = confidence, miss_chance(confidence)

    def _steps(
        self, locate: Callable[[Moment], int], nodes: Nodes, tally: Tally
    ) -> Iterator[tuple[int, int, int]]:
        """Counts each step, and yields its node, its successor and its row's distinct outcomes."""
        box, log = self._box, array("q")
        # The environment may seed numpy with the same number, and must not share these draws.
        rng = np.random.default_rng(np.random.SeedSequence(self._seed, spawn_key=(0x1EA2,)))
        for episode in range(self._episodes):
            box.reset(None if episode else self._seed)
            node = locate(box.moment)
            tally.start(node)
            while box.acting:
                actions = {
                    a: box.choose(a, self._explore.get(a, "random"), rng) for a in box.acting
                }
                joint = 0
                for agent, count in zip(box.agents, box.action_counts, strict=True):
                    joint = joint * count + actions.get(agent, 0)
                box.step(actions, rng)
                after = locate(box.moment)
                log.extend((node, joint, box.time, after, bool(box.terminated)))
                yield node, after, tally.step(node, joint, after)
                node = after
        _refuse_hidden_clock(nodes, np.array(log).reshape(-1, 5))

    def _assumptions(self, tally: Tally) -> tuple[str, ...]:
        steps = sum(sum(row.values()) for row in tally.rows.values())
        stays = f"The environment stays as it was in {self._episodes:,} episodes ({steps:,} steps)."
        if not self._box.others:
            return (stays,)
        return stays, (
            f"The policy of {' and '.join(map(str, self._box.others))} is part of the game: it "
            "depends on the node alone and does not change."
        )

    def with_support(self, support: ObservedGraph) -> ObservedGraph:
        """The probabilities of `support`'s edges."""
        box, tally = self._box, Tally()
        require_graph_agents(box, support.graph.agents, support.graph.action_counts)

        def locate(moment: Moment) -> int:
            node = support.nodes.find(moment)
            if node == NO_NODE:
                raise InputError(
                    f"The environment showed {dict(moment.observations)}, which is no state of "
                    "the declared support. Correct the support, or learn without one."
                )
            return node

        for _ in self._steps(locate, support.nodes, tally):
            pass
        graph = supported_graph(support.graph, tally, agents=box.agents, miss=self._miss)
        return replace(
            support,
            graph=replace(graph, max_steps=box.max_steps),
            others=box.others,
            confidence=self._confidence,
            assumptions=(
                *support.assumptions,
                "The declared support has every start state and every successor.",
                *self._assumptions(tally),
            ),
        )

    def without_support(
        self, key: Key | None, max_successors: int, limits: Limits
    ) -> ObservedGraph:
        """The nodes that play meets, and a phantom for all that it does not."""
        box, tally, nodes = self._box, Tally(), SeenNodes(key)
        width = math.prod(box.action_counts)
        most = min(limits.max_states, limits.max_edges // width)
        masks: dict[int, list[list[int]]] = {}
        earliest: dict[int, int] = {}
        endings: Counter[tuple[int, int, int]] = Counter()

        def locate(moment: Moment) -> int:
            node = nodes.add(moment)
            if node >= most:
                raise LimitError(
                    f"Play has met more than {most:,} states, with {width:,} joint actions each. "
                    "Pass a key= that leaves out what does not matter, or raise max_states."
                )
            if box.acting:
                now = [box.masks[a].tolist() for a in box.acting]
                if masks.setdefault(node, now) != now:
                    raise InputError(
                        f"In the state {nodes.key(node)!r} the environment gave the masks "
                        f"{masks[node]}, and later {now}. So that is not its whole state: put "
                        "what decides the masks into the observations, and into key= if given."
                    )
                earliest[node] = min(earliest.get(node, box.time), box.time)
            return node

        for node, after, outcomes in self._steps(locate, nodes, tally):
            if outcomes > max_successors:
                raise InputError(
                    f"One joint action in the state {nodes.key(node)!r} has led to {outcomes} "
                    f"different states, but max_successors is {max_successors}. Raise it to the "
                    "most that the rules allow, counting the choices of the agents in others=."
                )
            if not box.moment.playing:
                endings[node, after, box.time] += 1
        _refuse_hidden_time_limit(nodes, endings, earliest)

        starts = len(tally.starts)
        unseen = unseen_mass(starts, tally.streak, self._miss * _START_SHARE)
        graph = open_graph(
            tally,
            np.array([self._available(nodes, n, masks.get(n)) for n in range(len(nodes))]),
            agents=box.agents,
            action_counts=box.action_counts,
            max_steps=box.max_steps,
            max_successors=max_successors,
            miss=self._miss * (1 - _START_SHARE),
        )
        return ObservedGraph(
            graph=graph,
            nodes=nodes,
            others=box.others,
            unseen_start=unseen,
            confidence=self._confidence,
            assumptions=(
                f"Nodes are keyed by {'the given key' if key else 'all observations together'}, "
                "taken to be a Markov state: what follows does not depend on the past or the time.",
                f"No joint action has more than {max_successors} successors in any state.",
                "Episodes start independently, from one distribution. The chance of a start that "
                f"was never seen, at most {unseen:.2g}, is part of the risk.",
                *self._assumptions(tally),
            ),
        )

    def _available(self, nodes: SeenNodes, node: int, masks: list[list[int]] | None) -> np.ndarray:
        """bool [joint actions]. Without masks, the node was only ever met at the time limit."""
        box, given = self._box, iter(masks or ())
        plays = [nodes.plays(node, agent) for agent in box.agents]
        own = [
            np.array(next(given, [1] * count), bool) if playing else np.arange(count) == 0
            for playing, count in zip(plays, box.action_counts, strict=True)
        ]
        return combinations(own, box.action_counts).ravel() & any(plays)


def _refuse_hidden_clock(nodes: Nodes, steps: np.ndarray) -> None:
    """`steps` is int [steps, 5]: node, joint action, time, successor, and whether a game ended."""
    node, joint, time, after, ended = steps.T
    row = np.unique(node * (joint.max(initial=0) + 1) + joint, return_inverse=True)[1]
    for outcome in ended, after:
        if (step := timed_step(row, time, outcome)) is None:
            continue
        where = f"In the state {nodes.key(int(node[step]))!r}"
        if outcome is ended and ended[step]:
            raise InputError(
                f"{where}, episodes terminate at step {time[step]} far more often than at others. "
                "That is a time limit: report it as a truncation alone, or let agents see the time."
            )
        raise InputError(
            f"{where}, what follows at step {time[step]} is not what follows at other steps. So "
            "that is not the whole state: put what is missing, such as the time, into the "
            "observations, and into key= if given."
        )


def _refuse_hidden_time_limit(
    nodes: SeenNodes, endings: Mapping[tuple[int, int, int], int], earliest: Mapping[int, int]
) -> None:
    """A time limit reported as a termination would pass for a chance to end safely at any step.

    This pools all states, and so notices one where each has too few samples to show a clock.
    """
    ongoing = set(map(nodes.key, earliest))
    by_time: Counter[int] = Counter()
    for (node, after, time), count in endings.items():
        if nodes.key(after) in ongoing and earliest[node] < time - 1:
            by_time[time] += count
    if len(by_time) == 1 and by_time.total() >= _SUSPECT_ENDINGS:
        raise InputError(
            f"Episodes terminate at step {next(iter(by_time))} in states where they otherwise go "
            "on. That is a time limit: report it as a truncation, or let agents see the time."
        )
