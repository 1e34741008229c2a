"""A kind of shield from outside the package: the same actions are banned in every state."""

from dataclasses import dataclass
from itertools import product
from types import SimpleNamespace

import numpy as np

import shieldwall as sw
from shieldwall.graph.shared import graph_of
from shieldwall.runtime.layout import Unshielded
from shieldwall.runtime.layouts import LAYOUTS
from shieldwall.runtime.saved import SavedShield
from shieldwall.synthesis.backends import BACKENDS, Backend
from shieldwall.synthesis.certificate import claim_about


def check(task, saved, limits):
    """For formulas without memory: no edge within the masks may lead to a violation."""
    graph, masks = graph_of(task.game), saved.arrays["masks"]
    monitor = sw.Monitor.from_formula(saved.claim["formula"])
    edges = (edge for state in range(graph.state_count) for edge in graph.edges(state))
    reached = {e.successor for e in edges if all(map(masks.item, enumerate(e.joint_action)))}
    bad = [s for s in reached if monitor.first_violation([graph.true_labels(s)]) is not None]
    return sw.Verdict(all([not bad, *masks.any(1)]), "proved", f"{len(bad)} states violate it.")


@dataclass(frozen=True, eq=False, kw_only=True)
class Bans(Unshielded):
    checker = check
    masks: np.ndarray

    @classmethod
    def read(cls, saved):
        counts = tuple(saved.claim["action_counts"])
        return cls(action_counts=counts, certain=True, masks=saved.arrays["masks"])

    def allowed(self, memory, reading, xp):
        return reading.available & self.masks


def certify(spec):
    about = {"name": "bans", "basis": "proved", "formula": spec.formula}
    claim, counts = claim_about(spec.task, layout="bans", **about), spec.task.game.action_counts
    for bits in product([True, False], repeat=len(counts) * max(counts)):
        masks = np.reshape(bits, (len(counts), -1))
        saved = SavedShield(claim | {"best_return": None}, {"masks": masks})
        if check(spec.task, saved, spec.request.limits):
            return sw.Certificate(**about, _shield=saved)
    return sw.Certificate(**about, counterexample=sw.Counterexample("No bans are enough."))


LAYOUTS["bans"] = Bans
BACKENDS["bans"] = Backend({"bans": ()}, SimpleNamespace(certify=certify))

rules = {"step": lambda s, a: [(1, min(a), a)], "labels": lambda s: {"crash": s == 1}}
game = sw.PythonGame(agents={"a": 2, "b": 2}, starts=[0], max_steps=4, **rules)
task = sw.Task(game, formulas={"safe": "G !crash"})
