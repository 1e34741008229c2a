"""Where a run's training begins: at its checkpoint, or with the weights of an earlier run."""

import math
from typing import NamedTuple

import jax
import numpy as np

from shieldwall.errors import InputError
from shieldwall.experiments.folder import CHECKPOINT, WEIGHTS, RunFolder
from shieldwall.experiments.tally import Rows, Tally
from shieldwall.experiments.trees import read_tree
from shieldwall.game.game import flatten
from shieldwall.learn.program import TrainingState, Weights
from shieldwall.learn.trainer import Trainer
from shieldwall.play.episode import Episode, ShieldedGame
from shieldwall.runtime.views import ViewLayout
from shieldwall.xla import generator


class Checkpoint(NamedTuple):
    state: TrainingState
    sums: np.ndarray
    seconds: np.ndarray
    losses: np.ndarray  # the first format has none

    @property
    def tally(self) -> Tally:
        return Tally(self.sums, self.losses)


def beginning(
    folder: RunFolder, trainer: Trainer, rows: Rows, fresh: TrainingState, init: Weights | None
) -> Checkpoint:
    """`fresh` is the state in which the folder's seed would begin from nothing."""
    tally, seconds, earlier = rows.empty(), 0.0, folder.earlier
    if earlier is not None:
        try:
            ended = earlier.require_result()
            init = read_tree(earlier.path / WEIGHTS, trainer.blank_weights)
            tally, seconds = rows.continued(earlier.metrics()), ended.seconds
        except KeyError as error:
            raise InputError(f"The metrics in {str(earlier.path)!r} lack {error}.") from None
        fresh = fresh._replace(update=jax.device_put(np.int32(ended.steps // rows.batch)))
    if init is not None:
        fresh = trainer.with_weights(fresh, init)
    blank = Checkpoint(fresh, tally.sums, np.array(seconds), tally.losses)
    return _resumed(folder, trainer, blank) if (folder.path / CHECKPOINT).exists() else blank


def _resumed(folder: RunFolder, trainer: Trainer, blank: Checkpoint) -> Checkpoint:
    path = folder.path / CHECKPOINT
    try:
        found = read_tree(path, blank, folder.record.mark, optional=(".losses",))
        # The first format has no mark. Its key tells the seed, if JAX has the same generator.
        keyed = folder.record.mark is None and generator().startswith("philox")
        if keyed and not np.array_equal(found.state.key, blank.state.key):
            raise InputError(f"{str(path)!r} belongs to another seed.")
        update, batch = int(found.state.update), trainer.settings.batch
        counted = found.sums[:, 0].sum() == update * batch and np.isfinite(found.sums).all()
        if not (counted and update <= trainer.updates and 0 <= found.seconds < math.inf):
            raise InputError(f"{str(path)!r} is damaged: its counts do not add up.")
    except InputError as error:
        raise InputError(f"{error} Delete it to train this seed from the start.") from None
    if _knows(trainer.env, found.state.runner.episodes):
        return found
    # Other views numbered these nodes. All that was learnt stays, and the episodes begin anew.
    runner = blank.state.runner._replace(selector=found.state.runner.selector)
    return found._replace(state=found.state._replace(runner=runner))


def _knows(env: ShieldedGame, episodes: Episode) -> bool:
    """Whether each view's node stands for the state that its episode is in."""
    layout = env.shield.layout
    if not isinstance(layout, ViewLayout):
        return True
    keys = layout.views.projection.keys(np.asarray(jax.vmap(flatten)(episodes.state))).T
    places = zip(layout.views.tables, np.asarray(episodes.memory).T, keys, strict=True)
    return all(
        nodes.max() < len(table.keys) and (table.keys[nodes] == own).all()
        for table, nodes, own in places
    )
