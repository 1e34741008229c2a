"""Games under a probabilistic shield, with the opponents that it assumes."""

from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from shieldwall.errors import InputError
from shieldwall.game.draw import draw_weighted
from shieldwall.game.game import Game, flatten
from shieldwall.game.opponent import Opponent, action_weights
from shieldwall.infer.learned_opponent import parse_learned
from shieldwall.limits import DEFAULT_LIMITS, Limits
from shieldwall.play.budget_shield import BudgetShield
from shieldwall.play.build import Arm
from shieldwall.play.episode import Episode, Opponents, ShieldedGame
from shieldwall.play.shield import Unshielded
from shieldwall.runtime.budget import Budgets
from shieldwall.runtime.lookup import Lookup
from shieldwall.runtime.saved import SavedShield, well_formed
from shieldwall.spec.obligations import compile_formula
from shieldwall.spec.request import Request
from shieldwall.spec.task import Task
from shieldwall.synthesis.certificate import certified_shield
from shieldwall.synthesis.risk.backend import certify_probabilistic
from shieldwall.synthesis.risk.opponents import named_opponent, read_request


class FixedOpponents(Opponents):
    """Agents that draw from one `Opponent`, each with a random stream of its own."""

    game: Game[Any] = eqx.field(static=True)
    opponent: Opponent = eqx.field(static=True)

    @classmethod
    def of(
        cls, game: Game[Any], opponent: Opponent | None, agents: Sequence[str]
    ) -> "FixedOpponents | None":
        scripted = tuple(agent in agents for agent in game.agents)
        return None if opponent is None else cls(scripted, game, opponent)

    def act(self, episode: Episode, key: Array) -> Int[Array, " agents"]:
        places = [place for place, scripted in enumerate(self.scripted) if scripted]
        weights = action_weights(self.game, self.opponent, episode.state, places)
        keys = jax.random.split(key, len(places)) if len(places) > 1 else key[None]
        drawn = jax.vmap(draw_weighted)(keys, weights)
        return jnp.zeros(len(self.scripted), jnp.int32).at[jnp.array(places)].set(drawn)


def probabilistic_arm(task: Task, options: Request) -> Arm:
    """With `shield="none"`, the same agents, opponent and count of violations, but no shield.

    Against the worst case nobody is scripted: the other agents learn too.
    """
    if options.shield == "probabilistic":
        saved = certified_shield(certify_probabilistic(task, options))
        return budget_arm(task, saved, limits=options.limits)
    game, request = task.game, read_request(task, options)
    monitor = compile_formula(task, request.formula, options.limits)
    opponents = FixedOpponents.of(game, request.opponent, request.others)
    return Arm("none", ShieldedGame(Unshielded(game), monitor, opponents))


def budget_arm(
    task: Task, saved: SavedShield, *, plays: str | None = None, limits: Limits = DEFAULT_LIMITS
) -> Arm:
    """The arm that runs a saved shield. It takes the claim on trust.

    The opponent is the one that the shield was built against. A model learned from outside
    data does not say who that was, so `plays` must then name a scripted policy.
    """
    game, claim, budgets = task.game, saved.claim, Budgets.from_saved(saved)
    if budgets.horizon is not None and budgets.horizon < game.max_steps:
        raise InputError(
            f"The shield covers {budgets.horizon} steps, but an episode can last {game.max_steps}."
        )
    shielded = {game.agents[agent] for table in budgets.tables for agent in table.agents}
    with well_formed():
        name, others = claim["opponent"]["name"], list(claim["opponent"]["agents"])
        as_claimed = bool(claim["formula"]) and (plays in (None, name) or not others)
        shield, opponent = BudgetShield.of(game, budgets, as_claimed=as_claimed), None
        if plays is not None:
            opponent = named_opponent(task, plays)
            others = [agent for agent in game.agents if agent not in shielded]
        elif "opponent_weights" in saved.arrays:
            opponent = _from_table(game, name, others, shield.states, saved)
        elif others and ("opponent_intervals" not in saved.arrays or parse_learned(name)):
            opponent = named_opponent(task, name)
        if others and opponent is None:
            raise InputError(
                f"The shield assumes that {' and '.join(map(str, others))} will keep playing as "
                f"{name!r} says, and the task has no such opponent. Use it around the real "
                "environment."
            )
    monitor = compile_formula(task, claim["formula"] or task.formula(), limits)
    opponents = FixedOpponents.of(game, opponent, others)
    return Arm(claim["name"], ShieldedGame(shield, monitor, opponents), claim["basis"])


def _from_table(
    game: Game[Any], name: str, agents: list[str], states: Lookup, saved: SavedShield
) -> Opponent:
    """Playing from the table keeps a network's rounding from departing from what was certified."""
    table = saved.arrays["opponent_weights"]

    def weights(state: Any, agent: int) -> Array:
        own = table[:, agents.index(game.agents[agent]), : game.action_counts[agent]]
        number = states.find(flatten(state))
        return jnp.where(number < 0, 1, jnp.asarray(own)[number])

    return Opponent(name, weights, scripted=False)
