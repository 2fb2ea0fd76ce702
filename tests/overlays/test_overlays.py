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
def test_the_blend_runs_from_the_fixed_scan_to_the_warped_moving_one(pair, plane):
    block = plane_through(pair.fixed.grid, plane)
    indices = pair.moving.grid.to_index(pair.transform.map_points(block.points()))
    inside = ((indices >= 0) & (indices <= np.array(pair.moving.grid.shape) - 1)).all(-1)
    warped = ndimage.map_coordinates(pair.moving.array, np.moveaxis(indices, -1, 0), order=1)
    moving = overlays.moving_alone(pair, block)
    assert np.abs(moving[..., 0] - np.interp(warped, pair.moving_window, (0, 255)))[inside].max() < 1
    for blend, alone in ((0, overlays.fixed_alone(pair, block)), (1, moving)):
        picture = overlays.fusion(pair, block, blend)
        assert np.ptp(picture[inside], axis=-1).max() <= 1
        assert np.corrcoef(picture[inside][:, 0], alone[inside][:, 0])[0, 1] > 0.97


def disc(value, centre=20, name="image", **options):
    """With a few pixels at 1 and near 0, which set the window."""
    array = np.where(np.hypot(*(np.indices((40, 40)) - np.array([20, centre])[:, None, None])) < 12, value, 0.0)
    array[19:22, 19:22], array[0, :6] = 1, 0.01
    return Image(array, Grid.aligned((40, 40)).affine, name, **options)


def test_tissue_that_is_brighter_in_one_scan_is_still_grey_and_only_what_is_off_has_colour():
    pair = Overlaid.of(disc(0.3), disc(0.8, centre=24))
    row = overlays.fusion(pair, pair.fixed.grid)[17].astype(int)
    assert np.ptp(row[26]) <= 2 and row[26, 0] > 100
    assert row[11, 1] > 4 * row[11, 0] and row[33, 0] == row[33, 2] > 4 * row[33, 1]  # green, magenta
    difference = overlays.subtraction(pair, pair.fixed.grid)[17, :, 0]
    assert difference[11] < 70 and difference[26] == difference[2] == 128 and difference[33] > 185


def test_two_cts_are_subtracted_in_hounsfield_units():
    fixed, moving = (replace(x, array=x.array * 2000 - 1000, modality="CT") for x in (disc(0.5), disc(0.55)))
    pair = replace(Overlaid.of(fixed, moving), fixed_window=(-200, 200))
    assert overlays.subtraction(pair, fixed.grid)[17, 26, 0] == 191  # 100 HU, a quarter of the window


@pytest.mark.parametrize("known_by", [{"modality": "PT"}, {"name": "fdg_pet.nii"}])
def test_pet_is_hot_on_grey_whichever_role_it_has_and_beside_two_others(known_by):
    pet, mr = disc(0.4, centre=24, **known_by), disc(0.5, name="competing.nii")
    forward, back = Overlaid.of(mr, pet), Overlaid.of(pet, mr)
    picture = overlays.fusion(forward, mr.grid).astype(int)
    assert np.array_equal(picture, overlays.fusion(back, mr.grid))
    assert np.ptp(picture[17, 11]) == 0 and picture[17, 26, 0] > picture[17, 26, 1] > picture[17, 26, 2]
    assert overlays.fusion_caption(back) == "fixed is hot, moving is grey"
    three = replace(Overlaid.of(mr, mr), others=forward.scans[1:])
    assert overlays.fusion_colours(three) == [(0, "green"), (1, "magenta"), (2, "hot")]
    assert np.abs(overlays.fusion(three, mr.grid) - picture).max() <= 1


def test_an_inverted_radiograph_is_drawn_as_it_is_meant_to_be_seen():
    pair = Overlaid.of(disc(0.5, inverted=True), disc(0.5))
    assert np.allclose(pair.fixed_brightness(pair.fixed.grid), 1 - pair.moving_brightness(pair.fixed.grid))


def test_contours_follow_the_transform_and_are_white_where_they_agree():
    labels = Image(np.zeros((40, 40), np.uint8), Grid.aligned((40, 40)).affine)
    labels.array[10:14, 10:18] = 7
    picture = overlays.contours(
        [(labels, None), (labels, LinearTransform.rigid(0.0, np.array([-4.0, 0])))], labels.grid
    )
    green, magenta = (
        np.flatnonzero((picture[11, :, :3] == x).all(-1)) for x in [*overlays.OUTLINE_COLOURS.values()][:2]
    )
    assert (green.tolist(), magenta.tolist()) == ([9, 10, 17, 18], [13, 14, 21, 22])
    assert picture[10, 16].tolist() == [255] * 4 and not picture[30:, :, 3].any()


def test_an_unknown_error_bound_is_hatched_in_the_body_and_a_known_one_leaves_the_anatomy_visible():
    pair = Overlaid.of(disc(0.5), disc(0.5))
    bound = pair.fixed.with_array(np.where(np.arange(40) < 20, 3.0, np.nan) + np.zeros((40, 1)))
    block = overlays.resized(bound.grid, (400, 400))
    hatched = overlays.unknown(bound, pair, block)[..., 3] > 0
    assert not hatched[:, :200].any() and not hatched[:60].any() and 0.1 < hatched[150:250, 220:280].mean() < 0.5
    opacity = overlays.uncertainty_legend(bound.array).rgba(overlays.uncertainty(bound, block))[..., 3]
    assert 0 < opacity[200, 100] < 150 and opacity[200, 300] == 0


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
    legend = overlays.jacobian_legend()
    shrunk, same, grown = legend.rgba(np.array([1.5, 1, 1 / 1.5])).astype(int)
    assert legend.words[2] == "2 shrinks" and same[3] == 0 and np.allclose(shrunk, grown[[2, 1, 0, 3]], atol=2)


def test_magnitude_can_leave_out_the_overall_shift_and_turn():
    pair, block = flat_pair(LinearTransform.rigid(0.0, np.array([3.0, 4.0])))
    assert np.allclose(overlays.magnitude(pair, block), 5)
    turned = replace(pair, transform=LinearTransform.rigid(1.0, np.array([30.0, 4.0])))
    assert np.allclose(overlays.magnitude(overlays.without_pose(turned), block), 0, atol=1e-4)


def test_grid_and_arrows_follow_the_moving_image():
    pair, block = flat_pair(LinearTransform.rigid(0.0, np.array([8.0, 0.0])))  # content moves 8 mm to the left
    assert np.flatnonzero(overlays.deformed_grid(pair, block, 2)[5, :, 3]).tolist() == [12, 32]


def test_arrows_point_the_way_keep_apart_stay_in_the_body_and_are_coloured_by_length():
    pair = Overlaid.of(disc(0.5), disc(0.5), LinearTransform.affine(np.diag([3.0, 1]), 0, np.array([0.0, 20])))
    picture = overlays.arrows(pair, overlays.resized(pair.fixed.grid, (400, 400)), 8)
    parts, count = ndimage.label(picture[..., 3], np.ones((3, 3)))
    assert count == pair.in_body(np.indices((9, 9)).reshape(2, -1).T * 5.0).sum() == 21
    short, long = parts == parts[205, 105], parts == parts[205, 305]
    assert short.sum() < long.sum() and (picture[205, 105] != picture[205, 305]).any()
    assert ndimage.center_of_mass(long)[1] < 303  # the barbs are at the left end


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
