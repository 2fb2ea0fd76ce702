import numpy as np
import pytest

from napari_mmreg.learning.hashing import best_thresholds, fit_hash
from napari_mmreg.learning.max_margin import Triplets, boost_metric, fit_metric, hinge_cost
from napari_mmreg.learning.statistics import affine, equal_error_rate


def two_views(count, seed):
    """Three shared causes among loud private noise, mixed differently into 10 and 7 features."""
    mixing, rng = np.random.default_rng(0), np.random.default_rng(seed)
    shared = rng.normal(size=(count, 3))
    x, y = (
        np.float32(
            np.hstack([shared + rng.normal(0, 0.1, shared.shape), rng.normal(0, 3, (count, size - 3))])
            @ np.linalg.qr(mixing.normal(size=(size, size)))[0]
            + 2
        )
        for size in (10, 7)
    )
    return Triplets(x, y, y[::-1].copy())


def test_the_threshold_search_finds_the_best_of_its_grid():
    rng = np.random.default_rng(1)
    x, y, signed = rng.standard_normal((3, 500), np.float32)

    def correlation(a, b):
        return np.sum(signed * np.sign(x + a) * np.sign(y + b))

    r, a, b = best_thresholds(x, y, signed)
    grid = np.linspace(-3, 3, 33)[1:-1]
    assert r == pytest.approx(correlation(a, b), abs=1e-3)
    assert r == pytest.approx(max(correlation(a, b) for a in grid for b in grid), abs=1e-3)


def test_more_bits_tell_matches_from_mismatches_better():
    data, fresh, errors = two_views(2000, 1), two_views(2000, 2), []
    for found in fit_hash(np.vstack([data.fixed] * 2), np.vstack(data[1:]), np.arange(4000) < 2000, bits=16):
        bits = affine(fresh.fixed, found.fixed) > 0
        errors.append(equal_error_rate(*((bits != (affine(y, found.moving) > 0)) @ found.alphas for y in fresh[1:])))
    assert errors[-1] < 0.13 < 0.25 < errors[0]


@pytest.mark.parametrize("boosted", [False, True])
def test_max_margin_finds_the_shared_causes_and_stops_when_it_stalls(boosted):
    fresh = two_views(2000, 3)
    metrics = list(fit_metric(two_views(4000, 1), two_views(2000, 2), boosted=boosted, rank=5, rounds=50))
    anchors = affine(fresh.fixed, metrics[-1].fixed)
    assert equal_error_rate(*(np.sum((anchors - affine(y, metrics[-1].moving)) ** 2, 1) for y in fresh[1:])) < 0.03
    assert len(metrics) < 20


def test_one_modality_on_both_sides_gives_a_finite_metric():
    x = two_views(1000, 1).fixed
    data = Triplets(x, x, x[::-1].copy())
    *_, metric = fit_metric(data, data, boosted=True, rank=4)
    assert np.isfinite(metric.fixed).all() and metric.error_rate < 0.01


def test_boosting_weighs_only_the_direction_that_separates():
    rng = np.random.default_rng(4)
    near, far = np.float32(rng.normal(size=(2, 3000, 3)) * [[[0.1, 1, 2]], [[1, 1, 1]]])
    columns = boost_metric(near, far, 3, rng)
    weights = np.diag(columns @ columns.T)
    assert weights[0] > 10 * weights[1:].max()


def test_the_hinge_counts_only_triplets_within_the_margin():
    assert hinge_cost(np.array([0.5]), np.array([1.5])) == 0.5 < hinge_cost(np.array([0.5]), np.array([1.4]))
