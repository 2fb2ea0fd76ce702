import itertools

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_flow

from napari_mmreg.mrf import Pairwise, cube_labels, energy, fastpd, lattice_edges, trws
from napari_mmreg.mrf.graph import arcs_by_node
from napari_mmreg.mrf.maxflow import max_flow


def dense(kind, rng, edges, nodes, labels):
    """A random pairwise term, and the same as (edges, labels, labels) costs."""
    weights = rng.uniform(0, 1, len(edges))
    if kind in ("potts", "table"):
        tables = np.stack([1 - np.eye(labels)] * 2) if kind == "potts" else rng.uniform(0, 2, (2, labels, labels))
        kinds = rng.integers(0, 2, len(edges))
        return Pairwise.table(weights, tables, kinds), weights[:, None, None] * tables[kinds]
    values, offsets = rng.normal(size=(nodes, labels, 2)), rng.normal(size=(len(edges), 2))
    gaps = offsets[:, None, None] + values[edges[:, 0], :, None] - values[edges[:, 1], None]
    costs = weights[:, None, None] * (abs(gaps) ** (1 + (kind == "squared"))).sum(-1)
    return Pairwise.distance(weights, values, offsets, squared=kind == "squared"), costs


def energies(unary, edges, costs, labellings):
    pairs = costs[np.arange(len(edges)), labellings[:, edges[:, 0]], labellings[:, edges[:, 1]]]
    return unary[np.arange(len(unary)), labellings].sum(1) + pairs.sum(1)


def problems(kind, labels, edges, count=30):
    nodes = edges.max() + 1
    everything = np.array(list(itertools.product(range(labels), repeat=nodes)))
    for seed in range(count):
        rng = np.random.default_rng(seed)
        turned = np.where(rng.random((len(edges), 1)) < 0.5, edges, edges[:, ::-1])
        unary = rng.uniform(0, 2, (nodes, labels))
        pairwise, costs = dense(kind, rng, turned, nodes, labels)
        yield (unary, turned, pairwise), costs, energies(unary, turned, costs, everything).min()


@pytest.mark.parametrize("kind", ["potts", "table", "absolute", "squared"])
def test_trws_is_exact_on_a_chain(kind):
    for problem, _, best in problems(kind, 4, lattice_edges((6,))):
        assert energy(*problem, trws(*problem, 1)) == pytest.approx(best, rel=1e-5)


@pytest.mark.parametrize("solver", [trws, fastpd])
def test_two_label_potts_is_solved_exactly(solver):
    for problem, _, best in problems("potts", 2, lattice_edges((2, 2, 3))):
        assert energy(*problem, solver(*problem, 50)) == pytest.approx(best, rel=1e-5)


@pytest.mark.parametrize(("solver", "kind"), [(trws, "potts"), (trws, "absolute"), (fastpd, "potts")])
def test_loopy_graphs_end_near_the_optimum(solver, kind):
    ratios = [
        energy(*problem, solver(*problem, 20)) / best for problem, _, best in problems(kind, 3, lattice_edges((3, 3)))
    ]
    assert min(ratios) > 1 - 1e-5
    assert np.mean(ratios) < 1.01


def test_no_expansion_improves_fastpd_on_a_metric():
    subsets = np.array(list(itertools.product([False, True], repeat=8)))
    for problem, costs, _ in problems("potts", 4, lattice_edges((2, 4)), 10):
        labels = fastpd(*problem, 20)
        moves = np.concatenate([np.where(subsets, label, labels) for label in range(4)])
        assert energies(*problem[:2], costs, moves).min() == pytest.approx(energy(*problem, labels), rel=1e-5)


@pytest.mark.parametrize("kind", ["table", "absolute", "squared"])
def test_fastpd_never_raises_an_energy_that_is_no_metric(kind):
    edges = lattice_edges((5, 6, 4))
    for seed in range(10):
        rng = np.random.default_rng(seed)
        problem = rng.uniform(0, 2, (120, 5)), edges, dense(kind, rng, edges, 120, 5)[0]
        start = rng.integers(0, 5, 120)
        curve = [energy(*problem, fastpd(*problem, iterations, start=start)) for iterations in range(5)]
        assert curve[0] == energy(*problem, start)
        assert curve[1] < curve[0]
        assert np.diff(curve).max() <= 1e-6


@pytest.mark.parametrize("counts", [(3, 4, 5), (1, 15, 15), (7, 7, 7), (16, 2), (17,)])
@pytest.mark.parametrize("squared", [False, True])
def test_messages_axis_by_axis_equal_the_plain_ones(counts, squared):
    rng, edges = np.random.default_rng(0), lattice_edges((2, 2, 3))
    edges[::3] = edges[::3, ::-1]
    steps = [np.sort(rng.normal(size=count)) for count in counts]
    unary, weights = rng.uniform(0, 5, (12, np.prod(counts))), rng.uniform(0, 1, len(edges))
    offsets = rng.normal(size=(len(edges), len(counts)))
    fast = trws(unary, edges, Pairwise.cube(weights, steps, offsets, squared=squared), 2)
    plain = trws(unary, edges, Pairwise.distance(weights, cube_labels(steps), offsets, squared=squared), 2)
    np.testing.assert_array_equal(fast, plain)


def test_max_flow_agrees_with_scipy():
    edges, nodes = lattice_edges((6, 7, 8)), 336
    for seed in range(20):
        rng = np.random.default_rng(seed)
        capacity = rng.integers(0, 6, 2 * len(edges))
        excess = rng.integers(-30, 31, nodes) * (rng.random(nodes) < rng.uniform(0.1, 1))
        matrix = np.zeros((nodes + 2, nodes + 2), np.int32)
        matrix[edges.ravel(), edges[:, ::-1].ravel()] = capacity
        matrix[nodes, :nodes], matrix[:nodes, nodes + 1] = excess.clip(0), (-excess).clip(0)
        expected = maximum_flow(csr_array(matrix), nodes, nodes + 1).flow_value
        left = excess.astype(float)
        side = np.append(max_flow(*arcs_by_node(edges, nodes), capacity.astype(float), left), [True, False])
        assert excess.clip(0).sum() - left.clip(0).sum() == expected == matrix[side][:, ~side].sum()


def test_lattice_edges_number_only_the_masked_voxels():
    mask = np.array([[True, False], [True, True]])
    assert lattice_edges(mask.shape, mask).tolist() == [[0, 1], [1, 2]]


@pytest.mark.parametrize("solver", [trws, fastpd])
def test_costs_that_do_not_fit_the_graph_are_refused(solver):
    with pytest.raises(ValueError, match="4 nodes and 3 labels"):
        solver(np.zeros((4, 3)), lattice_edges((4,)), Pairwise.table(np.ones(3), np.eye(2)))
