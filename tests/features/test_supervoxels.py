from collections import Counter

import numpy as np
import pytest
from scipy import ndimage

from napari_mmreg.features.supervoxels import Supervoxels


@pytest.mark.parametrize("shape", [(1, 23, 31), (10, 11, 13)])
def test_regions_keep_to_an_edge_and_their_graph_is_that_of_their_voxels(shape):
    rng, (z, y, x) = np.random.default_rng(0), np.indices(shape)
    bright = z + y + 2 * x > 20
    values = np.float32(100 * bright[..., None] + rng.normal(0, 2, (*shape, 2)))
    graph = Supervoxels.of(values, 3)
    numbers = np.arange(len(graph))
    assert np.mean(np.isin(ndimage.mean(bright, graph.regions, numbers), (0, 1))) > 0.98
    np.testing.assert_allclose(graph.values[:, 1], ndimage.mean(values[..., 1], graph.regions, numbers), atol=1e-3)
    np.testing.assert_allclose(graph.centres, ndimage.center_of_mass(np.ones(shape), graph.regions, numbers), atol=1e-3)
    faces = Counter()
    for axis in range(3):
        planes = np.moveaxis(graph.regions, axis, 0)
        for a, b in zip(planes[:-1].ravel().tolist(), planes[1:].ravel().tolist(), strict=True):
            faces.update([(a, b), (b, a)] * (a != b))
    assert dict(graph.matrix(graph.areas).todok()) == faces
