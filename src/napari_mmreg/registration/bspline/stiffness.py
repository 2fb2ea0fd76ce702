"""How strongly the deformation resists, chosen from the scans themselves."""

from dataclasses import dataclass, replace

import numpy as np

from napari_mmreg.preparation.intensity import sharpness
from napari_mmreg.registration.bspline.lattice import Lattice
from napari_mmreg.similarity.pair import Pair

_STRENGTH = {2: 0.4, 3: 0.3}  # a control point has fewer voxels to go by in 2D
_LENGTH, _REACH = {2: 0.07, 3: 0.03}, 0.7  # as shares of the scan's size
_USUAL_ENERGY = 0.12  # the mean |∇u|² between two people's brains


def partial_view(pair: Pair) -> float:
    """A factor on every stiffness: a small part of a body, as in ultrasound, has no outline to hold it in shape."""
    return float(np.clip(pair.disparity / 3, 1, 5) ** 2)


@dataclass(frozen=True)
class Stiffness:
    """The cost per voxel of a displacement u: `strength` × (|u|² / reach² + |∇u|² + length² |∇²u|²), all in voxels."""

    strength: float
    length: float
    reach: float
    strain: float
    """How far the linear transform is from rigid."""
    may_rest: bool
    """Whether little deformation means that the scans are aligned, and not that they are too vague to show more."""

    @classmethod
    def of(cls, pair: Pair, smoothness: float) -> "Stiffness":
        blur = 1 / np.clip(min(sharpness(pair.fixed.volume), sharpness(pair.moving.volume)), 0.5, 1).item()
        doubt = blur**3 * partial_view(pair)  # a blurred scan holds fewer observations than voxels
        strength = _STRENGTH[pair.ndim] * smoothness * pair.similarity.smoothness * doubt
        size = pair.grid.size ** (1 / pair.ndim)
        strain = float(np.sum(np.log(np.linalg.svd(pair.linear.matrix[:-1, :-1], compute_uv=False)) ** 2))
        length = _LENGTH[pair.ndim] * size * pair.similarity.bending
        return cls(strength, length, _REACH * size / doubt**0.5, strain, may_rest=blur < 1.05)

    def at(self, level: int) -> "Stiffness":
        return replace(self, strength=self.strength * 0.8**level)

    def adapted(self, lattice: Lattice, probes: np.ndarray, level: int) -> "Stiffness":
        """Softer where the scans have proved to differ much, as two people's do, and stiffer where they hardly do."""
        span = 0.07 * float(np.prod(lattice.shape)) ** (1 / lattice.ndim)  # wide enough to pass over the noise
        steps = np.eye(3, dtype=np.float32)[3 - lattice.ndim :] * np.float32(span)
        slopes = [(lattice.moved(probes + s) - lattice.moved(probes - s) - 2 * s) / (2 * span) for s in steps]
        energies = np.sum(np.square(slopes), (0, 2))
        factor = float(np.clip(_USUAL_ENERGY / (energies.mean() + self.strain + 1e-9), 0.3, 1.5))
        if level == 0 and self.may_rest:  # with next to nothing found anywhere, the finest level would fit noise
            factor *= float(np.clip(_USUAL_ENERGY / (np.quantile(energies, 0.98) + self.strain + 1e-9), 1, 4))
        return replace(self, strength=self.strength * factor).at(level)

    def spectrum(self, squared_frequency: np.ndarray) -> np.ndarray:
        """The cost per voxel of a wave of mean square 1."""
        return self.strength * (self.reach**-2 + squared_frequency + (self.length * squared_frequency) ** 2)
