import numpy as np
import pytest

from napari_mmreg import Grid, register
from napari_mmreg.geometry.cosine import CosineTransform, node_bound, node_counts, warp_points
from napari_mmreg.registration.cosine.stage import CosineModel
from napari_mmreg.registration.objective import Landmarks, sample_points
from napari_mmreg.similarity import named
from napari_mmreg.similarity.pair import Pair


def random_nodes(ndim, levels, rng, extreme=False):
    nodes = rng.uniform(-1, 1, (sum(node_counts(levels, ndim)), 3))
    nodes[:, : 3 - ndim] = 0
    return np.float32((np.sign(nodes) if extreme else nodes) * node_bound(ndim))


@pytest.mark.parametrize("ndim", [2, 3])
def test_the_kernel_agrees_with_a_sum_over_all_nodes(ndim):
    rng = np.random.default_rng(0)
    nodes, points = random_nodes(ndim, 3, rng), np.float32(rng.uniform(-0.7, 1.7, (200, 3)))
    expected = points.astype(float)
    for level, vectors in reversed(list(enumerate(np.split(nodes, np.cumsum(node_counts(3, ndim))[:-1])))):
        centres = np.indices((2**level,) * ndim).reshape(ndim, -1).T + 0.5
        distances = np.minimum(np.abs(expected[:, None, 3 - ndim :] * 2**level - centres), 1)
        expected += np.prod((1 + np.cos(np.pi * distances)) / 2, -1) @ vectors / 2**level
    assert warp_points(nodes, 3, ndim, points) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("ndim", [2, 3])
def test_nodes_at_their_bounds_neither_fold_nor_defeat_the_inverse(ndim):
    rng, grid = np.random.default_rng(1), Grid.aligned((50,) * ndim, 2.0)
    transform, points = CosineTransform(grid, random_nodes(ndim, 4, rng, True), 4), rng.uniform(0, 100, (5000, ndim))
    assert np.linalg.det(transform.jacobians(points, 0.05)).min() > 0
    assert np.abs(transform.inverse().map_points(transform.map_points(points)) - points).max() < 0.05


def test_the_papers_bound_does_fold():
    nodes = np.zeros((21, 3), "f4")
    nodes[5:, 1:] = -1 / np.pi
    nodes[10, 1:] = 1 / np.pi
    grid = Grid.aligned((100, 100))
    assert np.linalg.det(CosineTransform(grid, nodes, 3).jacobians(grid.points(), 0.05)).min() < 0


def test_the_gradient_matches_finite_differences(case):
    phantom, rng = case[0], np.random.default_rng(0)
    pair = Pair(phantom.fixed, phantom.moving, named("nmi"))
    points = sample_points(pair.fixed, 0, 200, rng)[0]
    model, springs = CosineModel(pair, 3, points), Landmarks(points, points + np.float32(1), 1.0, False)
    x, direction = rng.uniform(-0.5, 0.5, (2, model.count))
    rise = model.gradient(x + 0.01 * direction, springs)[0] - model.gradient(x - 0.01 * direction, springs)[0]
    assert model.gradient(x, springs)[1] @ direction == pytest.approx(rise / 0.02, rel=0.01)


def test_the_model_recovers_most_of_a_deformation_and_exports_it(case, error):
    phantom, _, voxel = case
    transform = register(phantom.fixed, phantom.moving, stages="deformable", deformation="cosine").transform
    assert error(transform, phantom) < 0.8 * voxel
    points, exported = phantom.organ_points()[::50], transform.to_sitk()
    assert np.array([exported.TransformPoint(p) for p in points]) == pytest.approx(
        transform.map_points(points), abs=0.1 * voxel
    )


def test_nodes_outside_the_mask_are_dropped(phantom_2d):
    mask = phantom_2d.fixed.with_array(np.broadcast_to(np.arange(120) < 50, (96, 120)))
    result = register(phantom_2d.fixed, phantom_2d.moving, stages="deformable", deformation="cosine", fixed_mask=mask)
    finest = result.transform.parts[0].nodes[-64:].reshape(8, 8, 3)
    assert finest[:, :3].any() and not finest[:, 5:].any()
