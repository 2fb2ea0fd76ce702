import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage

from napari_mmreg import Grid, Image, InputError, resample
from napari_mmreg.geometry import sample


@pytest.mark.parametrize("labels", [False, True])
def test_warping_matches_simpleitk(transform, grid, rng, labels):
    array = rng.choice(np.array([0, 3, 70, 200], np.uint8), grid.shape)
    target = Grid.covering(grid.corners(1), 1.3)
    warped = resample(Image(array, grid.affine), target, transform, labels=labels, fill=9)
    how, kind = (sitk.sitkNearestNeighbor, sitk.sitkUInt8) if labels else (sitk.sitkLinear, sitk.sitkFloat32)
    expected = sitk.Resample(grid.to_sitk(array), target.to_sitk(warped.array), transform.to_sitk(), how, 9, kind)
    assert warped.array.dtype == (np.uint8 if labels else np.float32)
    assert np.allclose(warped.array, sitk.GetArrayFromImage(expected), atol=0.01)


def test_channels_on_a_sheared_grid_match_scipy(grid, rng):
    sheared = Grid(grid.shape, grid.affine + 0.4 * np.eye(grid.ndim + 1, k=1))
    array, indices = rng.random((*grid.shape, 2)), rng.uniform(0, np.array(grid.shape) - 1, (99, grid.ndim))
    expected = [ndimage.map_coordinates(array[..., channel], indices.T, order=1) for channel in range(2)]
    assert np.allclose(sample(Image(array, sheared.affine), sheared.to_world(indices)).T, expected, atol=1e-5)


def test_a_nan_does_not_spread_when_nothing_moves():
    array = np.ones((4, 5), np.float32)
    array[2, 2] = np.nan
    image = Image(array, Grid.aligned(array.shape).affine)
    assert np.array_equal(resample(image, image.grid).array, array, equal_nan=True)


def test_mixed_2d_and_3d_is_refused_by_name():
    with pytest.raises(InputError, match="photo is 2D"):
        resample(Image(np.ones((4, 4)), np.eye(3), "photo"), Grid.aligned((4, 4, 4)))
