"""A small network per modality that maps features into one common space.

The first outputs have unit length and are trained by InfoNCE (van den Oord et al. 2018), in both directions: among a
group of nearby points, each point of one modality must pick out its partner in the other. One side's network has
further outputs, which imitate descriptors of the other side by least squares.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from napari_mmreg.learning.networks import Layers, activations, backpropagate, fit_networks

CONTRASTIVE = 16
"""The number of unit-length outputs."""

_HIDDEN = (64, 48), (128, 96)  # the teacher's and the student's layers
_SHARPNESS = 4.0  # the inverse of InfoNCE's temperature
_IMITATION = 4.0  # the weight of the squared error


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


def unit_loss(
    outputs: Sequence[np.ndarray],
    groups: int,
    loss: Callable[[np.ndarray, np.ndarray], tuple[float, np.ndarray, np.ndarray]],
) -> tuple[float, list[np.ndarray]]:
    """A `loss` of two networks' first outputs, grouped and scaled to unit length, and its slope at those outputs."""
    raw = [side[:, :CONTRASTIVE].reshape(groups, -1, CONTRASTIVE) for side in outputs]
    scales = [1 / np.sqrt(np.einsum("gpc,gpc->gp", side, side) + 1e-12)[..., None] for side in raw]
    units = [side * scale for side, scale in zip(raw, scales, strict=True)]
    value, *of_units = loss(*units)
    return value, [
        ((slope - unit * np.einsum("gpc,gpc->gp", slope, unit)[..., None]) * scale).reshape(-1, CONTRASTIVE)
        for slope, unit, scale in zip(of_units, units, scales, strict=True)
    ]


def loss_and_gradients(networks: Sequence[Layers], batch: Batch) -> tuple[float, list[Layers]]:
    """The training loss, and its gradient for each layer of the teacher's and the student's network."""
    values = [activations(layers, features) for layers, features in zip(networks, batch, strict=False)]
    loss, slopes = unit_loss(
        [side[-1] for side in values],
        len(batch.teacher),
        lambda a, b: contrastive_loss(a, b, batch.too_close, _SHARPNESS),
    )
    errors = values[1][-1][:, CONTRASTIVE:] - batch.descriptors.reshape(len(slopes[1]), -1)
    weight = _IMITATION / len(errors)
    slopes[1] = np.hstack([slopes[1], 2 * weight * errors])
    gradients = [backpropagate(*side) for side in zip(networks, values, slopes, strict=True)]
    return loss + weight * float(np.vdot(errors, errors)), gradients


def fit_embedding(
    draw: Callable[[np.random.Generator], Batch], imitated: int, *, steps: int, reports: int = 20, seed: int = 0
) -> Iterator[list[Layers]]:
    """Yield the teacher's and the student's layers after each of `reports` parts of the `steps`.

    `imitated` is the number of the batches' descriptors.
    """
    widths = (*_HIDDEN[0], CONTRASTIVE), (*_HIDDEN[1], CONTRASTIVE + imitated)
    return fit_networks(draw, loss_and_gradients, widths, steps=steps, reports=reports, seed=seed)
