from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage
from scipy.optimize import rosen, rosen_der

from napari_mmreg import Grid
from napari_mmreg.registration.bspline.folding import faded_out, resist_folds, unfolded
from napari_mmreg.registration.bspline.lattice import Lattice, spread
from napari_mmreg.registration.optimisers.lbfgs import Descent


@pytest.fixture(params=[2, 3])
def make(request):
    """A random lattice whose control points move by up to `size` voxels, and points inside it."""
    ndim, rng = request.param, np.random.default_rng(0)
    shape = (17 if ndim == 3 else 1, 21, 26)

    def make(size, spacing=5.0):
        lattice = Lattice.at_rest(shape, spacing, ndim)
        lattice.controls[..., 3 - ndim : 3] = rng.uniform(-size, size, (*lattice.controls.shape[:3], ndim))
        return lattice, np.float32(rng.uniform(0, np.array(shape) - 1, (500, 3)))

    return make


def test_the_displacement_is_scipys_cubic_spline_in_both_coordinate_systems(make):
    lattice, points = make(2)
    index, n = (points - lattice.origin).T / lattice.spacing, lattice.ndim
    expected = points + np.transpose(
        [ndimage.map_coordinates(lattice.controls[..., k], index, prefilter=False) for k in range(3)]
    )
    assert lattice.moved(points) == pytest.approx(expected, abs=1e-4)
    grid = Grid.aligned(lattice.shape[-n:], 1.5, 7.0)
    assert lattice.in_world(grid).map_points(grid.to_world(points[:, -n:])) == pytest.approx(
        grid.to_world(expected[:, -n:]), abs=1e-3
    )


def test_spreading_is_the_adjoint_of_moving(make):
    lattice, points = make(1)
    points = points[(points >= points.mean(0)).all(1)]
    vectors = np.float32(np.random.default_rng(1).normal(size=points.shape))
    plane, row, sums = spread(lattice.controls, lattice.frame, points, vectors)
    expected = np.vdot(lattice.moved(points) - points, vectors)
    assert np.vdot(lattice.controls[plane : plane + len(sums), row : row + sums.shape[1]], sums) == pytest.approx(
        expected, abs=1e-3
    )


def test_respacing_and_composing_keep_the_deformation(make):
    (outer, points), (inner, _) = make(2, 8.0), make(2, 8.0)
    assert outer.respaced(3.0).moved(points) == pytest.approx(outer.moved(points), abs=0.03)
    assert outer.respaced(3.0).after(inner).moved(points) == pytest.approx(outer.moved(inner.moved(points)), abs=0.08)


def test_the_fold_penaltys_gradient_matches_finite_differences(make):
    (lattice, _), (direction, _) = make(3), make(0.003)

    def penalty(controls):
        gradient = np.zeros_like(controls)
        return resist_folds(controls, 5.0, 1.0, gradient, np.ones(controls.shape[:3], "f4"), 0, len(controls)), gradient

    rise = penalty(lattice.controls + direction.controls)[0] - penalty(lattice.controls - direction.controls)[0]
    assert rise != 0
    assert np.vdot(penalty(lattice.controls)[1], direction.controls) == pytest.approx(rise / 2, rel=0.02)


def test_a_badly_folded_lattice_is_unfolded_and_comes_to_rest_outside(make):
    lattice, _ = make(12)
    grid = Grid.aligned(lattice.shape[-lattice.ndim :])
    around = Grid.covering(grid.corners(70), 1.3 if lattice.ndim == 2 else 4.1).points()
    assert np.linalg.det(lattice.in_world(grid).jacobians(grid.points())).min() < 0
    transform = faded_out(lattice).in_world(grid)
    assert min(np.linalg.det(transform.jacobians(points)).min() for points in (grid.points(), around)) > 0
    assert np.array_equal(transform.map_points(around[0]), around[0])


def test_unfolding_leaves_a_sound_lattice_alone(make):
    lattice, _ = make(0.5)
    assert np.array_equal(unfolded(replace(lattice)).controls, lattice.controls)


def test_descent_follows_rosenbrocks_valley():
    descent = Descent(lambda x: (rosen(x), np.float32(rosen_der(x))), np.float32([-1.2, 1]), np.linalg.norm, 8)
    assert len(list(descent.steps(200))) < 100
    assert descent.x == pytest.approx([1, 1], abs=1e-2)


def test_reconciling_meets_the_backward_inverse_halfway(make):
    (forward, points), rest = make(0.5, 8.0), make(0, 8.0)[0]
    assert forward.reconciled(rest).moved(points) == pytest.approx((forward.moved(points) + points) / 2, abs=0.03)
