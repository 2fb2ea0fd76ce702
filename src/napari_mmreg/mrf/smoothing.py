"""Smoothing a classifier's labels with a contrast-sensitive MRF (Michel 2013, section 6.2)."""

import itertools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from napari_mmreg.mrf.fastpd import fastpd
from napari_mmreg.mrf.graph import Pairwise

SURE = 0.95
"""A voxel above this probability keeps its label, and only pulls on its neighbours."""
_SMALLEST = 1e-4
_LARGEST_BIAS = 3.0
_GOLDEN = (1 + 5**0.5) / 2


class Weights(NamedTuple):
    """The weights of eq. 6.16."""

    unary: np.ndarray
    """(labels,)."""
    pairwise: np.ndarray
    """(circles, labels, labels): symmetric, and zero on the diagonal."""

    @classmethod
    def uniform(cls, labels: int, circles: int, strength: float) -> "Weights":
        """One weight for every change of label (λ in eq. 6.14)."""
        return cls(np.ones(labels), np.tile(strength * (1 - np.eye(labels)), (circles, 1, 1)))


class Bias(NamedTuple):
    """A cost per label that follows the scan: the slope times how much less the label is doubted than usual.

    Smoothing wears away a label that was only weakly found, and this makes up for it.
    """

    slopes: np.ndarray
    usual: np.ndarray
    """Each label's usual `doubt_of`."""

    @classmethod
    def none(cls, labels: int) -> "Bias":
        return cls(np.zeros(labels), np.zeros(labels))

    def applied(self, probabilities: np.ndarray) -> np.ndarray:
        """The (labels, z, y, x) probabilities whose eq. 6.13 includes the bias."""
        if not self.slopes.any():
            return probabilities
        gains = np.exp(np.clip(self.slopes * (doubt_of(probabilities) - self.usual), -_LARGEST_BIAS, _LARGEST_BIAS))
        odds = probabilities * gains.astype(np.float32)[:, None, None, None]
        odds /= odds.sum(0)
        return odds


def doubt_of(probabilities: np.ndarray) -> np.ndarray:
    """For each label, 1 less the Dice that its own (z, y, x) probabilities expect of themselves."""
    return np.array([1 - np.square(label).sum() / (label.sum() + 1e-9) for label in probabilities])


def neighbourhood(ndim: int, circles: int) -> tuple[np.ndarray, np.ndarray]:
    """One of each opposite pair of (z, y, x) offsets, and the circle that each lies on (section 6.2.1).

    The first circle is the 4- or 6-neighbourhood. The one of radius r adds up to 16 pixels, or in 3D the 12 corners of
    an icosahedron.
    """
    if ndim == 2:
        angles = np.arange(8) * np.pi / 8
        directions = np.column_stack([0 * angles, np.sin(angles), np.cos(angles)])
    else:
        corners = [np.roll([0, 1, sign * _GOLDEN], turn) for sign, turn in itertools.product((1, -1), range(3))]
        directions = np.array(corners) / np.hypot(1, _GOLDEN)
    circle_of = {tuple(axis): 0 for axis in np.eye(3, dtype=int)[3 - ndim :]}
    for circle in range(1, circles):
        for offset in np.rint(directions * (circle + 1)).astype(int):
            circle_of.setdefault(max(tuple(offset), tuple(-offset)), circle)
    return np.array(list(circle_of)), np.array(list(circle_of.values()), np.int32)


@dataclass(frozen=True, eq=False)
class Graph:
    """The MRF over the voxels that are in doubt, before any weights. Nodes are in C order."""

    voxels: np.ndarray
    """Flat indices."""
    costs: np.ndarray
    """(nodes, labels): eq. 6.13."""
    following: np.ndarray
    """(offsets, nodes): the node at each offset, or −1."""
    contrast: np.ndarray
    """(offsets, nodes): that edge's factor in eq. 6.14."""
    circles: np.ndarray
    """(offsets,)."""
    settled: np.ndarray
    """(nodes, circles, labels): the summed factors of the edges to voxels that keep their label."""

    @classmethod
    def of(
        cls, probabilities: np.ndarray, guide: np.ndarray, circles: int, within: np.ndarray | None = None
    ) -> "Graph":
        """From (labels, z, y, x) probabilities and the (z, y, x) values whose contrast counts. z = 1 for 2D."""
        labels, flat = len(probabilities), probabilities.reshape(len(probabilities), -1)
        doubt = probabilities.max(0) < SURE
        voxels = np.flatnonzero(doubt if within is None else doubt & within)
        offsets, circle_of = neighbourhood(2 + (len(guide) > 1), circles)

        # Nodes by number, other voxels as −2 − their label, and a margin of −1.
        roles = -2 - most_likely(probabilities).astype(np.int32)
        roles.ravel()[voxels] = np.arange(len(voxels))
        margin = np.abs(offsets).max(0)
        roles = np.pad(roles, np.c_[margin, margin], constant_values=-1)
        values = np.pad(guide.astype(np.float32), np.c_[margin, margin], mode="edge").ravel()
        here, steps = np.flatnonzero(roles >= 0), offsets @ np.array(roles.strides) // roles.itemsize
        there = here + np.r_[steps, -steps][:, None]
        squares, others = np.square(values[there] - values[here]), roles.ravel()[there]
        contrast = np.exp(-squares / np.float32(2 * squares.sum() / max(squares.size, 1) + 1e-6))

        arc, node = np.nonzero(others < -1)
        cells = (node * circles + np.tile(circle_of, 2)[arc]) * labels - 2 - others[arc, node]
        settled = np.bincount(cells, contrast[arc, node], len(voxels) * circles * labels).astype(np.float32)
        costs = -np.log(np.maximum(flat[:, voxels].T, _SMALLEST, dtype=np.float32, order="C"))
        following = np.maximum(others[: len(steps)], -1)
        return cls(voxels, costs, following, contrast[: len(steps)], circle_of, settled.reshape(-1, circles, labels))

    def unary(self, weights: Weights) -> np.ndarray:
        """(nodes, labels) costs, with those of the edges to settled voxels."""
        tables = np.float32(weights.pairwise).reshape(-1, len(weights.unary))
        return self.costs * np.float32(weights.unary) + self.settled.reshape(-1, len(tables)) @ tables

    def solve(self, weights: Weights, extra: np.ndarray | float = 0.0) -> np.ndarray:
        """The nodes' labels, by Fast-PD on eq. 6.16, with `extra` added to the unary costs."""
        offset, node = np.nonzero(self.following >= 0)
        edges = np.column_stack([node, self.following[offset, node]])
        pairwise = Pairwise.table(self.contrast[offset, node], weights.pairwise, self.circles[offset])
        return fastpd(self.unary(weights) + extra, edges, pairwise, 2)


def most_likely(probabilities: np.ndarray) -> np.ndarray:
    """`probabilities.argmax(0)` as uint8, without that function's slow walk across the classes."""
    labels, best = np.zeros(probabilities.shape[1:], np.uint8), probabilities[0]
    for label in range(1, len(probabilities)):
        np.maximum(labels, (probabilities[label] > best) * np.uint8(label), out=labels)
        best = np.maximum(best, probabilities[label])
    return labels


def smooth_labels(probabilities: np.ndarray, guide: np.ndarray, weights: Weights) -> np.ndarray:
    """uint8 (z, y, x) labels from (labels, z, y, x) probabilities. They change most readily at the guide's edges."""
    graph, labels = Graph.of(probabilities, guide, len(weights.pairwise)), most_likely(probabilities)
    labels.ravel()[graph.voxels] = graph.solve(weights)
    return labels
