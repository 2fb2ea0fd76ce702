"""Everyday jobs, each small and generated: the default run tells their situation, and does no harm."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from napari_mmreg import Grid, Image, InputError, LinearTransform, register, registration, resample
from napari_mmreg.evaluation import jacobian_determinants
from napari_mmreg.workflows.phantom import phantom

SHAPE, VOXEL_MM = (56, 56, 70), 320 / 70
OFFSET = LinearTransform.rigid(np.array([0.05, -0.04, 0.06]), np.array([9.0, -8, 7]))


@pytest.fixture(scope="module")
def still():
    return phantom(SHAPE, bend=0, pose=0)


@pytest.fixture(scope="module")
def bent():
    return phantom(SHAPE, pose=0)


def placed(image, transform):
    return replace(image, affine=transform.matrix @ image.affine)


def as_pet(person):
    """Uptake by organ, a hot spot that CT lacks, blur and noise."""
    uptake = (person.moving.array > 0.15 * person.moving.array.max()) + 1.5 * (person.moving_labels.array % 2)
    uptake += 12 * (np.linalg.norm(person.moving.grid.points() - [60, -40, 30], axis=-1) < 16)
    uptake *= np.random.default_rng(0).gamma(6, 1 / 6, uptake.shape)
    return replace(person.moving, array=ndimage.gaussian_filter(uptake, 1.4), modality="PT")


def in_thick_slices(person):
    slices = person.moving.array[:54].reshape(18, 3, *SHAPE[1:]).mean(1)
    return replace(person.moving, array=slices, affine=person.moving.grid[1:54:3].affine)


def in_part(person):
    part = np.s_[14:40, 12:40, 10:44]
    return replace(person.moving, array=person.moving.array[part], affine=person.moving.grid[part].affine)


@pytest.mark.parametrize(
    ("scanned", "voxels"),
    [(lambda person: person.moving, 0.05), (as_pet, 0.4), (in_thick_slices, 0.1), (in_part, 0.1)],
    ids=["mr", "pet", "thick slices", "partial view"],
)
def test_a_body_that_has_only_moved_is_not_bent(still, error, scanned, voxels):
    result = register(still.fixed, placed(scanned(still), OFFSET))
    assert (result.situation, result.stages, result.reliable) == ("rigid", ("rigid",), True)
    assert error(result.transform, still, OFFSET) < voxels * VOXEL_MM


def test_thick_slices_are_worked_on_as_they_are(still):
    from napari_mmreg.similarity import named
    from napari_mmreg.similarity.pair import Pair

    thick = placed(in_thick_slices(still), OFFSET)
    assert Pair(still.fixed, thick, named("auto")).moving.volume.intensity.size <= thick.array.size


def test_one_person_is_told_from_two(bent, error):
    other = phantom(SHAPE, seed=3).moving
    own_detail = ndimage.gaussian_filter(np.random.default_rng(0).normal(0, 40, (3, *SHAPE)), (0, 2.5, 2.5, 2.5))
    other = other.with_array(ndimage.map_coordinates(other.array, np.indices(SHAPE) + own_detail / 2, order=1))
    one, two = (
        register(bent.fixed, moving) for moving in (bent.moving, placed(other, LinearTransform.affine(1.1 * np.eye(3))))
    )
    assert (one.situation, two.situation) == ("same-person", "two-people")
    assert one.reason != two.reason and one.reliable and two.reliable
    assert error(one.transform, bent) < 0.5 * VOXEL_MM


def test_a_little_smoothing_costs_little(bent, error):
    smoothed = bent.moving.with_array(ndimage.gaussian_filter(np.float32(bent.moving.array), 0.7))
    sharp, blurred = (error(register(bent.fixed, moving).transform, bent) for moving in (bent.moving, smoothed))
    assert blurred < min(1.75 * sharp, 0.47 * VOXEL_MM)


@pytest.mark.parametrize("situation", ["rigid", "same-person", "Two people"])
def test_a_situation_that_is_asked_for_is_used(phantom_2d, situation):
    result = register(phantom_2d.fixed, phantom_2d.moving, situation=situation)
    assert result.situation == situation.lower().replace(" ", "-")
    assert ("deformable" in result.stages, "affine" in result.stages) == (
        situation != "rigid",
        situation == "Two people",
    )


def test_a_lesion_that_has_grown_keeps_its_volume(bent):
    centre = np.median(bent.moving.grid.points()[bent.moving_labels.array == 1], 0)

    def with_lesion(image, points, radius_mm, level):
        inside = np.clip((radius_mm - np.linalg.norm(points - centre, axis=-1)) / VOXEL_MM + 0.5, 0, 1)
        return image.with_array(image.array * (1 - inside) + level * inside), inside

    before = with_lesion(bent.aligned, bent.transform.map_points(bent.fixed.grid.points()), 14, 0)[0]
    after, inside = with_lesion(bent.moving, bent.moving.grid.points(), 24, bent.moving.array.max())

    def volume(transform):
        return resample(bent.moving.with_array(inside), bent.fixed.grid, transform).array.sum()

    kept, squeezed = (volume(register(before, after, situation=s).transform) for s in ("same-person", "two-people"))
    assert kept == pytest.approx(volume(bent.transform), rel=0.12)
    assert squeezed < 0.8 * kept


def test_bone_bends_less_where_a_scan_is_known_to_show_it(bent):
    unknown = replace(bent.fixed, array=bent.fixed.array + 5000, modality=None)
    transforms = (register(ct, bent.moving, situation="same-person").transform for ct in (bent.fixed, unknown))
    bone = ndimage.binary_erosion(bent.fixed.array > 250)
    held, free = (jacobian_determinants(transform, bent.fixed.grid).array[bone].std() for transform in transforms)
    assert held < 0.8 * free


def test_scans_that_match_as_they_lie_stay_exactly_there(still):
    result = register(still.fixed, as_pet(still))
    assert np.array_equal(result.transform.matrix, np.eye(4)) and result.reliable


def eye(transform, bright_vessels, size=256):
    """Vessels seen through a round aperture, which stays where it is, and darker towards its rim."""
    field = ndimage.gaussian_filter(np.random.default_rng(1).normal(size=(700, 700)), 9)
    vessels = Image(
        np.exp(-((field / np.hypot(*np.gradient(field)) / 1.5) ** 2)), Grid.aligned((700, 700), 1, -350).affine
    )
    grid = Grid.aligned((size, size), 1, (1 - size) / 2)
    seen, radius = resample(vessels, grid, transform).array, np.linalg.norm(grid.points(), axis=-1) / (0.48 * size)
    picture = (1 + (0.25 if bright_vessels else -0.15) * seen) * (1 - 0.7 * radius**2)
    picture += np.random.default_rng(bright_vessels).normal(0, 0.015, grid.shape)
    return Image(picture * (radius < 1), grid.affine, calibrated=False)


@pytest.mark.parametrize(("degrees", "zoom"), [(2, 1), (23, 1.1), (-140, 0.9), (60, 1.9), (5, 0.53)])
def test_pictures_are_aligned_by_their_content_at_any_turn_and_magnification(degrees, zoom):
    view = LinearTransform.affine(
        zoom * LinearTransform.rigid(np.radians(degrees)).matrix[:2, :2], np.array([30.0, -20])
    )
    result = register(eye(None, True), eye(view, False))
    points = np.random.default_rng(0).uniform(-30, 30, (50, 2))
    assert np.abs(result.transform.map_points(view.map_points(points)) - points).max() < (
        0.5 if 0.8 < zoom < 1.2 else 3.5
    )
    assert "affine" in result.stages and result.reliable


def test_a_picture_in_pixels_is_aligned_to_one_in_microns():
    view = LinearTransform.rigid(0.2, np.array([12.0, -9]))
    microns = LinearTransform.affine(5e-4 * np.eye(2))
    result = register(replace(placed(eye(None, True), microns), calibrated=True), eye(view, False))
    points = np.random.default_rng(0).uniform(-50, 50, (50, 2))
    assert np.abs(result.transform.map_points(view.then(microns).map_points(points)) - points).max() < 1


def test_the_engine_does_not_run_auto_under_the_name_adaptive(phantom_2d):
    with pytest.raises(InputError, match=r"use mmreg\.register"):
        registration.register(phantom_2d.fixed, phantom_2d.moving, similarity="adaptive")


def test_tissue_may_slide_along_a_wall():
    rng, (y, x) = np.random.default_rng(0), np.indices((360, 360), float)
    tissue = sum(size * ndimage.gaussian_filter(rng.normal(size=x.shape), size) for size in (1.5, 5))
    slid = y + 14 * (x < 126)
    fixed = Image(ndimage.map_coordinates(tissue, [slid, x], order=1, mode="nearest"), np.eye(3))
    result = register(fixed, Image(-tissue, np.eye(3)), situation="same-person", stages="deformable")
    near = (np.abs(np.abs(x - 126) - 9) < 6) & (y < 340)
    found = result.transform.map_points(np.stack([y[near], x[near]], -1))
    assert np.linalg.norm(found - np.stack([slid[near], x[near]], -1), axis=1).mean() < 1.4
