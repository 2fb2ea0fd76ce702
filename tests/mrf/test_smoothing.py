import itertools

import numpy as np
import pytest
from scipy import ndimage

from napari_mmreg.mrf.smoothing import Bias, Graph, Weights, most_likely, neighbourhood, smooth_labels
from napari_mmreg.mrf.training import _solve_chains, train_weights


def noisy(seed, shape=(1, 48, 48), bias=(0, 0, 0)):
    """Three smooth regions, and a poor classifier's probabilities for them."""
    rng = np.random.default_rng(seed)
    truth = np.argmax([ndimage.gaussian_filter(rng.normal(size=shape), 5) for _ in range(3)], 0)
    scores = np.moveaxis(np.eye(3)[truth] + bias, -1, 0) + rng.normal(0, 0.6, (3, *shape))
    return truth, np.float32(np.exp(scores) / np.exp(scores).sum(0)), 40 * truth + rng.normal(0, 15, shape)


@pytest.mark.parametrize(("ndim", "circles", "neighbours"), [(2, 1, 4), (3, 1, 6), (2, 3, 36), (3, 3, 30)])
def test_neighbourhoods_have_each_pair_once(ndim, circles, neighbours):
    offsets, circle_of = neighbourhood(ndim, circles)
    assert len({tuple(offset) for offset in [*offsets, *-offsets]}) == 2 * len(offsets) == neighbours
    np.testing.assert_allclose(np.linalg.norm(offsets, axis=1), circle_of + 1, atol=0.85)


@pytest.mark.parametrize(
    ("shape", "circles"), [((1, 48, 48), 1), ((1, 48, 48), 3), ((16, 20, 24), 1), ((16, 20, 24), 2)]
)
def test_smoothing_removes_most_errors(shape, circles):
    truth, probabilities, guide = noisy(0, shape)
    weights = Weights.uniform(3, circles, 2 / len(neighbourhood(2 + (shape[0] > 1), circles)[0]))
    np.testing.assert_array_equal(most_likely(probabilities), probabilities.argmax(0))
    assert (
        np.mean(smooth_labels(probabilities, guide, weights) != truth) < np.mean(probabilities.argmax(0) != truth) / 4
    )


def test_a_boundary_settles_on_the_edge_in_the_guide():
    probabilities = np.full((2, 1, 6, 20), 0.5, np.float32)
    probabilities[:, :, :, 0], probabilities[:, :, :, -1] = [[[1]], [[0]]], [[[0]], [[1]]]
    right = np.broadcast_to(np.arange(20) >= 13, (1, 6, 20))
    np.testing.assert_array_equal(smooth_labels(probabilities, 100.0 * right, Weights.uniform(2, 1, 1)), right)


def test_the_bias_keeps_a_weakly_found_label_from_being_smoothed_away():
    disc = np.hypot(*np.indices((40, 40)) - 20)[None] < 5
    weights, guide, bias = Weights.uniform(2, 1, 1), np.zeros(disc.shape), Bias(np.array([0, 20]), np.array([0, 0.1]))
    weak, usual = (np.float32([1 - disc * chance, disc * chance]) for chance in (0.55, 0.9))
    assert not smooth_labels(weak, guide, weights).any()
    np.testing.assert_array_equal(smooth_labels(bias.applied(weak), guide, weights), disc)
    np.testing.assert_allclose(bias.applied(usual), usual, atol=1e-4)


def test_sure_voxels_alone_make_an_empty_graph():
    probabilities = np.float32(np.moveaxis(np.eye(2)[np.eye(5, dtype=int)[None]], -1, 0))
    np.testing.assert_array_equal(
        smooth_labels(probabilities, np.zeros((1, 5, 5)), Weights.uniform(2, 2, 9))[0], np.eye(5)
    )


def test_chains_are_solved_exactly():
    rng = np.random.default_rng(0)
    following = np.array([[1, 2, -1, 4, 5, -1], [3, 4, 5, -1, -1, -1]], np.int32)
    unary, duals, contrast, tables = (rng.random(shape, np.float32) for shape in [(6, 3), (2, 6, 3), (2, 6), (2, 3, 3)])
    chosen = np.empty((2, 6), np.uint8)
    least = _solve_chains(unary, duals, following, contrast, tables, chosen, np.zeros((2, 3, 3)))

    def cost(k, labels):
        edges = [contrast[k, p] * tables[k, labels[p], labels[q]] for p, q in enumerate(following[k]) if q >= 0]
        return (unary + duals[k])[np.arange(6), labels].sum() + sum(edges)

    best = [min(cost(k, list(labels)) for labels in itertools.product(range(3), repeat=6)) for k in range(2)]
    assert [cost(k, chosen[k]) for k in range(2)] == pytest.approx(best)
    assert least == pytest.approx(sum(best))


def test_trained_weights_beat_every_single_weight_on_a_biased_classifier():
    examples = [noisy(seed, bias=(0.7, 0, 0)) for seed in range(6)]
    graphs = [Graph.of(probabilities, guide, 2) for _, probabilities, guide in examples]
    truths = [truth.ravel()[graph.voxels] for (truth, _, _), graph in zip(examples, graphs, strict=True)]
    losses = []
    trained = train_weights(
        graphs[:3], truths[:3], Weights.uniform(3, 2, 0.3), report=lambda _, loss: losses.append(loss)
    )

    def errors(weights):
        return sum(np.sum(graph.solve(weights) != truth) for graph, truth in zip(graphs[3:], truths[3:], strict=True))

    assert errors(trained) < 0.7 * min(errors(Weights.uniform(3, 2, weight)) for weight in (0, 0.1, 0.2, 0.4, 0.8, 1.6))
    assert losses[-1] < losses[0] / 2
    assert trained.pairwise.min() >= 0
    np.testing.assert_allclose(trained.pairwise, trained.pairwise.transpose(0, 2, 1))
    assert not np.diagonal(trained.pairwise, axis1=1, axis2=2).any()
