"""Small networks with rectifiers, and their optimiser. A layer is an (inputs + 1, outputs) matrix, bias last."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from napari_mmreg.learning.statistics import chain, whitening
from napari_mmreg.parallel import kernel, map_items

Layers = list[np.ndarray]
AnyBatch = TypeVar("AnyBatch", bound=Sequence[np.ndarray])

_RATE, _DECAY, _WARM_UP = 0.015, 0.05, 50
_STEPS_PER_BASIS = 40
_SHARDS = 2  # batches a step, each on a thread of its own


@kernel
def _rectify(values: np.ndarray, bias: np.ndarray) -> None:
    for i in range(len(values)):
        for k in range(len(bias)):
            values[i, k] = max(values[i, k] + bias[k], np.float32(0))


@kernel
def _gate(gradient: np.ndarray, activations: np.ndarray) -> None:
    for i in range(len(gradient)):
        for k in range(gradient.shape[1]):
            gradient[i, k] = gradient[i, k] if activations[i, k] > 0 else np.float32(0)


def activations(layers: Layers, features: np.ndarray) -> list[np.ndarray]:
    """Each layer's input, then the last one's output, with a row for each vector of (..., count) features."""
    values = [features.reshape(-1, features.shape[-1])]
    for layer in layers[:-1]:
        values.append(values[-1] @ layer[:-1])
        _rectify(values[-1], layer[-1])
    return [*values, values[-1] @ layers[-1][:-1] + layers[-1][-1]]


def backpropagate(layers: Layers, values: list[np.ndarray], slope: np.ndarray) -> Layers:
    """Each layer's gradient, from the `activations` and the loss's `slope` at the outputs."""
    gradients, ones = [], np.ones(len(slope), np.float32)
    for index in reversed(range(len(layers))):
        gradients.append(np.vstack([values[index].T @ slope, ones @ slope]))
        if index:
            slope = slope @ layers[index][:-1].T
            _gate(slope, values[index])
    return gradients[::-1]


class _Descent:
    """Adam for one layer, in the eigenvectors of its gradients' covariance by rows and by columns.

    There the weights are nearly independent, so that it needs about a quarter of plain Adam's steps.
    """

    def __init__(self, weights: np.ndarray) -> None:
        self.weights, self._steps = weights, 0
        self._covariances = [np.zeros((size, size), np.float32) for size in weights.shape]
        self._bases = [np.eye(size, dtype=np.float32) for size in weights.shape]
        self._mean, self._square = np.zeros_like(weights), np.zeros_like(weights)

    def step(self, gradient: np.ndarray, rate: float) -> None:
        self._steps += 1
        early = self._steps < _STEPS_PER_BASIS
        if early or self._steps % 2:
            for covariance, rows in zip(self._covariances, (gradient, gradient.T), strict=True):
                covariance *= 0.97
                covariance += rows @ rows.T
        if self._steps % _STEPS_PER_BASIS == 0 or (early and self._steps in (1, 4, 16)):
            self._turn([np.linalg.eigh(covariance)[1] for covariance in self._covariances])
        left, right = self._bases
        turned = left.T @ gradient @ right
        self._mean += 0.1 * (turned - self._mean)
        self._square += 0.02 * (turned * turned - self._square)
        self.weights -= rate * (left @ (self._mean / (np.sqrt(self._square) + 1e-8)) @ right.T + _DECAY * self.weights)

    def _turn(self, bases: list[np.ndarray]) -> None:
        left, right = (old.T @ new for old, new in zip(self._bases, bases, strict=True))
        self._mean, self._square = left.T @ self._mean @ right, (left * left).T @ self._square @ (right * right)
        self._bases = bases


class _Learner:
    """One network's weights. The first layer's are for whitened features, which converges sooner."""

    def __init__(self, samples: np.ndarray, widths: Sequence[int], rng: np.random.Generator) -> None:
        self._whitening = whitening(samples, 0.02)
        self._descents = []
        for inputs, outputs in zip((samples.shape[1], *widths), widths, strict=False):
            weights = np.vstack([rng.normal(0, np.sqrt(0.5 / inputs), (inputs, outputs)), np.zeros(outputs)])
            self._descents.append(_Descent(weights.astype(np.float32)))

    def layers(self) -> Layers:
        """The layers for raw features, as `features.maps.forward` takes them."""
        first, *others = (descent.weights for descent in self._descents)
        return [chain(self._whitening, first), *(layer.copy() for layer in others)]

    def step(self, parts: Sequence[Layers], rate: float) -> None:
        """Descend along the sum of several batches' gradients."""
        gradients = [sum(layer[1:], layer[0]) for layer in zip(*parts, strict=True)]
        gradients[0][:-1] = self._whitening.T @ gradients[0]
        for descent, gradient in zip(self._descents, gradients, strict=True):
            descent.step(gradient, rate)


def fit_networks(
    draw: Callable[[np.random.Generator], AnyBatch],
    loss: Callable[[Sequence[Layers], AnyBatch], tuple[float, list[Layers]]],
    widths: Sequence[Sequence[int]],
    *,
    steps: int,
    reports: int,
    seed: int,
) -> Iterator[list[Layers]]:
    """Train networks together, and yield their layers after each of `reports` parts of the `steps`.

    A batch starts with each network's (groups, points, count) features. `loss` returns its value and their gradients.
    """
    rng, *shards = np.random.default_rng(seed).spawn(1 + _SHARDS)
    first = [draw(rng) for _ in range(24)]
    learners = [
        _Learner(np.concatenate([np.concatenate(batch[index]) for batch in first]), sizes, rng)
        for index, sizes in enumerate(widths)
    ]

    def advance(rate: float) -> None:
        networks = [learner.layers() for learner in learners]
        gradients = map_items(lambda shard: loss(networks, draw(shard))[1], shards)
        map_items(lambda index: learners[index].step([part[index] for part in gradients], rate), range(len(learners)))

    for part in np.array_split(np.arange(steps), reports):
        for step in part.tolist():
            advance(_RATE * min((step + 1) / _WARM_UP, 1) * (1 - step / steps))
        yield [learner.layers() for learner in learners]
