import numpy as np
import pytest
import SimpleITK as sitk

import napari_mmreg as mmreg
from napari_mmreg import BSplineTransform, Grid, Image, InputError, LinearTransform
from napari_mmreg.geometry.field import InverseTransform


def by_simpleitk(transform, points):
    return np.array([transform.TransformPoint(point) for point in points.tolist()])


def test_points_map_as_in_simpleitk_inside_and_outside_the_lattice(transform, rng):
    points = rng.uniform(-55, 55, (500, transform.ndim))
    assert np.allclose(transform.map_points(points), by_simpleitk(transform.to_sitk(), points), atol=1e-4)


def test_forward_then_inverse_returns(transform, grid):
    points = grid.points()
    assert np.allclose(transform.inverse().map_points(transform.map_points(points)), points, atol=5e-3)
    assert np.allclose(transform.inverse().inverse().map_points(points), transform.map_points(points))


def test_the_inverse_for_simpleitk_returns_within_a_tenth_of_a_voxel(ndim, rng):
    lattice = Grid.aligned([7] * ndim, 10.0)
    spline = BSplineTransform(Image(rng.uniform(-4, 4, (*lattice.shape, ndim)), lattice.affine), voxel_mm=2)
    points = rng.uniform(18, 42, (200, ndim))
    assert (
        np.linalg.norm(by_simpleitk(spline.inverse().to_sitk(), spline.map_points(points)) - points, axis=1).max() < 0.2
    )


@pytest.mark.parametrize("suffix", [".h5", ".tfm"])
def test_a_transform_survives_a_file(transform, grid, tmp_path, suffix):
    transform.save(tmp_path / f"a{suffix}")
    assert np.allclose(
        mmreg.read_transform(tmp_path / f"a{suffix}").displacements(grid), transform.displacements(grid), atol=1e-5
    )


def test_composition_goes_first_to_last_and_stays_flat(transform, grid):
    shift, points = LinearTransform.affine(2 * np.eye(grid.ndim), 3.0), grid.points()
    both = transform.then(shift)
    assert np.allclose(both.map_points(points), 2 * transform.map_points(points) + 3)
    assert np.allclose(both.displacements(grid), both.map_points(points) - points, atol=1e-4)
    assert all(len(part.parts) == 1 for part in both.parts)


def test_a_rigid_transform_turns_as_in_simpleitk(rng):
    points = rng.normal(size=(5, 3))
    versor = sitk.VersorRigid3DTransform((0, 0.6, 0.8), 0.5, (1, 2, 3), (4, 5, 6))
    ours = LinearTransform.rigid(np.array([0, 0.3, 0.4]), np.array([1, 2, 3]), np.array([4, 5, 6]))
    assert np.allclose(ours.map_points(points), by_simpleitk(versor, points))
    assert np.allclose(ours.jacobians(points), ours.matrix[:3, :3])
    flat = LinearTransform.rigid(0.5, np.array([1, 2]), np.array([4, 5]))
    assert np.allclose(
        flat.map_points(points[:, :2]), by_simpleitk(sitk.Euler2DTransform((4, 5), 0.5, (1, 2)), points[:, :2])
    )


def test_misuse_is_refused(tmp_path, phantom_2d):
    flat, solid = LinearTransform.identity(2), LinearTransform.identity(3)
    for call, cause in [
        (lambda: flat.then(solid), "composed"),
        (lambda: flat.map_points(np.zeros((4, 3))), "points of shape"),
        (LinearTransform(np.diag([1, 0, 1])).inverse, "no inverse"),
        (lambda: phantom_2d.transform.save(tmp_path / "a.mat"), "cannot hold"),
    ]:
        with pytest.raises(InputError, match=cause):
            call()


def test_the_splines_fast_inverse_agrees_with_the_damped_one(ndim, rng):
    lattice = Grid.aligned([9] * ndim, 10.0)
    coefficients = np.pad(rng.uniform(-4, 4, (*[3] * ndim, ndim)), [(3, 3)] * ndim + [(0, 0)])
    spline = BSplineTransform(Image(coefficients, lattice.affine), voxel_mm=2)
    rows = Grid.aligned([24] * ndim, 4.0, -6).points().reshape(-1, ndim)
    for points in (rows, rng.permutation(rows)):
        damped = InverseTransform(spline, spline.inverse().grid).map_points(points)
        assert spline.inverse().map_points(points) == pytest.approx(damped, abs=1e-3)
    assert np.isnan(spline.inverse().map_points(np.full((2, ndim), np.nan))).all()
