import itertools

import numpy as np
import pytest

from napari_mmreg.features.choice import Features
from napari_mmreg.features.descriptors import descriptors, mirrored_order
from napari_mmreg.learning.experts import NO_MODE
from napari_mmreg.similarity.models.regression import Candidates


def test_smoothing_reaches_the_lowest_energy_of_a_small_lattice():
    rng, shape, gamma = np.random.default_rng(0), (1, 2, 4), 1.5
    values, costs = np.float32(rng.random((8, 3))), np.float32(np.sort(rng.random((8, 3))))
    costs[::3, 1:] = NO_MODE

    def energy(labels):
        image = values[range(8), labels].reshape(shape)
        return costs[range(8), labels].sum() + gamma * sum(np.abs(np.diff(image, axis=a)).sum() for a in (1, 2))

    candidates = Candidates(values, costs, shape)
    found = np.argmax(values == candidates.chosen(gamma).reshape(-1, 1), 1)
    assert found.any() and energy(found) == pytest.approx(min(map(energy, itertools.product(range(3), repeat=8))))
    np.testing.assert_array_equal(candidates.chosen(0).ravel(), values[:, 0])


@pytest.mark.parametrize("kind, shape", [("patches", (5, 6, 7)), ("wide-patches", (1, 9, 8))])
def test_reordering_features_and_descriptors_mirrors_the_scan(kind, shape):
    volume, ndim = np.random.default_rng(1).random(shape, np.float32), 3 - (shape[0] == 1)
    features, mirrored = Features(kind=kind, scales=2), volume[..., ::-1].copy()
    plain = features.mirrored(features.maps(volume, ndim, [volume**2])).at(np.array([[0, 3, 2]]))[0]
    there = features.maps(mirrored, ndim, [mirrored**2]).at(np.array([[0, 3, shape[2] - 3]]))[0]
    np.testing.assert_allclose(there, plain, atol=1e-6)
    np.testing.assert_allclose(descriptors(mirrored)[:, :, ::-1], descriptors(volume)[..., mirrored_order()], atol=1)


@pytest.mark.parametrize("kind", ["patches", "gabor"])
def test_a_single_slice_of_a_3d_scan_has_the_features_of_3d(kind):
    features = Features(kind=kind, scales=2)
    assert len(features.maps(np.ones((1, 8, 8), np.float32), 3)) == features.count(3)
