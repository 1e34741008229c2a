"""The opponent that a saved probabilistic shield assumes, and what the file says of it."""

import math
import re
from itertools import product
from typing import Any

import jax
import numpy as np

from shieldwall.check.outcomes import UNIT, Vector, exact
from shieldwall.check.verdict import require
from shieldwall.game.opponent import Opponent, action_weights
from shieldwall.runtime.assumptions import (
    DEFAULT_CONFIDENCE,
    UNKNOWN_IS_UNSAFE,
    WORST_CASE_NAME,
    assumption_texts,
    counted_assumption,
)
from shieldwall.runtime.saved import SavedShield
from shieldwall.spec.task import Task

# For each joint action of the modelled agents, its least and greatest weight; and their total.
Weights = tuple[dict[Vector, tuple[int, int]], int]


class AssumedOpponent:
    """The task's scripted policy of the claimed name, or a stored model that agrees with it.

    Only a stored table whose name the task lacks, a trained policy's, has nothing to agree with.
    """

    def __init__(self, task: Task, saved: SavedShield) -> None:
        game, self._claim = task.game, saved.claim
        self.name, self._agents = self._claim["opponent"]["name"], self._claim["opponent"]["agents"]
        self.places = [i for i, agent in enumerate(self._claim["agents"]) if agent in self._agents]
        self._table = saved.arrays.get("opponent_weights")
        self._intervals = saved.arrays.get("opponent_intervals")
        self.learned = self._intervals is not None
        self._joints = list(product(*(range(game.action_counts[i]) for i in self.places)))
        watched = re.fullmatch(r"learned:(.+?):([0-9]{1,18})(:[0-9]{1,18})?", self.name)
        self._most_counted = int(watched[2]) * game.max_steps if watched else 0
        self._truth = watched[1] if watched else self.name
        self._known = self._truth in task.opponents
        require(
            self._agents == [self._claim["agents"][i] for i in self.places],
            "Its opponent's agents are not the game's, in their order.",
        )
        require(
            self.learned == bool(watched), f"Its model of {self.name!r} does not fit that name."
        )
        require(
            self._known or self._table is not None or not self.places,
            f"The task has no opponent {self._truth!r}.",
        )

        def scripted(vector: Any) -> Any:
            opponent = Opponent(self._truth, task.opponents[self._truth])
            return action_weights(game, opponent, game.unflatten(vector), self.places)

        self._scripted = jax.jit(scripted)

    def __str__(self) -> str:
        if not self.places:
            return "any opponent"
        if self.learned:
            return f"the stored model of {self.name!r}, which contains the task's {self._truth!r}"
        if self._known:
            return f"the task's {self.name!r}"
        return f"the stored model of {self.name!r}, which is taken on trust"

    def weights(self, number: int, state: Vector) -> Weights:
        """In the file's state `number`."""
        if not self.places:
            return self._drawn([])
        if self._table is not None and not self._known:
            return self._drawn(self._table[number].tolist())
        rows = self._scripted(np.array(state, np.int32)).tolist()
        require(
            all(min(row) >= 0 and sum(row) < 2**31 for row in rows),
            f"In the state {state}, the weights of {self._truth!r} are out of range.",
        )
        true, whole = ends, total = self._drawn(rows)
        if self._table is not None:
            ends, total = self._drawn(self._table[number].tolist())
        elif self._intervals is not None:
            pairs = [(exact(low), exact(high)) for low, high in self._intervals[number].tolist()]
            ends, total = dict(zip(self._joints, pairs, strict=True)), UNIT
        require(
            all(
                low * whole <= true[j][0] * total <= high * whole for j, (low, high) in ends.items()
            ),
            f"In the state {state}, the task's {self._truth!r} plays otherwise than the stored "
            "model of it allows.",
        )
        return ends, total

    def _drawn(self, rows: list[list[int]]) -> Weights:
        shares = {
            j: math.prod(row[a] for row, a in zip(rows, j, strict=True)) for j in self._joints
        }
        return {j: (share, share) for j, share in shares.items()}, sum(shares.values())

    def check_words(self) -> None:
        """People go by the name, the confidence and the assumptions, so these must be right."""
        claim, name = self._claim, self.name
        require(
            claim["name"] == f"probabilistic:{name}"
            and (name != WORST_CASE_NAME) == bool(self.places),
            f"Its name, {claim['name']!r}, does not fit its opponent model.",
        )
        confidence = DEFAULT_CONFIDENCE if self.learned else 1.0
        require(
            claim["confidence"] == confidence,
            f"It states the confidence {claim['confidence']}, and its model has {confidence}.",
        )
        # That one is true of every shield, and only said where there is such a state.
        stated, needed = set(claim["assumptions"]) - {UNKNOWN_IS_UNSAFE}, set()
        for budget in claim["budgets"]:
            needed |= set(
                assumption_texts(
                    exact=True,
                    frontier=False,
                    opponent=name,
                    modelled=self._agents,
                    learned=self.learned,
                    free=[a for a in claim["agents"] if a not in budget["agents"] + self._agents],
                    horizon=claim["horizon"],
                )
            )
        if self.learned:
            found = re.search(r"^The ([0-9][0-9,]{0,30}) counted", "\n".join(sorted(stated)), re.M)
            count = min(int(found[1].replace(",", "")) if found else 0, self._most_counted)
            needed.add(counted_assumption(count, self._agents))
        for text in sorted(stated ^ needed):
            require(text in stated, f"It does not state the assumption: {text}")
            require(text in needed, f"It states an assumption that is not its own: {text}")
