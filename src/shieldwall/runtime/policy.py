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
    """

    kind: str
    mean: np.ndarray
    scale: np.ndarray
    limit: float
    networks: tuple[Layers, ...]
    factors: np.ndarray

    def probabilities(self, inputs: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """float64 [actions]: 0 wherever the bool `mask` is false."""
        scaled = np.clip((inputs - self.mean) * self.scale, -self.limit, self.limit)
        scores = (self.factors[:, None] * [self._scores(n, scaled) for n in self.networks]).sum(0)
        allowed, shares = np.flatnonzero(mask), np.zeros(len(mask))
        if self.kind == "greedy":
            shares[allowed[scores[allowed].argmax()]] = 1
        else:
            shares[allowed] = np.exp(scores[allowed] - scores[allowed].max())
        return shares / shares.sum()

    def _scores(self, layers: Layers, x: np.ndarray) -> np.ndarray:
        activation = _normalised_relu if self.kind == "greedy" else _tanh
        for depth, (weight, bias) in enumerate(layers):
            x = (activation(x) if depth else x) @ weight + bias
        return x[:1] + x[1:] if self.kind == "greedy" else x

    def to_arrays(self) -> dict[str, np.ndarray]:
        arrays = {"mean": self.mean, "scale": self.scale, "factors": self.factors}
        for number, layers in enumerate(self.networks):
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
        networks, fits = [], mean.ndim == factors.ndim == 1 and scale.shape == mean.shape
        for number in range(len(factors)):
            layers, shape = [], mean.shape
            for depth in takewhile(lambda d, n=number: f"{n}/{d}/bias" in arrays, count()):  # type: ignore[misc]
                weight, bias = arrays[f"{number}/{depth}/weight"], arrays[f"{number}/{depth}/bias"]
                fits, shape = fits and weight.shape == shape + bias.shape[:1], bias.shape
                layers.append((weight, bias))
            fits = fits and bool(layers) and shape == (actions + (kind == "greedy"),)
            networks.append(tuple(layers))
        policy = cls(
            kind=kind, mean=mean, scale=scale, limit=limit, networks=(*networks,), factors=factors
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
