import numpy as np
import pytest

from napari_mmreg import register


@pytest.fixture(scope="session")
def error():
    """The mean distance in mm between where a transform and the truth send a phantom's organs, or given points."""

    def measure(transform, phantom, truth=None, points=None):
        points = phantom.organ_points() if points is None else points
        return np.linalg.norm(
            transform.map_points(points) - (truth or phantom.transform).map_points(points), axis=1
        ).mean()

    return measure


@pytest.fixture(scope="session")
def result_2d(phantom_2d):
    return register(phantom_2d.fixed, phantom_2d.moving)


@pytest.fixture(scope="session")
def result_3d(phantom_3d):
    return register(phantom_3d.fixed, phantom_3d.moving)


@pytest.fixture(params=["2d", "3d"])
def case(request):
    """A phantom, its default result, and its voxel size in mm."""
    phantom, result = (request.getfixturevalue(f"{kind}_{request.param}") for kind in ("phantom", "result"))
    return phantom, result, phantom.fixed.grid.spacing_mm[0]
