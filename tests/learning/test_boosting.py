import numpy as np
import pytest

from napari_mmreg.learning.boosting import Trees, gentleboost, probabilities


@pytest.mark.parametrize("classes", [3, 20])
def test_scores_equal_a_plain_walk_down_the_trees(classes):
    rng = np.random.default_rng(0)
    trees = Trees(
        rng.integers(0, 300, (7, 8), np.int32),
        rng.integers(0, 256, (7, 8), np.uint8),
        rng.random((7, 8, classes), "f4"),
    )
    samples = rng.integers(0, 256, (130, 300), np.uint8)
    expected = np.zeros((130, classes))
    for row, sample in enumerate(samples):
        for features, thresholds, leaves in zip(*trees, strict=True):
            node = 1
            while node < 8:
                node = 2 * node + (sample[features[node]] > thresholds[node])
            expected[row] += leaves[node - 8]
    np.testing.assert_allclose(trees.scores(samples), expected, rtol=1e-5)


def test_the_first_stump_is_the_least_squares_one():
    rng = np.random.default_rng(0)
    samples = rng.integers(0, 8, (2000, 3), np.uint8)
    labels = samples[:, 1] + rng.normal(0, 1.5, 2000) > 4.5
    signs = 2.0 * labels - 1

    def fitted(feature, threshold):
        above = samples[:, feature] > threshold
        return np.where(above, signs[above].mean(), signs[~above].mean())

    best = min((fitted(k, t) for k in range(3) for t in range(7)), key=lambda h: np.sum((signs - h) ** 2))
    scores = gentleboost(samples, labels, 2, trees=1, depth=1, rate=1).scores(samples)
    np.testing.assert_allclose(scores, np.c_[-best, best], atol=0.02)


@pytest.mark.parametrize("classes", [2, 11])
def test_trees_learn_classes_that_no_single_feature_reveals(classes):
    samples = np.random.default_rng(0).integers(0, 256, (9000, 4), np.uint8)
    labels = (samples[:, 0] // 64 + 3 * (samples[:, 1] // 64)) % classes
    trees = gentleboost(samples[:8000], labels[:8000], classes, trees=40, depth=4, drawn=3000)
    assert np.mean(trees.scores(samples[8000:]).argmax(1) == labels[8000:]) > 0.9


def test_probabilities_are_calibrated():
    rng = np.random.default_rng(0)
    samples = rng.integers(0, 2, (20000, 1), np.uint8)
    labels = rng.random(20000) < np.where(samples[:, 0], 0.8, 0.3)
    trees = gentleboost(samples, labels, 2, trees=20, depth=1)
    np.testing.assert_allclose(probabilities(trees.scores(np.uint8([[0], [1]])))[1], [0.3, 0.8], atol=0.02)
