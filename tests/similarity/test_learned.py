import itertools

import numpy as np
import pytest

from napari_mmreg.features.choice import Features
from napari_mmreg.features.descriptors import descriptors, turned_order
from napari_mmreg.features.symmetry import symmetries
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
def test_reordering_features_and_descriptors_turns_the_scan(kind, shape):
    volume, ndim = np.random.default_rng(1).random(shape, np.float32), 3 - (shape[0] == 1)
    features, voxels = Features(kind=kind, scales=2), np.argwhere(np.ones(shape))
    for symmetry in symmetries(ndim):
        turned = symmetry(volume).copy()
        here = features.turned(features.maps(volume, ndim, [volume**2]), ndim, symmetry).at(voxels)
        there = features.maps(turned, ndim, [turned**2]).at(np.argwhere(np.ones(turned.shape)))
        np.testing.assert_allclose(there, symmetry(here.reshape(*shape, -1)).reshape(there.shape), atol=1e-6)
        described = symmetry(descriptors(volume))[..., turned_order(symmetry)]
        np.testing.assert_allclose(descriptors(turned), described, atol=1)


@pytest.mark.parametrize("kind", ["patches", "gabor"])
def test_a_single_slice_of_a_3d_scan_has_the_features_of_3d(kind):
    features = Features(kind=kind, scales=2)
    assert len(features.maps(np.ones((1, 8, 8), np.float32), 3)) == features.count(3)
