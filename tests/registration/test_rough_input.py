"""Scans as users bring them register as the tidy pair does."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from napari_mmreg import Grid, Image, InputError, LinearTransform, register, resample
from napari_mmreg.evaluation import jacobian_determinants
from napari_mmreg.preparation.grids import MAX_WORKING_VOXELS
from napari_mmreg.workflows.phantom import phantom


def cropped(image, *key):
    return replace(image, array=image.array[key], affine=image.grid[key].affine)


def reoriented(image, rng):
    order = rng.permutation(image.ndim)
    turned = Image(image.array.transpose(order), image.affine[:, [*order, image.ndim]])
    return cropped(turned, *(slice(None, None, step) for step in rng.choice([-1, 1], image.ndim)))


def padded(image, value):
    shift = LinearTransform.affine(np.eye(image.ndim), -9.0)
    return Image(np.pad(image.array.astype("f4"), (9, 4), constant_values=value), image.affine @ shift.matrix)


def with_holes(image, rng):
    holes = rng.choice([0, np.nan, np.inf, -np.inf], image.array.shape, p=[0.985, 0.005, 0.005, 0.005])
    return image.with_array(image.array + holes)


def with_hot_spot(image, rng):
    array = image.array.astype("f4")
    array[tuple(slice(size // 2, size // 2 + 3) for size in array.shape)] = 1e6
    return image.with_array(array)


def outside_circle(image, value):
    return image.with_array(np.where(np.linalg.norm(image.grid.points()[..., :2], axis=-1) > 155, value, image.array))


def oblique(image, rng):
    turn = LinearTransform.rigid(0.5 if image.ndim == 2 else np.array([0.3, -0.2, 0.4]))
    grid = Grid.covering(turn.inverse().map_points(image.grid.corners()), image.grid.spacing_mm * 0.8)
    return resample(image, Grid(grid.shape, turn.matrix @ grid.affine), fill=np.nan)


CHANGES = {
    "reoriented": (reoriented, reoriented),
    "oblique": (lambda ct, rng: ct, oblique),
    "padded": (lambda ct, rng: padded(ct, 0), lambda mr, rng: padded(mr, 0)),
    "padded with -3024": (lambda ct, rng: outside_circle(padded(ct, -3024), -3024), lambda mr, rng: mr),
    "negative and tiny": (
        lambda ct, rng: ct.with_array(ct.array - 5e3),
        lambda mr, rng: mr.with_array(mr.array * 1e-7),
    ),
    "not finite": (with_holes, with_holes),
    "hot lesion": (lambda ct, rng: ct, with_hot_spot),
}


@pytest.mark.parametrize("change", CHANGES)
def test_the_alignment_in_the_world_stays_the_same(case, error, change):
    phantom, tidy, voxel = case
    rng = np.random.default_rng(1)
    result = register(CHANGES[change][0](phantom.fixed, rng), CHANGES[change][1](phantom.moving, rng))
    assert error(result.transform, phantom, tidy.transform) < 0.5 * voxel


def test_colour_is_not_a_third_axis(phantom_2d, result_2d, error):
    colour = phantom_2d.moving.with_array(phantom_2d.moving.array[..., None] * np.array([1, 0.5, 0.2]))
    assert error(register(phantom_2d.fixed, colour).transform, phantom_2d, result_2d.transform) < 1


def test_an_aligned_pair_stays_aligned(case, error):
    phantom, _, voxel = case
    still = LinearTransform.identity(phantom.fixed.ndim)
    assert error(register(phantom.fixed, phantom.aligned).transform, phantom, still) < 0.3 * voxel


def test_scans_that_share_half_of_their_extent(case, error):
    phantom, _, voxel = case
    rest, width = (slice(None),) * (phantom.fixed.ndim - 1), phantom.fixed.array.shape[-1]
    fixed, moving = (
        cropped(phantom.fixed, *rest, slice(2 * width // 3)),
        cropped(phantom.moving, *rest, slice(width // 3, None)),
    )
    shared = phantom.organ_points()[np.abs(phantom.organ_points()[:, 0]) < 40]
    assert error(register(fixed, moving).transform, phantom, points=shared) < 0.75 * voxel


def test_a_small_field_of_view_is_found_inside_a_large_one_far_away(phantom_3d, error):
    part = cropped(phantom_3d.fixed, slice(10, 26), slice(10, 26), slice(12, 33))
    away = LinearTransform.affine(np.eye(3), 500.0)
    result = register(part, replace(phantom_3d.moving, affine=away.matrix @ phantom_3d.moving.affine))
    assert error(result.transform, phantom_3d, phantom_3d.transform.then(away), part.grid.points().reshape(-1, 3)) < 5


@pytest.mark.parametrize("cone_is_fixed", [False, True])
def test_an_ultrasound_cone_that_starts_close_does_not_end_further_off(error, cone_is_fixed):
    person = phantom((64, 64, 80), bend=0, pose=0)
    mr = person.aligned.array / np.percentile(person.aligned.array, 99)
    rays = person.fixed.grid.points() - [-40, -70, 0]
    depth = np.linalg.norm(rays, axis=-1)
    inside = (rays[..., 1] > 0.82 * depth) & (depth < 130)
    echoes = 6 * ndimage.gaussian_gradient_magnitude(mr, 0.8) + 0.3 * mr + 0.05
    echoes *= np.random.default_rng(0).gamma(4, 0.25, mr.shape) * inside
    offset = LinearTransform.rigid(np.full(3, 0.01), np.array([3.0, -3, 2]))
    cone, points = Image(echoes, offset.matrix @ person.fixed.affine), person.fixed.grid.points()[inside]
    transform = (
        register(cone, person.moving).transform.inverse() if cone_is_fixed else register(person.moving, cone).transform
    )
    assert error(transform, person, offset, points) <= error(LinearTransform.identity(3), person, offset, points)


@pytest.mark.parametrize("slices", [3, 4])
def test_a_slab_of_thick_slices_registers_and_inverts(error, slices):
    person = phantom((30, 112, 140), bend=0.5, pose=0.3)
    shrink = np.diag([0.175, 0.175, 0.7, 1])  # to voxels of 0.4 × 0.4 × 6 mm
    slabs = (cropped(image, slice(14, 14 + slices)) for image in (person.fixed, person.moving))
    fixed, moving = (Image(slab.array, shrink @ slab.affine) for slab in slabs)
    truth = LinearTransform(shrink).inverse().then(person.transform).then(LinearTransform(shrink))
    points = fixed.grid.points()[1][person.fixed_labels.array[15] > 0]
    transform = register(fixed, moving).transform
    assert np.abs(transform.map_points(points) - truth.map_points(points))[:, :2].mean() < 0.2
    assert np.abs(transform.inverse().map_points(transform.map_points(points)) - points).max() < 0.04
    assert jacobian_determinants(transform, fixed.grid).array.min() > 0


@pytest.mark.parametrize("side", ["fixed_mask", "moving_mask"])
def test_a_tiny_mask_a_rounding_off_its_image_works_and_sends_nothing_astray(case, error, side):
    phantom, _, voxel = case
    array = np.zeros(phantom.fixed.array.shape, bool)
    array[tuple(slice(size // 2, size // 2 + 2) for size in array.shape)] = True
    affine = LinearTransform.affine(np.eye(array.ndim), 1e-4).matrix @ phantom.fixed.affine
    result = register(phantom.fixed, phantom.aligned, **{side: Image(array, affine)})
    assert error(result.transform, phantom, LinearTransform.identity(array.ndim)) < 4 * voxel


@pytest.mark.parametrize("side", ["fixed_mask", "moving_mask"])
def test_a_mask_a_rounding_off_its_image_acts_as_the_exact_one(phantom_2d, error, side):
    array = np.zeros(phantom_2d.fixed.array.shape, np.int8)
    array[:, :60] = -1
    shifted = LinearTransform.affine(np.eye(2), 1e-4).matrix @ phantom_2d.fixed.affine
    exact, rounded, unmasked = (
        register(phantom_2d.fixed, phantom_2d.moving, stages="deformable", **{side: mask}).transform
        for mask in (Image(array, phantom_2d.fixed.affine), Image(array, shifted), None)
    )
    assert error(rounded, phantom_2d, exact) < 0.3 * error(unmasked, phantom_2d, exact)


@pytest.mark.parametrize("ndim", [2, 3])
def test_memory_grows_no_faster_than_the_voxels(ndim, phantom_2d, phantom_3d):
    """At this rate the working grid's cap keeps any pair well within 4 GB."""
    phantom = phantom_2d if ndim == 2 else phantom_3d
    spacing = phantom.fixed.grid.spacing_mm[0] * (phantom.fixed.grid.size / 700_000) ** (1 / ndim)
    fine = Grid.covering(phantom.fixed.grid.corners(), spacing)
    scans = resample(phantom.fixed, fine), resample(phantom.moving, fine)
    register(phantom.fixed, phantom.moving)  # compiling takes memory too
    tracemalloc.start()
    try:
        register(*scans, stages="deformable")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak / fine.size * MAX_WORKING_VOXELS < 2.5e9


def test_a_large_scan_is_worked_on_at_a_capped_size(phantom_2d, error, monkeypatch):
    monkeypatch.setattr("napari_mmreg.preparation.grids.MAX_WORKING_VOXELS", 15_000)
    fine = Grid.covering(phantom_2d.fixed.grid.corners(), 0.6)
    result = register(resample(phantom_2d.fixed, fine), resample(phantom_2d.moving, fine))
    assert result.transform.parts[0].voxel_mm > 2
    assert error(result.transform, phantom_2d) < 2


@pytest.mark.parametrize("seed", range(16))
def test_any_small_or_odd_pair_gives_a_sound_transform_or_a_clear_refusal(seed):
    rng = np.random.default_rng(seed)
    ndim, images = 2 + seed % 2, []
    for _ in range(2):
        shape = rng.choice([1, 2, 3, 5, 9, 30], ndim)
        array = rng.random(shape) * (rng.random(shape) < rng.choice([0.05, 0.5, 1]))
        images.append(
            Image(
                array.round() if rng.random() < 0.3 else array,
                Grid.aligned(shape, rng.choice([0.5, 1, 6], ndim)).affine,
            )
        )
    try:
        transform = register(*images, similarity=str(rng.choice(["auto", "nmi", "ssd", "ncc", "lncc", "cr"]))).transform
    except InputError as refusal:
        assert str(refusal).startswith("image ")
    else:
        points = images[0].grid.points()
        assert np.linalg.det(transform.jacobians(points)).min() > 0
        assert transform.inverse().map_points(transform.map_points(points)) == pytest.approx(points, abs=0.05)
