import numpy as np
import pytest

from napari_mmreg import resample
from napari_mmreg.workflows.phantom import ORGANS, phantom


@pytest.mark.parametrize("name", ["phantom_2d", "phantom_3d"])
def test_the_true_transform_aligns_the_scans_without_folding(name, request):
    case = request.getfixturevalue(name)
    grid, organs = case.fixed.grid, case.fixed_labels.array
    warped = resample(case.moving_labels, grid, case.transform, labels=True).array
    assert set(np.unique(organs)) == {0, *ORGANS}
    assert np.mean((warped == organs)[organs > 0]) > 0.85 > np.mean((case.moving_labels.array == organs)[organs > 0])
    assert (
        np.corrcoef(resample(case.moving, grid, case.transform).array[organs > 0], case.aligned.array[organs > 0])[0, 1]
        > 0.8
    )
    assert np.linalg.det(case.transform.jacobians(grid.points())).min() > 0.2


def test_a_seed_is_a_person():
    first, again, other = (phantom((32, 40), seed=seed, bend=0, pose=0) for seed in (1, 1, 2))
    assert np.array_equal(first.moving.array, again.moving.array)
    assert np.array_equal(first.fixed_labels.array, first.moving_labels.array)
    assert not np.array_equal(first.fixed_labels.array, other.fixed_labels.array)
