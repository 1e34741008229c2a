"""Playing under shields from views, judged on the true game: all plays, or many risky ones."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from shieldwall.game.joint_graph import EXPANDED, TERMINAL
from shieldwall.graph.shared import graph_of
from shieldwall.logic.monitor import REJECT, Monitor
from shieldwall.runtime.view_tables import LOST, SavedViews
from shieldwall.synthesis.explicit.masks import sides

MOVES = np.array([(0, -1), (0, 1), (-1, 0), (1, 0), (0, 0)])


def first_fault(game, saved):
    """What goes wrong on the game's whole graph under a shield, if anything, and the states met."""
    shield, monitor = SavedViews.read(saved), Monitor.from_formula(saved.claim["formula"])
    graph = graph_of(game, monitor)
    vectors, move = graph.states.astype(np.int32), monitor.table(graph.valuation(monitor.labels))
    found = np.column_stack(
        [graph.starts, move[0, graph.starts], shield.start(vectors[graph.starts])]
    )
    seen = set()
    while fresh := sorted(set(map(tuple, np.unique(found, axis=0).tolist())) - seen):
        seen.update(fresh)
        fresh = np.array(fresh)
        if (fresh[:, 1] == REJECT).any():
            return "violation", len(seen)
        if (fresh[:, 2:] == LOST).any():
            return "unforeseen step", len(seen)
        fresh = fresh[graph.kind[fresh[:, 0]] != TERMINAL]
        state, watched, nodes = fresh[:, 0], fresh[:, 1], fresh[:, 2:]
        assert (graph.kind[state] == EXPANDED).all()
        masks, agents = shield.masks(nodes), np.arange(len(game.agents))
        if not masks.any(axis=2).all():
            return "empty mask", len(seen)
        allowed, legal = masks[:, agents, graph.joint_actions].all(axis=2), graph.choice[state] >= 0
        viewed = sorted({agent for own in shield.agents for agent in own})
        if (masks & ~sides(legal, graph.action_counts))[:, viewed].any():
            return "illegal action", len(seen)
        source, joint = np.nonzero(allowed & legal)
        row = graph.row_start[state[source]] + graph.choice[state[source], joint]
        edges = graph.edge_start[row, None] + np.arange(np.diff(graph.edge_start).max())
        pair, place = np.nonzero(edges < graph.edge_start[row + 1, None])
        source, after = source[pair], graph.successor[edges[pair, place]]
        stepped = shield.advance(nodes[source], graph.joint_actions[joint[pair]], vectors[after])
        found = np.column_stack([after, move[watched[source], after], stepped])
    return None, len(seen)


class Tally(NamedTuple):
    steps: int
    episodes: int
    violations: int
    failures: int
    goals: int
    held_back: int  # steps on which some agent's first choice was forbidden


def player(env, scores, environments):
    """A function of (rounds, recklessness) that plays the best allowed action by `scores`.

    `scores(state, reckless, key)` is [agents, actions]. Each agent turns reckless at random
    and stays so for a few steps; how often is drawn for each episode, up to `recklessness`.
    """
    agents = len(env.game.agents)

    def begin(key, most):
        return env.reset(key), most * jax.random.uniform(key) ** 2, jnp.zeros(agents, bool)

    def step(carried, key, most):
        episode, rate, reckless = carried
        keys = jax.random.split(key, 4)
        change, mood = jax.random.uniform(keys[0], (2, agents))
        reckless = jnp.where(change < 0.25, mood < rate, reckless)
        wishes = scores(episode.state, reckless, keys[1])
        actions = jnp.where(env.allowed(episode), wishes, -jnp.inf).argmax(axis=1)
        episode, outcome = env.step(episode, actions, keys[2])
        over = outcome.terminated | outcome.truncated
        carried = jax.tree.map(
            lambda fresh, old: jnp.where(over, fresh, old),
            begin(keys[3], most),
            (episode, rate, reckless),
        )
        held_back = (actions != wishes.argmax(axis=1)).any()
        events = True, over, outcome.violation, outcome.failed, outcome.terminated, held_back
        return carried, jnp.array(events, jnp.int32)

    @jax.jit
    def play(rounds, most):
        def one_round(done, loop):
            keys = jax.random.split(jax.random.fold_in(jax.random.key(0), done), environments)
            carried, events = jax.vmap(step, (0, 0, None))(loop[0], keys, most)
            return carried, loop[1] + events.sum(axis=0)

        first = jax.vmap(begin, (0, None))(jax.random.split(jax.random.key(1), environments), most)
        return jax.lax.fori_loop(0, rounds, one_round, (first, jnp.zeros(6, jnp.int32)))[1]

    return lambda rounds, most: Tally(*play(rounds, float(most)).tolist())


def plate_scores(game):
    """Agents walk to their plate or the goal, and roam while the door ahead is shut.

    A reckless holder roams too, which takes it off its plate. A reckless runner makes for the goal
    whatever the doors do.
    """
    layout, agents = game.layout, np.arange(len(game.agents))
    distance = np.full((len(agents), layout.height + 2, layout.width + 2), 999.0)
    for agent, target in enumerate((*layout.plates, layout.goal)):
        rim, steps = {target}, 0
        while rim:
            for x, y in rim:
                distance[agent, y + 1, x + 1] = steps
            near = {(x + right, y + down) for x, y in rim for right, down in MOVES}
            rim = {
                (x, y)
                for x, y in near - layout.walls - set(layout.plates)
                if 0 <= x < layout.width and 0 <= y < layout.height
                if distance[agent, y + 1, x + 1] == 999
            }
            steps += 1

    def scores(state, reckless, key):
        x, y = state.x[:, None] + MOVES[:, 0], state.y[:, None] + MOVES[:, 1]
        noise = jax.random.uniform(key, x.shape)
        taken = ((x[..., None] == state.x) & (y[..., None] == state.y)).any(-1) & MOVES.any(1)
        ahead = jnp.asarray(distance)[agents[:, None], y + 1, x + 1]
        settled = ahead[:, -1:] == 0
        # The noise now and then sends an agent the wrong way, which clears a jam.
        eager = -ahead - 2 * taken + jnp.where(settled, 0, noise + 3 * (noise > 0.97))
        room = (state.y[:, None] <= np.array(layout.door_rows)).sum(axis=1)
        shut = ~jnp.stack([*game.open_doors(state), True])[room] & (room != agents)
        roaming = jnp.where(agents == agents[-1], shut & ~reckless, shut | reckless)
        return jnp.where(roaming[:, None], noise + MOVES.any(1), eager)

    return scores


def platoon_scores(game):
    """Cars act at random. A reckless one makes for whichever limit of its gap is nearer."""
    middle = (game.road.min_gap + game.road.max_gap) / 2

    def scores(state, reckless, key):
        push = jnp.where(state.gap < middle, 1.0, -1.0)[:, None] * np.arange(3)
        return jnp.where(reckless[:, None], push, jax.random.uniform(key, push.shape))

    return scores
