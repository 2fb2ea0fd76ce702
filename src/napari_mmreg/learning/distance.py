"""Learning a distance by regression, not by classification (Michel 2013, section 7.2).

A network per modality maps features to unit vectors, whose distance should tell how far apart two points are.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from napari_mmreg.learning.embedding import CONTRASTIVE, unit_loss
from napari_mmreg.learning.networks import Layers, activations, backpropagate, fit_networks

_WIDTHS = 96, 64, CONTRASTIVE


class Gaps(NamedTuple):
    """Groups of matching points: each side's (groups, points, features), and the distances between the points."""

    fixed: np.ndarray
    moving: np.ndarray
    distances: np.ndarray
    """(groups, points, points), from 0 for a match to 1 for unrelated points."""


def squared_distances(points: np.ndarray) -> np.ndarray:
    """(groups, points, points), between the rows of each group of (groups, points, coordinates)."""
    products = points @ points.transpose(0, 2, 1)
    lengths = np.einsum("gii->gi", products)
    return np.maximum(lengths[:, :, None] + lengths[:, None] - 2 * products, 0)


def regression_loss(
    fixed: np.ndarray, moving: np.ndarray, distances: np.ndarray
) -> tuple[float, np.ndarray, np.ndarray]:
    """The squared error of half the squared distance between unit vectors, and its gradient for each side's.

    A point's one match counts as much as all its mismatches, or the best guess would be that nothing matches.
    """
    groups, points, _ = distances.shape
    errors = 1 - fixed @ moving.transpose(0, 2, 1) - distances
    weighted = errors * np.where(np.eye(points), np.float32(1), np.float32(1 / (points - 1))) / (groups * points)
    return float(np.vdot(weighted, errors)), -2 * weighted @ moving, -2 * weighted.transpose(0, 2, 1) @ fixed


def loss_and_gradients(networks: Sequence[Layers], batch: Gaps) -> tuple[float, list[Layers]]:
    values = [activations(layers, features) for layers, features in zip(networks, batch, strict=False)]
    of_units = partial(regression_loss, distances=batch.distances)
    loss, slopes = unit_loss([side[-1] for side in values], len(batch.fixed), of_units)
    return loss, [backpropagate(*side) for side in zip(networks, values, slopes, strict=True)]


def fit_distance(
    draw: Callable[[np.random.Generator], Gaps], *, steps: int, reports: int = 20, seed: int = 0
) -> Iterator[list[Layers]]:
    """Yield the fixed and the moving side's layers after each of `reports` parts of the `steps`."""
    return fit_networks(draw, loss_and_gradients, (_WIDTHS, _WIDTHS), steps=steps, reports=reports, seed=seed)
