import numpy as np
import pytest

from napari_mmreg import Image
from napari_mmreg.similarity import named
from napari_mmreg.similarity.detail import Detail, fit_curve
from napari_mmreg.similarity.pair import Pair


def texture(seed):
    return np.float32(np.kron(np.random.default_rng(seed).random((16, 18)), np.ones((5, 5))))


def handed_over(fixed, moving):
    pair, rng = Pair(Image(fixed, np.eye(3)), Image(moving, np.eye(3)), named("auto")), np.random.default_rng(0)
    points = rng.uniform(0, np.array(pair.shape) - 1, (4000, 3))
    nearby = np.float32([points, points + rng.normal(size=points.shape) * [0, 4, 4]])
    pair.hand_over(nearby, lambda points: points)
    return pair


def test_the_curve_ignores_what_nearby_points_share():
    rng = np.random.default_rng(0)
    source = rng.random((2, 5000), np.float32)
    bias = 5 * source.mean(0) + rng.normal(size=5000)
    curve, correlation = fit_curve(source, np.float32(np.sin(6 * source) + bias))
    assert correlation > 0.97
    assert np.corrcoef(curve, np.sin(6 * np.linspace(0, 1, len(curve))))[0, 1] > 0.99


def test_a_flat_scan_gives_a_flat_curve():
    curve, correlation = fit_curve(np.zeros((2, 600), np.float32), np.zeros((2, 600), np.float32))
    assert correlation == 0 and not curve.any()


def test_detail_matches_through_a_folded_contrast_and_a_bias_field():
    fixed = texture(0)
    pair = handed_over(fixed, np.float32(np.abs(fixed - 0.5) + np.linspace(0, 0.6, 90)))
    detail = pair.measures[1][1]
    assert isinstance(detail, Detail)
    sides = [detail.channels(getattr(pair, side).volume, side).ravel() for side in ("fixed", "moving")]
    assert np.corrcoef(*sides)[0, 1] > 0.85
    assert pair.terms(0)[1].fixed.array.ravel() == pytest.approx(sides[0])


def test_unrelated_scans_keep_mutual_information():
    noise = np.random.default_rng(1).random((80, 90), np.float32)
    assert not isinstance(handed_over(texture(0), noise).measures[1][1], Detail)
