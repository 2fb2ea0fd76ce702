"""What a similarity must provide: channels for each scan, and a pointwise cost between them.

The optimisers and the maps see only this, so a new similarity works in every stage.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from napari_mmreg.geometry import Transform
from napari_mmreg.preparation.volume import Side, Volume
from napari_mmreg.simd import LANES

BINS = 32


class Matches(NamedTuple):
    """Pairs of points, a few voxels apart, in two nearly aligned scans: float32 (2, count, 3) indices into each."""

    fixed: Volume
    moving: Volume
    in_fixed: np.ndarray
    in_moving: np.ndarray
    blurrier: Side


class Measure(ABC):
    """One summand of a similarity. Subclass `VectorMeasure` or `TableMeasure`."""

    oriented: bool = True
    """Whether turning the scan changes the channels' values. If so, they are recomputed after the linear stages."""

    tolerated_turn: float = 0.1
    """The radians by which the scan may turn before that is needed for the finest level."""

    polish: float = 1.0
    """Multiplies its weight at the finest level of a result with few parameters: linear, or on cosine grids."""

    stride: int = 1
    """Beside a `WindowMeasure` it is read at only every so-manyth point, if it says much the same across a window."""

    @abstractmethod
    def channels(self, volume: Volume, side: Side) -> np.ndarray:
        """Describe every voxel. Coarser levels average the result."""

    def weights(self, fixed: Volume) -> np.ndarray | None:
        """How much each fixed voxel counts in this measure, as float32 (z, y, x); None for all alike."""
        return None

    def successor(self, matches: Matches) -> "Measure":
        """What takes over at the finest level. It can learn from the alignment so far."""
        return self


class VectorMeasure(Measure):
    """A squared distance between vectors. `channels` returns them packed: see `pack`.

    Its cost is scaled by how well the two sides correlate at the current alignment, so units do not matter.
    """


class TableMeasure(Measure):
    """A cost looked up by two numbers. `channels` returns float32 (z, y, x), from 0 to 1."""

    oriented = False
    sided: bool = True
    """Whether `table` depends on which scan is which. If not, it may be given the histogram transposed."""

    @abstractmethod
    def table(self, joint: np.ndarray) -> tuple[np.ndarray, float]:
        """From the current joint histogram: the cost of each pair of bins, and the measure's value (lower is better).

        `joint` is (BINS, BINS), fixed by moving, and sums to 1; `bin_centres` gives the bins' values. Costs are on the
        scale of a negative log-likelihood.
        """


class WindowMeasure(Measure):
    """The correlation of two numbers within small windows that follow the warp. `channels` returns float32 (z, y, x).

    It cannot be judged at single points, so only a `Measure.successor` may be one.
    """

    oriented = False


class Similarity(ABC):
    """A weighted sum of measures."""

    name: str
    spacing_mm: float | None = None
    """The working grid's spacing, if the similarity wants its own."""
    own_axes: bool = False
    """Whether it takes volumes along the scans' own axes, with thick slices. Otherwise it gets world-aligned cubes."""
    smoothness: float = 1.0
    """Multiplies the user's smoothness."""
    bending: float = 1.0
    """Multiplies the length below which the deformation resists bending more than stretching."""
    grid_voxels: float = 4.0
    """The default distance between the finest control points, in voxels of the working grid."""
    descents: int = 7
    """The steps in each round of a 3D refinement. A similarity with telling gradients needs fewer."""
    by_classes: bool = False
    """Whether organs' labels lead the deformation, so that whatever the intensities then agree on was not fitted."""
    both_ways: bool = False
    """Whether to deform each scan to the other and reconcile the two. It cancels bias, and costs the finest detail."""

    @abstractmethod
    def measures(self, fixed: Volume, moving: Volume) -> Sequence[tuple[float, Measure]]:
        """The weighted measures for this pair. It is asked once per registration."""

    def needs_bending(self, linear: Transform) -> bool:
        """Whether a linear result fails what the similarity knows beside the intensities, such as outlines."""
        return False


def bin_centres() -> np.ndarray:
    """The channel value at each bin. The outermost bins lie beyond 0 and 1, to hold the Parzen window's tails."""
    return (np.arange(BINS) - 1) / (BINS - 3)


def standardised_bins(marginal: np.ndarray) -> np.ndarray:
    """`bin_centres` with a mean of 0 and a variance of 1 under a histogram."""
    centred = bin_centres() - marginal @ bin_centres()
    return centred / np.sqrt(marginal @ centred**2 + 1e-7)


def correlation_table(joint: np.ndarray) -> tuple[np.ndarray, float]:
    """`TableMeasure.table` for the normalised cross-correlation (Michel 2013, eq. 2.22)."""
    f, m = standardised_bins(joint.sum(1)), standardised_bins(joint.sum(0))
    rho = float(f @ joint @ m)
    return (max(rho, 0.1) * m**2 / 2 - np.outer(f, m)) / (1.01 - rho**2), -rho


def pack(vectors: np.ndarray) -> np.ndarray:
    """(..., channels) values from −1 to 1 as int8, padded with zeros to a multiple of 16 channels."""
    packed = np.zeros((*vectors.shape[:-1], -(-vectors.shape[-1] // LANES) * LANES), np.int8)
    packed[..., : vectors.shape[-1]] = np.rint(np.clip(vectors, -1, 1) * 127)
    return packed
