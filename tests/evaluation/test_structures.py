from dataclasses import replace

import numpy as np
import pytest

import napari_mmreg as mmreg
from napari_mmreg import Grid, Image, Labels, LinearTransform
from napari_mmreg.evaluation import Pose, contradicting, structures

GRID = Grid.aligned((20, 30, 40), np.array([3.0, 2.0, 1.0]))


def boxes(first, second, **about):
    ids = np.zeros(GRID.shape, np.uint8)
    ids[4:10, 5:15, 5:15], ids[12:18, 16:26, 20:30] = first, second
    return Labels(ids, GRID.affine, **about)


def test_growth_is_measured_even_where_the_structure_leaves_the_fixed_scan():
    shrink = LinearTransform.affine(np.diag([0.8, 1, 1]), np.array([15.0, 0, 0]))
    first, _ = structures(shrink, None, boxes(1, 2, names={1: "tumour"}))
    assert (first.name, first.dice) == ("tumour", None)
    assert (first.volume_before, first.volume_change, first.jacobian) == pytest.approx((3.6, 25, 0.8))


def test_volumes_and_jacobians_agree_with_counting_voxels(phantom_2d):
    transform, fixed, moving = phantom_2d.transform, phantom_2d.fixed_labels, phantom_2d.moving_labels
    fine = Grid.covering(fixed.grid.corners(), 0.5)
    warped = mmreg.resample(moving, fine, transform, labels=True).array
    determinants = mmreg.jacobian_determinants(transform, fine).array
    for found in structures(transform, fixed, moving):
        assert found.volume_after == pytest.approx(0.25 * np.sum(warped == found.label), rel=0.01)
        assert found.jacobian == pytest.approx(determinants[warped == found.label].mean(), rel=0.01)


def test_distances_and_the_bound_belong_to_each_structure():
    bound = Image(np.where(np.indices(GRID.shape)[0] < 11, 2.5, np.nan), GRID.affine)
    shift = LinearTransform.rigid(np.zeros(3), np.array([2.0, 0, 0]))
    first, second = structures(shift, boxes(1, 2), boxes(1, 2), bound)
    assert (first.dice, first.surface_mm, first.bound_mm, second.bound_mm) == (0.8, 2, 2.5, None)
    assert 0.3 < first.mean_surface_mm < 1


@pytest.mark.parametrize(
    ("ids", "names", "dice"),
    [
        ((2, 1), {2: "Spinal_Cord", 1: "gtv"}, {"spinal cord": 1, "GTV": 1}),
        ((2, 1), {2: "Spinal_Cord", 1: "lung"}, {"spinal cord": 1}),
        ((1, 2), {1: "Rückenmark", 2: "Tumor"}, {"spinal cord": 1, "GTV": 1}),
    ],
)
def test_structures_are_paired_by_name_where_they_share_one(ids, names, dice):
    fixed, moving = boxes(1, 2, names={1: "spinal cord", 2: "GTV"}), boxes(*ids, names=names)
    still = LinearTransform.identity(3)
    assert {found.name: found.dice for found in structures(still, fixed, moving) if found.dice is not None} == dice
    assert list(mmreg.evaluate(still, GRID, fixed_labels=fixed, moving_labels=moving).dice.values()) == [*dice.values()]


@pytest.mark.parametrize("grid", [GRID, Grid.aligned((30, 40))])
def test_a_pose_says_how_the_moving_image_moves_and_gives_its_transform_back(grid):
    pose = Pose((3, -4, 5)[: grid.ndim], (10, -20, 30)[: 2 * grid.ndim - 3], tuple(grid.centre))
    found = Pose.of(LinearTransform.affine(1.2 * np.eye(grid.ndim), 0, grid.centre).then(pose.transform()), grid)
    assert np.allclose([*found.shift_mm, *found.turn_degrees], [*pose.shift_mm, *pose.turn_degrees])
    quarter = replace(pose, turn_degrees=(0, 0, 90)[-len(pose.turn_degrees) :])
    x, y = np.eye(grid.ndim)[:2]
    assert np.allclose(quarter.transform().inverse().map_points(grid.centre - pose.shift_mm + x), grid.centre + y)


@pytest.mark.parametrize("count", [4, 6, 40])
@pytest.mark.parametrize("ndim", [2, 3])
def test_only_a_misplaced_pair_contradicts_the_rest(count, ndim):
    rng = np.random.default_rng(count)
    grid = Grid.aligned((100,) * ndim, 2.0, -100.0)
    fixed = rng.uniform(-80, 80, (count, ndim))
    moving = LinearTransform.rigid(np.ones(2 * ndim - 3), 30.0).map_points(fixed) + rng.normal(0, 1, fixed.shape)
    assert contradicting(fixed, moving, grid) == {}
    moving[2, 0] += 50
    assert contradicting(fixed, moving, grid) == {2: pytest.approx(50, abs=8)}
