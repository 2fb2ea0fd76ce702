import numpy as np
import pytest
from scipy import ndimage

from napari_mmreg.features.maps import between_rows, forward
from napari_mmreg.features.patches import patch_features


def every_voxel(shape):
    return np.indices(shape).reshape(3, -1).T


@pytest.mark.parametrize("shape", [(7, 9, 21), (1, 12, 5)])
def test_patches_are_cut_from_copies_smoothed_to_their_scale(shape):
    volume = np.random.default_rng(0).random(shape, np.float32)
    level, expected = np.pad(volume, 12, mode="edge"), []
    for step in (1, 2, 4):
        for offset in np.ndindex(3, 3, 3):
            if shape[0] > 1 or offset[0] == 1:
                expected.append(level[tuple((every_voxel(shape) + 12 + (np.array(offset) - 1) * step).T)])
        taps = np.zeros(2 * step + 1)
        taps[::step] = 0.25, 0.5, 0.25
        for axis in range(3):
            level = ndimage.convolve1d(level, taps, axis)
    np.testing.assert_allclose(patch_features(volume).at(every_voxel(shape)), np.transpose(expected), atol=1e-6)


@pytest.mark.parametrize("widths, unit", [((5,), 0), ((20, 11, 24), 16)])
def test_the_network_kernel_agrees_with_matrix_products(widths, unit):
    rng = np.random.default_rng(1)
    volume = rng.random((4, 30, 37), np.float32)
    volume[:, :15] = 0
    maps = patch_features(volume, 2, (1, 2, 2))
    layers = [rng.normal(size=(a + 1, b)) / np.sqrt(a) for a, b in zip((150, *widths), widths, strict=0)]
    expected = forward(layers, maps.at(every_voxel(volume.shape)), unit=unit)
    projected = maps.project(layers, unit=unit)
    np.testing.assert_allclose(projected.reshape(expected.shape), expected, atol=1e-4)
    np.testing.assert_array_equal(maps.project(layers, unit=unit, finish=np.signbit), projected < 0)
    np.testing.assert_array_equal(maps.volume(37), volume)


def test_only_wholly_faint_runs_of_voxels_are_taken_for_blank():
    volume = np.full((1, 3, 48), 0.05, np.float32)
    volume[..., 31] = 1
    found = patch_features(volume, 1).project([np.ones((10, 1))], faint=0.1)[0, 1, :, 0]
    np.testing.assert_allclose(found[[5, 20, 31, 40]], [1, 1.45, 4.3, 1.45], rtol=1e-5)


@pytest.mark.parametrize("shape", [(5, 7, 6), (4, 6, 3), (1, 2, 3)])
def test_a_ramp_is_recovered_from_every_other_row(shape):
    z, y, x = np.indices(shape)
    maps = patch_features(np.float32(30 * z - 20 * y + x), 1).every_other_row()
    centre = np.eye(len(maps) + 1)[:, [len(maps) // 2]]
    found = between_rows(maps.project([centre], finish=lambda out: out.astype(np.int8)), shape)
    z, y = np.minimum(z, (shape[0] - 1) // 2 * 2), np.minimum(y, (shape[1] - 1) // 2 * 2)
    np.testing.assert_array_equal(found[..., 0], 30 * z - 20 * y + x)
