from dataclasses import replace

import numpy as np
import pytest

from napari_mmreg import Image, LinearTransform, register, uncertainty
from napari_mmreg.geometry import sample
from napari_mmreg.workflows.phantom import phantom


def bounds_and_errors(person, transform):
    points = person.organ_points()
    errors = np.linalg.norm(transform.map_points(points) - person.transform.map_points(points), axis=1)
    return sample(uncertainty(person.fixed, person.moving, transform), points, labels=True), errors


@pytest.mark.parametrize(("shape", "bend"), [((96, 120), 1), ((40, 40, 50), 1), ((56, 56, 70), 0)])
def test_the_bound_covers_most_errors_and_is_not_idly_large(shape, bend):
    person = phantom(shape, seed=11, bend=bend)
    bounds, errors = bounds_and_errors(person, register(person.fixed, person.moving).transform)
    assert np.mean(errors <= bounds) > 0.7 and bounds.mean() < 4 * errors.mean()


def test_scans_that_are_not_aligned_get_a_large_bound(phantom_2d, result_2d):
    aligned, unaligned = (
        bounds_and_errors(phantom_2d, t)[0] for t in (result_2d.transform, LinearTransform.identity(2))
    )
    assert np.nanmean(unaligned) > 3 * aligned.mean()


def test_the_bound_of_a_deformation_is_higher_where_there_is_nothing_to_align():
    texture = np.kron(np.random.default_rng(0).uniform(1, 2, (32, 32)), np.ones((3, 3)))
    texture[:, 36:84] = 1.5
    fixed, moving = Image(texture, np.eye(3)), Image(np.roll(texture, 1, 0), np.eye(3))
    bound = uncertainty(fixed, moving, register(fixed, moving, stages="deformable").transform).array
    assert np.nanmean(bound[13:17]) > 2 * np.nanmean(bound[:6])


def test_where_a_scan_has_no_data_the_bound_is_unknown(phantom_2d, result_2d):
    half = replace(phantom_2d.moving, array=phantom_2d.moving.array[:, :60])
    bound = uncertainty(phantom_2d.fixed, half, result_2d.transform)
    seen, unseen = sample(bound, np.array([[-60.0, 0], [60, 0]]), labels=True)
    assert np.isfinite(seen) and np.isnan(unseen)
    assert np.isnan(uncertainty(phantom_2d.fixed, half, LinearTransform.rigid(0, 900.0)).array).all()
