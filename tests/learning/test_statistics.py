import numpy as np
import pytest
from scipy.stats import norm

from napari_mmreg.learning.statistics import affine, chain, cross_product, equal_error_rate, whitening


def test_equal_error_rate_of_two_gaussians_is_the_tail_beyond_their_midpoint():
    rng = np.random.default_rng(0)
    assert equal_error_rate(rng.normal(0, 1, 20000), rng.normal(2, 1, 30000)) == pytest.approx(norm.sf(1), abs=0.005)


def test_equal_error_rate_with_ties_and_with_perfect_separation():
    assert equal_error_rate(np.ones(10), np.ones(7)) == 0.5
    assert equal_error_rate(np.zeros(10), np.ones(7)) == 0


def test_whitening_gives_unit_covariance_and_chains_with_another_layer():
    rng = np.random.default_rng(1)
    samples = np.float32(rng.normal(size=(20000, 4)) @ rng.normal(size=(4, 4)) + 5)
    layer, second = whitening(samples, floor=0), rng.normal(size=(5, 2))
    white = affine(samples, layer)
    np.testing.assert_allclose(cross_product(white, white) / len(white), np.eye(4), atol=1e-2)
    np.testing.assert_allclose(affine(samples, chain(layer, second)), affine(white, second), atol=1e-2)
