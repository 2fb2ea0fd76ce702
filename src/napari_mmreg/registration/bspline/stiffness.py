"""A plan's prior as the optimisers use it: in voxels, and scaled by how much deformation the scans have shown."""

from dataclasses import dataclass

import numpy as np

from napari_mmreg.registration.bspline.lattice import Lattice
from napari_mmreg.registration.plan import Prior
from napari_mmreg.similarity.pair import Pair

_USUAL_ENERGY = 0.08  # the mean |∇u|² between two people's brains
_FACTORS = 0.2, 1.5


@dataclass(frozen=True)
class Stiffness:
    """The fields of `Prior`, with lengths in voxels."""

    strength: float
    length: float
    reach: float
    volume: float = 0.0
    finding: float = 0.0
    bone: float = 0.0

    @classmethod
    def of(cls, prior: Prior, pair: Pair, found: float | None) -> "Stiffness":
        """`found` is the mean |∇u|² so far. A Gaussian's precision is 1 over its variance, and so is this strength."""
        strain = float(np.sum(np.log(np.linalg.svd(pair.linear.matrix[:-1, :-1], compute_uv=False)) ** 2))
        factor = 1.0 if found is None else float(np.clip(_USUAL_ENERGY / (found + strain + 1e-9), *_FACTORS))
        lengths = prior.length_mm / pair.voxel_mm, prior.reach_mm / pair.voxel_mm
        return cls(prior.strength * factor, *lengths, prior.volume, prior.finding, prior.bone)

    def spectrum(self, squared_frequency: np.ndarray) -> np.ndarray:
        """The cost per voxel of a wave of mean square 1."""
        return self.strength * (self.reach**-2 + squared_frequency + (self.length * squared_frequency) ** 2)


def broad_slopes(lattice: Lattice, points: np.ndarray) -> np.ndarray:
    """The displacement's (count, n, n) gradient at some points, over a span that is wide enough to pass over noise."""
    span, used = 0.07 * float(np.prod(lattice.shape)) ** (1 / lattice.ndim), slice(3 - lattice.ndim, None)
    steps = np.eye(3, dtype=np.float32)[used] * np.float32(span)
    slopes = [(lattice.moved(points + step) - lattice.moved(points - step) - 2 * step) / (2 * span) for step in steps]
    return np.stack(slopes, -1)[:, used]
