"""Playing a saved shield from views on the true game, whose rules may have changed since."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from shieldwall.game.game import Game
from shieldwall.game.sampling import Facts, Sampler, draw_persistent
from shieldwall.logic.monitor import REJECT, Monitor
from shieldwall.runtime.view_tables import LOST, SavedViews


def play_shape(game: Game[Any]) -> tuple[int, int]:
    """How many episodes run side by side, and for how long: a view may fail only late in one."""
    rounds = min(max(game.max_steps, 100), 2000)
    return 512 if rounds <= 200 else 128, rounds


def fault_in_play(game: Game[Any], shield: SavedViews, goals: Sequence[Monitor]) -> str | None:
    """What goes wrong in random play within the masks, judged on the true labels, if anything."""
    names = list(dict.fromkeys(label for goal in goals for label in goal.labels))
    count, rounds = play_shape(game)
    sampler, rng = Sampler(game, names, count), np.random.default_rng(0)
    viewed = sorted({agent for agents in shield.agents for agent in agents})

    def watch(memory: np.ndarray, facts: Facts) -> np.ndarray:
        after = np.empty_like(memory)
        for i, goal in enumerate(goals):
            moves = goal.table(facts.truth[:, list(map(names.index, goal.labels))])
            after[:, i] = moves[memory[:, i], np.arange(len(memory))]
        return after

    def fault(facts: Facts, nodes: np.ndarray, memory: np.ndarray) -> str | None:
        for _, view in np.argwhere(nodes == LOST)[:1]:
            return f"the game made a step that {shield.names[view]} does not foresee"
        for _, goal in np.argwhere(memory == REJECT)[:1]:
            return f"{goals[goal].formula} was violated"
        masks = shield.masks(nodes[~facts.terminal])
        if not masks.any(axis=2).all():
            return "a view ended while the game went on"
        if (masks & ~facts.available[~facts.terminal])[:, viewed].any():
            return "an illegal action was allowed"
        return None

    facts = sampler.starts()
    nodes = shield.start(facts.states)
    memory = watch(np.zeros((len(nodes), len(goals)), np.int32), facts)
    found, live = fault(facts, nodes, memory), ~facts.terminal
    starts = [field[live] for field in (facts.states, facts.available, nodes, memory)]
    if found or not live.any():
        return found
    players = [np.resize(field, (count, *field.shape[1:])) for field in starts]
    actions = np.zeros((count, len(game.agents)), np.int32)
    for _ in range(rounds):
        states, available, nodes, memory = players
        actions = draw_persistent(shield.masks(nodes) & available, actions, rng)
        facts = sampler.step(states, actions, rng)
        nodes, memory = shield.advance(nodes, actions, facts.states), watch(memory, facts)
        if found := fault(facts, nodes, memory):
            return found
        players = [np.array(field) for field in (facts.states, facts.available, nodes, memory)]
        fresh = rng.integers(len(starts[0]), size=facts.terminal.sum())
        for field, start in zip(players, starts, strict=True):
            field[facts.terminal] = start[fresh]
    return None
