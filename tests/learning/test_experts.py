import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import norm

from napari_mmreg.learning.experts import NO_MODE, fit_experts, modes, quadratic


@pytest.fixture(scope="module")
def rounds():
    """Two lines, the lower twice as likely: no function of x gives y."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((6000, 2), np.float32)
    y = np.where(rng.random(6000) < 2 / 3, 0.25 + 0.05 * x[:, 0], 0.75 - 0.04 * x[:, 1]) + rng.normal(0, 0.02, 6000)
    return list(fit_experts(x, y, x[:, 0], experts=6, rounds=20))


def test_the_likelihood_never_falls(rounds):
    assert np.diff([likelihood for _, likelihood in rounds]).min() > -1e-3


def test_both_branches_are_modes_and_the_likelier_comes_first(rounds):
    x = np.random.default_rng(1).uniform(-1, 1, (200, 2))
    values, costs = modes(rounds[-1][0], x)
    np.testing.assert_allclose(values[:, :2].T, [0.25 + 0.05 * x[:, 0], 0.75 - 0.04 * x[:, 1]], atol=0.015)
    assert np.mean(costs[:, 1] - costs[:, 0]) == pytest.approx(np.log(2), abs=0.2)
    assert (costs[:, 2] == NO_MODE).all()


def test_the_best_mode_is_the_peak_of_the_exact_density(rounds):
    experts, x, levels = (
        rounds[0][0],
        np.random.default_rng(2).standard_normal((100, 2), np.float32),
        np.linspace(0, 1, 2001),
    )
    gates, means = softmax(quadratic(x) @ experts.gates, 1), x @ experts.lines[:-1] + experts.lines[-1]
    density = np.sum(gates * norm.pdf(levels[:, None, None], means, experts.deviations), -1)
    found = np.rint(modes(experts, x)[0][:, 0] * 2000).astype(int)
    assert (density[found, np.arange(100)] > 0.95 * density.max(0)).all()
