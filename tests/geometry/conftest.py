import numpy as np
import pytest

from napari_mmreg import BSplineTransform, FieldTransform, Grid, Image, LinearTransform


@pytest.fixture(params=[2, 3], ids=["2D", "3D"])
def ndim(request):
    return request.param


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def grid(ndim, rng):
    """Oblique, flipped and anisotropic, and centred near the origin."""
    plain = Grid.aligned((9, 12, 14)[-ndim:], np.array([3.0, -2.0, 1.5])[-ndim:])
    turn = LinearTransform.rigid(rng.uniform(-0.5, 0.5, 1 if ndim == 2 else 3), 1 - plain.centre, plain.centre)
    return Grid(plain.shape, turn.matrix @ plain.affine)


@pytest.fixture(params=["rigid", "affine", "spline", "field", "composite"])
def transform(request, ndim, rng):
    lattice = Grid.covering(np.array([[-48.0] * ndim, [48.0] * ndim]), 8.0)
    turn = LinearTransform.rigid(rng.uniform(-0.3, 0.3, 1 if ndim == 2 else 3), rng.uniform(-2, 2, ndim))
    affine = LinearTransform.affine(np.eye(ndim) + rng.uniform(-0.1, 0.1, (ndim, ndim)), 1.0, 2.0)
    spline = BSplineTransform(Image(rng.uniform(-3, 3, (*lattice.shape, ndim)), turn.matrix @ lattice.affine))
    field = FieldTransform(Image(rng.uniform(-1, 1, (*lattice.shape, ndim)), lattice.affine))
    composite = turn.then(spline).then(field).then(affine)
    return {"rigid": turn, "affine": affine, "spline": spline, "field": field, "composite": composite}[request.param]
