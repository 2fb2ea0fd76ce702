"""How strongly the deformation resists, chosen from the scans themselves."""

from dataclasses import dataclass, replace

import numpy as np

from napari_mmreg.registration.lattice import Lattice
from napari_mmreg.similarity.intensity import sharpness
from napari_mmreg.similarity.pair import Pair
from napari_mmreg.tune import P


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

    @classmethod
    def of(cls, pair: Pair, smoothness: float) -> "Stiffness":
        """A blurred scan, such as PET, holds fewer independent observations than voxels, and so supports less bending."""
        blur = max(
            1.0, P("s0", 1.0) / max(min(sharpness(pair.fixed.volume), sharpness(pair.moving.volume)), P("smin", 0.5))
        )
        doubt = blur ** P("bp", 3) * partial_view(pair)
        factor = smoothness * pair.similarity.smoothness * doubt * (P("k2d", 3) if pair.ndim == 2 else 1)
        size = pair.grid.size ** (1 / pair.ndim)
        strain = float(np.sum(np.log(np.linalg.svd(pair.linear.matrix[:-1, :-1], compute_uv=False)) ** 2))
        return cls(P("a", 0.4) * factor, P("len", 0.025) * size, P("reachk", 0.7) * size / doubt**0.5, strain)

    def at(self, level: int) -> "Stiffness":
        return replace(self, strength=self.strength * P("al", 0.8) ** level)

    def adapted(self, lattice: Lattice, probes: np.ndarray, level: int) -> "Stiffness":
        """Softer where the scans have proved to differ much, as two people's do, and stiffer where they hardly do."""
        steps = np.eye(3, dtype=np.float32)[3 - lattice.ndim :] * np.float32(2 * self.length)
        slopes = [(lattice.moved(probes + s) - lattice.moved(probes - s) - 2 * s) / (4 * self.length) for s in steps]
        energy = float(np.sum(np.square(slopes))) / len(probes) + self.strain
        factor = float(np.clip(P("H0", 0.12) / (energy + 1e-9), P("kmin", 0.3), P("kmax", 1.5)))
        P("log", []).append((round(energy, 2), round(self.strength, 2)))
        return replace(self, strength=self.strength * factor).at(level)

    def spectrum(self, squared_frequency: np.ndarray) -> np.ndarray:
        """The cost per voxel of a wave of mean square 1."""
        return self.strength * (self.reach**-2 + squared_frequency + (self.length * squared_frequency) ** 2)
