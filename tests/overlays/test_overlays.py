from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from napari_mmreg import overlays
from napari_mmreg.geometry import Grid, Image, LinearTransform
from napari_mmreg.overlays import Overlaid, plane_through


@pytest.fixture(scope="module")
def pair(phantom_3d):
    return Overlaid.of(phantom_3d.fixed, phantom_3d.moving, phantom_3d.transform)


def flat_pair(transform=None):
    """A black fixed image and a white moving one, 40 mm square."""
    affine = Grid.aligned((40, 40)).affine
    black, white = Image(np.zeros((40, 40)), affine), Image(np.ones((40, 40)), affine)
    return replace(Overlaid.of(black, white, transform), fixed_window=(0, 1), moving_window=(0, 1)), black.grid


@pytest.mark.parametrize("plane", overlays.PLANES)
def test_fusion_shows_fixed_in_green_and_the_warped_moving_in_magenta(pair, plane):
    block = plane_through(pair.fixed.grid, plane)
    indices = pair.moving.grid.to_index(pair.transform.map_points(block.points()))
    inside = ((indices >= 0) & (indices <= np.array(pair.moving.grid.shape) - 1)).all(-1)
    warped = ndimage.map_coordinates(pair.moving.array, np.moveaxis(indices, -1, 0), order=1)
    picture = overlays.fusion(pair, block)
    assert np.abs(picture[..., 0] - np.interp(warped, pair.moving_window, (0, 255)))[inside].max() < 1
    assert np.array_equal(picture[..., 1], overlays.fixed_alone(pair, block)[..., 0])


def test_checkerboard_swipe_and_spyglass_show_each_image_in_its_own_part():
    pair, block = flat_pair()
    tiles = np.indices((4, 4)).sum(0) % 2
    assert np.array_equal(overlays.checkerboard(pair, block, 4)[..., 2], 255 * np.kron(tiles, np.ones((10, 10))))
    assert np.array_equal(overlays.swipe(pair, block, np.array([9.5, 30]))[7, :, 2] > 0, np.arange(40) > 9)
    circle = overlays.spyglass(pair, block, np.array([10.0, 25.0]), 6)[..., 2] > 0
    assert np.allclose(ndimage.center_of_mass(circle), (25, 10))
    assert circle.sum() == pytest.approx(np.pi * 5.5**2, rel=0.1)


def test_fusion_and_checkerboard_share_a_picture(pair):
    block = plane_through(pair.fixed.grid, "axial")
    both = overlays.fusion_and_checkerboard(pair, block)
    assert np.array_equal(both[:, :, :25], overlays.fusion(pair, block)[:, :, :25])
    assert np.array_equal(both[:, :, 25:], overlays.checkerboard(pair, block)[:, :, 25:])


def test_edges_trace_the_fixed_outline():
    pair, block = flat_pair()
    pair.fixed.array[:, 20:] = 1
    drawn = overlays.edges(pair, block)[..., 2] == 0
    assert drawn[1:-1].any(1).all()
    assert set(np.nonzero(drawn)[1]) <= {19, 20}


def test_a_cropped_block_is_a_crop_of_the_picture(pair):
    block = plane_through(pair.fixed.grid, "coronal")
    for overlay in (overlays.checkerboard, overlays.deformed_grid, overlays.magnitude):
        assert np.allclose(overlay(pair, block[5:30, :, 7:]), overlay(pair, block)[5:30, :, 7:], atol=1)


@pytest.mark.parametrize("plane", overlays.PLANES)
def test_jacobian_agrees_with_the_derivative_at_each_point(pair, plane):
    block = overlays.refined(plane_through(pair.fixed.grid, plane), {0, 1, 2} - {overlays.PLANES[plane]}, 200)
    expected = np.linalg.det(pair.transform.jacobians(block.points()))
    assert np.ptp(expected) > 0.1
    assert np.allclose(overlays.jacobian(pair, block), expected, atol=0.02)


def test_a_moving_image_that_is_too_large_is_said_to_shrink():
    pair, block = flat_pair(LinearTransform.affine(np.eye(2) * 2**0.5))
    assert np.allclose(overlays.jacobian(pair, block), 2, atol=1e-4)
    assert overlays.jacobian_legend().words[2] == "2 shrinks"


def test_magnitude_can_leave_out_the_overall_shift_and_turn():
    pair, block = flat_pair(LinearTransform.rigid(0.0, np.array([3.0, 4.0])))
    assert np.allclose(overlays.magnitude(pair, block), 5)
    turned = replace(pair, transform=LinearTransform.rigid(1.0, np.array([30.0, 4.0])))
    assert np.allclose(overlays.magnitude(overlays.without_pose(turned), block), 0, atol=1e-4)


def test_grid_and_arrows_follow_the_moving_image():
    pair, block = flat_pair(LinearTransform.rigid(0.0, np.array([8.0, 0.0])))  # content moves 8 mm to the left
    assert np.flatnonzero(overlays.deformed_grid(pair, block, 2)[5, :, 3]).tolist() == [12, 32]
    drawn = overlays.arrows(pair, block, 2)[15:25, 15:, 3] > 0
    assert np.flatnonzero(drawn[5]).tolist() == list(range(5, 14))
    assert np.flatnonzero(drawn[4]).max() < 10  # the barbs are at the left end


def test_planes_are_upright_in_radiological_convention():
    grid = Grid((4, 5, 6), np.array([[0, 0, -1, 0], [2, 0, 0, 0], [0, -3, 0, 0], [0, 0, 0, 1.0]]))
    block = plane_through(grid, "coronal")
    points = overlays.upright(block.points(), block, "coronal")
    assert points[0, 0, 2] > points[-1, 0, 2] and points[0, 0, 0] < points[0, -1, 0]
    assert overlays.marks(0, 2, rows_up=True) == {"top": "S", "bottom": "I", "left": "R", "right": "L"}


def test_merging_voxels_keeps_the_edges_and_the_other_axes():
    grid = Grid.aligned((10, 40, 40), np.array([1, 0.5, 4]))
    merged = overlays.no_finer(grid, (1, 2), 2)
    assert merged.shape == (10, 10, 40) and np.allclose(merged.corners(0.5), grid.corners(0.5))


def test_the_automatic_window_ignores_padding_and_non_finite_values():
    values = np.random.default_rng(0).uniform(-1000, 1000, (30, 30, 30))
    values[:10], values[10], values[11] = -3024, np.nan, np.inf
    assert overlays.auto_window(values) == pytest.approx((-990, 990), abs=10)
    assert overlays.auto_window(np.eye(5)) == (0, 1)
