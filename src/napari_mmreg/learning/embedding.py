"""A small network per modality that maps features into one common space.

The first outputs have unit length and are trained by InfoNCE (van den Oord et al. 2018), in both directions: among a
group of nearby points, each point of one modality must pick out its partner in the other. One side's network has
further outputs, which imitate descriptors of the other side by least squares.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from napari_mmreg.learning.statistics import chain, whitening
from napari_mmreg.parallel import kernel, map_items

Layers = list[np.ndarray]
CONTRASTIVE = 16
"""The number of unit-length outputs."""

_HIDDEN = (64, 48), (128, 96)  # the teacher's and the student's layers
_SHARPNESS = 4.0  # the inverse of InfoNCE's temperature
_IMITATION = 4.0  # the weight of the squared error
_RATE, _DECAY = 6e-3, 0.05
_SHARDS = 2  # batches a step, each on a thread of its own


class Batch(NamedTuple):
    """Groups of matching points. Within a group, the other points are a point's negatives."""

    teacher: np.ndarray
    """(groups, points, features) of the side whose descriptors are imitated."""
    student: np.ndarray
    descriptors: np.ndarray
    """(groups, points, channels)."""
    too_close: np.ndarray
    """(groups, points, points): true for two different points that are too near to count as a mismatch."""


def contrastive_loss(
    fixed: np.ndarray, moving: np.ndarray, too_close: np.ndarray, sharpness: float
) -> tuple[float, np.ndarray, np.ndarray]:
    """The mean loss of (groups, points, channels) unit vectors, and its gradient with respect to each side's."""
    odds = np.exp(sharpness * (fixed @ moving.transpose(0, 2, 1) - 1))
    odds *= ~too_close
    ones = np.ones(odds.shape[1], np.float32)
    by_row, by_column = odds @ ones, ones @ odds
    loss = np.mean(np.log(by_row * by_column) - 2 * np.log(np.einsum("gii->gi", odds))) / 2
    odds *= 1 / by_row[:, :, None] + 1 / by_column[:, None, :]
    np.einsum("gii->gi", odds)[...] -= 2
    odds *= sharpness / (2 * by_row.size)
    return float(loss), odds @ moving, odds.transpose(0, 2, 1) @ fixed


@kernel
def _adam(weights: np.ndarray, gradient: np.ndarray, moments: np.ndarray, rate: np.float32, decay: np.float32) -> None:
    """One step of Adam with decoupled weight decay, on flat arrays."""
    for i in range(len(weights)):
        moments[0, i] += np.float32(0.1) * (gradient[i] - moments[0, i])
        moments[1, i] += np.float32(0.01) * (gradient[i] * gradient[i] - moments[1, i])
        weights[i] -= rate * (moments[0, i] / (np.sqrt(moments[1, i]) + np.float32(1e-8)) + decay * weights[i])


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


def _activations(layers: Layers, features: np.ndarray) -> list[np.ndarray]:
    """Each layer's input, then the last one's output."""
    values = [features.reshape(-1, features.shape[-1])]
    for layer in layers[:-1]:
        values.append(values[-1] @ layer[:-1])
        _rectify(values[-1], layer[-1])
    return [*values, values[-1] @ layers[-1][:-1] + layers[-1][-1]]


def _backpropagate(layers: Layers, activations: list[np.ndarray], slope: np.ndarray) -> Layers:
    gradients, ones = [], np.ones(len(slope), np.float32)
    for index in reversed(range(len(layers))):
        gradients.append(np.vstack([activations[index].T @ slope, ones @ slope]))
        if index:
            slope = slope @ layers[index][:-1].T
            _gate(slope, activations[index])
    return gradients[::-1]


def loss_and_gradients(networks: Sequence[Layers], batch: Batch) -> tuple[float, list[Layers]]:
    """The training loss, and its gradient for each layer of the teacher's and the student's network."""
    activations = [_activations(layers, features) for layers, features in zip(networks, batch, strict=False)]
    raw = [side[-1][:, :CONTRASTIVE].reshape(*batch.teacher.shape[:2], -1) for side in activations]
    scales = [1 / np.sqrt(np.einsum("gpc,gpc->gp", side, side) + 1e-12)[..., None] for side in raw]
    units = [side * scale for side, scale in zip(raw, scales, strict=True)]
    loss, *of_units = contrastive_loss(units[0], units[1], batch.too_close, _SHARPNESS)
    slopes = [
        ((slope - unit * np.einsum("gpc,gpc->gp", slope, unit)[..., None]) * scale).reshape(-1, CONTRASTIVE)
        for slope, unit, scale in zip(of_units, units, scales, strict=True)
    ]
    errors = activations[1][-1][:, CONTRASTIVE:] - batch.descriptors.reshape(len(slopes[1]), -1)
    weight = _IMITATION / len(errors)
    slopes[1] = np.hstack([slopes[1], 2 * weight * errors])
    gradients = [_backpropagate(*side) for side in zip(networks, activations, slopes, strict=True)]
    return loss + weight * float(np.vdot(errors, errors)), gradients


class _Learner:
    """One side's weights. The first layer's are for whitened features, which converges far sooner."""

    def __init__(self, samples: np.ndarray, widths: Sequence[int], rng: np.random.Generator) -> None:
        self._whitening = whitening(samples, 0.02)
        self._weights = [
            np.vstack([rng.normal(0, np.sqrt(0.5 / inputs), (inputs, outputs)), np.zeros(outputs)]).astype(np.float32)
            for inputs, outputs in zip((samples.shape[1], *widths), widths, strict=False)
        ]
        self._moments = [np.zeros((2, layer.size), np.float32) for layer in self._weights]

    def layers(self) -> Layers:
        """The layers for raw features, as `features.maps.forward` takes them."""
        return [chain(self._whitening, self._weights[0]), *(layer.copy() for layer in self._weights[1:])]

    def step(self, gradients: Layers, rate: float) -> None:
        gradients[0][:-1] = self._whitening.T @ gradients[0]
        for layer, gradient, moments in zip(self._weights, gradients, self._moments, strict=True):
            _adam(layer.ravel(), gradient.ravel(), moments, np.float32(rate), np.float32(_DECAY))


def fit_embedding(
    draw: Callable[[np.random.Generator], Batch], *, steps: int, reports: int = 20, seed: int = 0
) -> Iterator[tuple[Layers, Layers]]:
    """Take `steps` steps of Adam, and yield the teacher's and the student's layers after each of `reports` parts."""
    rng, *shards = np.random.default_rng(seed).spawn(1 + _SHARDS)
    first = [draw(rng) for _ in range(24)]
    widths = (*_HIDDEN[0], CONTRASTIVE), (*_HIDDEN[1], CONTRASTIVE + first[0].descriptors.shape[-1])
    learners = [
        _Learner(np.concatenate([np.concatenate(b[side]) for b in first]), widths[side], rng) for side in (0, 1)
    ]

    def advance(rate: float) -> None:
        networks = [learner.layers() for learner in learners]
        gradients = map_items(lambda shard: loss_and_gradients(networks, draw(shard))[1], shards)
        for learner, parts in zip(learners, zip(*gradients, strict=True), strict=True):
            learner.step([sum(layer[1:], layer[0]) for layer in zip(*parts, strict=True)], rate)

    for part in np.array_split(np.arange(steps), reports):
        for step in part:
            advance(_RATE * min((step + 1) / 50, 1) * (1 - step / steps))
        yield learners[0].layers(), learners[1].layers()
