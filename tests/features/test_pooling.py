import numpy as np
import pytest
from skimage.measure import block_reduce

from napari_mmreg import Grid
from napari_mmreg.features.pooling import pool, pooled_grid, separable


def test_block_means_leave_out_nan_and_lie_at_their_blocks_centres():
    rng = np.random.default_rng(0)
    values = np.where(rng.random((4, 9, 11)) < 0.05, np.nan, rng.random((4, 9, 11))).astype("f4")
    assert pool(values, (2, 3, 4)) == pytest.approx(block_reduce(values, (2, 3, 4), np.nanmean, np.nan), abs=1e-6)
    grid = Grid.aligned((4, 9, 12), np.array([1.0, 2, 3]), 5.0)
    assert pooled_grid(grid, np.array([2, 3, 4])).points() == pytest.approx(
        block_reduce(grid.points(), (2, 3, 4, 1), np.mean)
    )


def test_packed_channels_are_halved():
    channels = np.random.default_rng(0).integers(-127, 128, (1, 6, 8, 32), np.int8)
    assert pool(channels) == pytest.approx(block_reduce(channels, (1, 2, 2, 1), np.mean), abs=0.5)


def test_separable_multiplies_along_each_axis():
    rng = np.random.default_rng(0)
    array, matrices = (
        rng.random((5, 6, 7, 4), np.float32),
        [rng.random((new, old)) for new, old in ((30, 5), (2, 6), (9, 7))],
    )
    assert separable(array, matrices) == pytest.approx(np.einsum("zyxc,az,by,dx->abdc", array, *matrices), rel=1e-4)
