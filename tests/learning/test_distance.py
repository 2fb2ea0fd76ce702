import numpy as np
import pytest
from scipy.spatial.distance import cdist

from napari_mmreg.features.maps import forward
from napari_mmreg.learning.distance import Gaps, fit_distance, regression_loss, squared_distances
from napari_mmreg.learning.embedding import CONTRASTIVE


def along_a_line(rng, groups=16):
    """Each modality shows a point's place through another curve."""
    places = rng.uniform(-1, 1, (groups, 8, 1)).astype(np.float32)
    return Gaps(np.dstack([places, places**2]), np.dstack([places**3, -places]), np.tanh(squared_distances(places)))


def test_squared_distances_agree_with_scipy():
    points = np.random.default_rng(0).normal(size=(2, 5, 3))
    np.testing.assert_allclose(squared_distances(points)[1], cdist(points[1], points[1], "sqeuclidean"), atol=1e-9)


def test_gradients_agree_with_finite_differences():
    rng = np.random.default_rng(0)
    (fixed, moving, step), distances = rng.normal(size=(3, 2, 4, 5)), rng.random((2, 4, 4))
    _, of_fixed, of_moving = regression_loss(fixed, moving, distances)
    ahead, behind = (regression_loss(fixed + h * step, moving + 2 * h * step, distances)[0] for h in (1e-5, -1e-5))
    assert (ahead - behind) / 2e-5 == pytest.approx(np.vdot(of_fixed + 2 * of_moving, step), rel=1e-4)


def test_it_predicts_how_far_apart_two_points_are():
    (networks,) = fit_distance(along_a_line, steps=120, reports=1)
    fresh = along_a_line(np.random.default_rng(1))
    fixed, moving = (forward(layers, x, unit=CONTRASTIVE) for layers, x in zip(networks, fresh, strict=False))
    assert np.abs(1 - fixed @ moving.transpose(0, 2, 1) - fresh.distances).mean() < 0.05
