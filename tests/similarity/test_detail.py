import numpy as np
import pytest

from napari_mmreg import Image
from napari_mmreg.registration.objective import Matching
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
    curve = fit_curve(source, np.float32(np.sin(6 * source) + bias))
    assert np.corrcoef(curve, np.sin(6 * np.linspace(0, 1, len(curve))))[0, 1] > 0.99


def test_a_flat_scan_gives_a_flat_curve():
    assert not fit_curve(np.zeros((2, 600), np.float32), np.zeros((2, 600), np.float32)).any()


def test_detail_matches_through_a_folded_contrast_and_a_bias_field():
    fixed = texture(0)
    pair = handed_over(fixed, np.float32(np.abs(fixed - 0.5) + np.linspace(0, 0.6, 90)))
    detail = pair.measures[1][1]
    assert isinstance(detail, Detail)
    matching = Matching(pair, 0, 8000, np.random.default_rng(0))
    matching.reestimate(matching.points)
    term, fixed = matching.terms[1], matching.fixed[1]
    assert term.reestimate(fixed, term.moving.at(matching.points), matching.weights) < -0.6


def test_the_windows_cost_and_gradient_follow_their_definition():
    pair = handed_over(texture(0), texture(0) + texture(1))
    matching = Matching(pair, 0, 1600, np.random.default_rng(0))
    matching.reestimate(positions := np.floor(matching.points) + np.float32([0, 0.4, 0.4]))
    term, fixed, weights = matching.terms[1], matching.fixed[1], matching.term_weights[1]
    floor_f, floor_m, linear, quadratic = term.numbers

    def slow(positions):
        cost = 0
        for f, m, w in zip(*(a.reshape(-1, 16) for a in (fixed, term.moving.at(positions), weights)), strict=True):
            (ff, fm), (_, mm) = np.cov(f, m, aweights=w + 1e-12, bias=True)
            r = fm / np.sqrt((ff + floor_f) * (mm + floor_m))
            cost -= w.sum() * (linear * r + quadratic * r**2)
        return cost

    gradients = np.zeros_like(positions)
    assert term.add_gradients(fixed, positions, weights, gradients) == pytest.approx(slow(positions), rel=1e-3)
    step = np.float32(0.003) * np.sign(gradients)
    assert np.vdot(gradients, step) == pytest.approx((slow(positions + step) - slow(positions - step)) / 2, rel=0.03)
