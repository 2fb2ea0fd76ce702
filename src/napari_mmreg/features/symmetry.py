"""The reflections and quarter turns that carry a lattice onto itself."""

from itertools import product
from typing import NamedTuple

import numpy as np


class Symmetry(NamedTuple):
    """Reverses some of the axes z, y and x, and may then exchange y and x."""

    flipped: tuple[int, ...] = ()
    transposed: bool = False

    def __call__(self, array: np.ndarray, start: int = 0) -> np.ndarray:
        """An array whose three axes from `start` on are z, y and x, as this shows it."""
        array = np.flip(array, tuple(start + axis for axis in self.flipped))
        return array.swapaxes(start + 1, start + 2) if self.transposed else array


def symmetries(ndim: int) -> list[Symmetry]:
    """All that keep slices as slices, since those may be thick. The first changes nothing."""
    axes = np.arange(3 - ndim, 3)
    return [
        Symmetry(tuple(axes[list(flips)].tolist()), transposed)
        for transposed, *flips in product((False, True), repeat=1 + ndim)
    ]
