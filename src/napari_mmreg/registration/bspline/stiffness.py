"""A plan's prior as the optimisers use it: in voxels, and scaled by how much deformation the scans have shown."""

from dataclasses import dataclass

import numpy as np

from napari_mmreg.registration.bspline.lattice import Lattice
from napari_mmreg.registration.plan import Prior
from napari_mmreg.similarity.pair import Pair

_USUAL_ENERGY = 0.08  # the mean |∇u|² between two people's brains
_FACTORS = 0.2, 1.25
_EVEN = 0.8  # the median of |∇u|² over its mean, for a smooth random field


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
    def of(cls, prior: Prior, pair: Pair, found: np.ndarray | None) -> "Stiffness":
        """`found` is |∇u|² so far, at some points. Like a Gaussian's precision, the strength goes as 1 over its mean.

        Where most of it lies in few places, as along a sliding organ, the deformation may bend more sharply.
        """
        strength, length = prior.strength, prior.length_mm / pair.voxel_mm
        if found is not None:
            strain = (
                np.sum(np.log(np.linalg.svd(pair.linear.matrix[:-1, :-1], compute_uv=False)) ** 2) * pair.calibrated
            )
            strength *= float(np.clip(_USUAL_ENERGY / (found.mean() + strain + 1e-9), *_FACTORS))
            evenness = float(np.median(found) / (found.mean() + 1e-9))
            length *= float(np.clip(evenness / _EVEN, 0.5, 1)) ** prior.sliding
        return cls(strength, length, prior.reach_mm / pair.voxel_mm, prior.volume, prior.finding, prior.bone)

    def spectrum(self, squared_frequency: np.ndarray) -> np.ndarray:
        """The cost per voxel of a wave of mean square 1."""
        return self.strength * (self.reach**-2 + squared_frequency + (self.length * squared_frequency) ** 2)


def broad_slopes(lattice: Lattice, points: np.ndarray) -> np.ndarray:
    """The displacement's (count, n, n) gradient at some points, over a span that is wide enough to pass over noise."""
    span, used = 0.07 * float(np.prod(lattice.shape)) ** (1 / lattice.ndim), slice(3 - lattice.ndim, None)
    steps = np.eye(3, dtype=np.float32)[used] * np.float32(span)
    slopes = [(lattice.moved(points + step) - lattice.moved(points - step) - 2 * step) / (2 * span) for step in steps]
    return np.stack(slopes, -1)[:, used]
