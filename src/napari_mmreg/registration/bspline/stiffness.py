"""A plan's prior as the optimisers use it: in voxels, and scaled by how much deformation the scans have shown."""

from dataclasses import dataclass

import numpy as np

from napari_mmreg.registration.plan import Prior
from napari_mmreg.similarity.pair import Pair

_USUAL_ENERGY = 0.08  # the mean |∇u|² between two people's brains
_FACTORS = 0.2, 1.25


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
    def of(cls, prior: Prior, pair: Pair, slopes: np.ndarray | None) -> "Stiffness":
        """`slopes` is ∇u so far, at some points. Like a Gaussian's precision, the strength goes as 1 over |∇u|²."""
        strength = prior.strength
        if slopes is not None:
            strain = np.sum(np.log(np.linalg.svd(pair.linear.matrix[:-1, :-1], compute_uv=False)) ** 2)
            energy = np.sum(slopes**2) / len(slopes) + strain * pair.calibrated
            strength *= float(np.clip(_USUAL_ENERGY / (energy + 1e-9), *_FACTORS))
        length, reach = prior.length_mm / pair.voxel_mm, prior.reach_mm / pair.voxel_mm
        return cls(strength, length, reach, prior.volume, prior.finding, prior.bone)

    def spectrum(self, squared_frequency: np.ndarray) -> np.ndarray:
        """The cost per voxel of a wave of mean square 1."""
        return self.strength * (self.reach**-2 + squared_frequency + (self.length * squared_frequency) ** 2)


def evenness(slopes: np.ndarray) -> float:
    """1 if strain is spread as in a smooth random field, and down to a half where it lies in few places."""
    energies = np.sum(slopes**2, (1, 2))
    return float(np.clip(np.median(energies) / (0.8 * energies.mean() + 1e-9), 0.5, 1))
