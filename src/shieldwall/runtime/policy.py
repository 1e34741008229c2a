"""One agent's trained policy, evaluated with numpy alone."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import count, takewhile
from typing import Any

import numpy as np

Layers = tuple[tuple[np.ndarray, np.ndarray], ...]


@dataclass(frozen=True, eq=False, kw_only=True)
class Policy:
    """Standardises its input, and gives the final policy of the learner that made it.

    Attributes:
        kind: "softmax" of one tanh network's outputs, or "greedy" in the weighted sum of the
            action values of networks with layer normalisation and ReLU.
        mean, scale: float32 [inputs]. An input becomes `(input - mean) * scale`, up to ±`limit`.
        networks: For each, its layers' float32 weights [inputs, outputs] and biases [outputs].
            Action values are a state's value, which comes first, plus each action's advantage.
        factors: float32 [networks]: the weights of that sum.
        memory: A gated recurrent unit's two layers, or none. They map the input, and the unit's
            state, to its reset gate, keep gate and candidate. The networks read that state after
            the input.
    """

    kind: str
    mean: np.ndarray
    scale: np.ndarray
    limit: float
    networks: tuple[Layers, ...]
    factors: np.ndarray
    memory: Layers = ()

    @property
    def blank(self) -> np.ndarray:
        """What it holds when an episode begins. That is empty if it has no memory."""
        return np.zeros(len(self.memory[1][0]) if self.memory else 0, np.float32)

    def step(
        self, inputs: np.ndarray, mask: np.ndarray, held: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """float64 [actions], 0 wherever the bool `mask` is false; and what it holds afterwards."""
        scaled = np.clip((inputs - self.mean) * self.scale, -self.limit, self.limit)
        if self.memory:
            held = self._remember(scaled, held)
            scaled = np.concatenate([scaled, held])
        scores = (self.factors[:, None] * [self._scores(n, scaled) for n in self.networks]).sum(0)
        allowed, shares = np.flatnonzero(mask), np.zeros(len(mask))
        if self.kind == "greedy":
            shares[allowed[scores[allowed].argmax()]] = 1
        else:
            shares[allowed] = np.exp(scores[allowed] - scores[allowed].max())
        return shares / shares.sum(), held

    def _remember(self, scaled: np.ndarray, held: np.ndarray) -> np.ndarray:
        given, own = (
            (x @ weight + bias).reshape(3, -1)
            for x, (weight, bias) in zip((scaled, held), self.memory, strict=True)
        )
        reset, keep = 0.5 + 0.5 * _tanh(0.5 * (given[:2] + own[:2]))
        return keep * held + (1 - keep) * _tanh(given[2] + reset * own[2])

    def _scores(self, layers: Layers, x: np.ndarray) -> np.ndarray:
        activation = _normalised_relu if self.kind == "greedy" else _tanh
        for depth, (weight, bias) in enumerate(layers):
            x = (activation(x) if depth else x) @ weight + bias
        return x[:1] + x[1:] if self.kind == "greedy" else x

    def to_arrays(self) -> dict[str, np.ndarray]:
        arrays = {"mean": self.mean, "scale": self.scale, "factors": self.factors}
        for number, layers in (*enumerate(self.networks), ("memory", self.memory)):
            for depth, (weight, bias) in enumerate(layers):
                arrays |= {f"{number}/{depth}/weight": weight, f"{number}/{depth}/bias": bias}
        return arrays

    @classmethod
    def from_arrays(
        cls, arrays: Mapping[str, np.ndarray], kind: str, limit: Any, actions: int
    ) -> "Policy":
        """The inverse of `to_arrays`, which checks every shape."""
        if kind not in ("softmax", "greedy") or not 0 < limit < np.inf:
            raise ValueError("its policy is of an unknown kind")
        if not all(a.dtype == np.float32 and np.isfinite(a).all() for a in arrays.values()):
            raise ValueError("its weights are not all finite float32 numbers")
        mean, scale, factors = arrays["mean"], arrays["scale"], arrays["factors"]
        fits = mean.ndim == factors.ndim == 1 and scale.shape == mean.shape

        def read(name: object) -> Layers:
            depths = takewhile(lambda depth: f"{name}/{depth}/bias" in arrays, count())
            return tuple((arrays[f"{name}/{d}/weight"], arrays[f"{name}/{d}/bias"]) for d in depths)

        networks, memory, width = tuple(map(read, range(len(factors)))), read("memory"), 0
        if memory:
            width = memory[0][1].size // 3
            shapes = [((inputs, 3 * width), (3 * width,)) for inputs in (mean.size, width)]
            fits = fits and [(weight.shape, bias.shape) for weight, bias in memory] == shapes
        for layers in networks:
            shape: tuple[int, ...] = (mean.size + width,)
            for weight, bias in layers:
                fits, shape = fits and weight.shape == shape + bias.shape[:1], bias.shape
            fits = fits and bool(layers) and shape == (actions + (kind == "greedy"),)
        policy = cls(
            kind=kind,
            mean=mean,
            scale=scale,
            limit=limit,
            networks=networks,
            factors=factors,
            memory=memory,
        )
        if not (fits and networks) or policy.to_arrays().keys() != arrays.keys():
            raise ValueError("the layers of its policy do not fit together")
        return policy


def _tanh(x: np.ndarray) -> np.ndarray:
    """The continued fraction that training uses, which differs from tanh by up to 1e-4."""
    x = np.clip(x, -4.97, 4.97)
    s = x * x
    return x * (135135 + s * (17325 + s * (378 + s))) / (135135 + s * (62370 + s * (3150 + s * 28)))


def _normalised_relu(x: np.ndarray) -> np.ndarray:
    centred = x - x.mean()
    return np.maximum(centred / np.sqrt((centred**2).mean() + 1e-5), 0)
