import numpy as np
import pytest

from napari_mmreg import Grid, Image, InputError


def test_indices_lie_where_simpleitk_puts_them(grid, rng):
    file = grid.to_sitk(np.zeros(grid.shape))
    indices = rng.uniform(-2, 12, (20, grid.ndim))
    points = [file.TransformContinuousIndexToPhysicalPoint(index[::-1]) for index in indices.tolist()]
    assert np.allclose(grid.to_world(indices), points) and np.allclose(grid.to_index(points), indices)
    assert Grid.from_sitk(file).shape == grid.shape and np.allclose(Grid.from_sitk(file).affine, grid.affine)


@pytest.mark.parametrize("key", [np.s_[2:5], np.s_[::2, 1::3], np.s_[::-1, 3:4], np.s_[4:99]])
def test_a_slice_of_a_grid_has_that_slice_of_its_points(grid, key):
    assert np.allclose(grid.points(), grid.to_world(np.moveaxis(np.indices(grid.shape), 0, -1)))
    assert np.allclose(grid[key].points(), grid.points()[key])


def test_a_covering_grid_is_the_smallest_that_reaches_every_point(grid):
    cover = Grid.covering(grid.corners(), np.array([2.0, 1.0, 0.7])[: grid.ndim])
    indices = cover.to_index(grid.corners())
    assert np.all((indices.min(0) > -1e-3) & (indices.min(0) <= 0.5))
    assert np.allclose(cover.centre, grid.centre)


def test_colour_is_no_spatial_axis():
    picture = Image(np.full((4, 5, 3), 100, np.uint8), np.eye(3))
    assert (picture.ndim, picture.grid.shape) == (2, (4, 5))
    assert np.allclose(picture.grey().array, np.full((4, 5), 100))


@pytest.mark.parametrize("affine", [np.eye(5), np.diag([1, 0, 1]), np.full((3, 3), np.nan)])
def test_an_image_without_a_usable_position_is_refused_by_name(affine):
    with pytest.raises(InputError, match="my scan"):
        Image(np.zeros((4, 5)), affine, "my scan")
