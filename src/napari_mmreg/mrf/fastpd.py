"""Fast-PD, the primal-dual method of Komodakis, Tziritas and Paragios (2007).

Each edge has a balance variable per label, which moves cost from the edge to the heights of that label at its two
ends. The balances of the labels in use always pay for their edge exactly, so the energy is the sum of their heights.
One step lets every node swap its label for one lower candidate, by a maximum flow that updates the candidate's
balances. They are kept, so later steps start nearly solved.

The method assumes that equal labels cost nothing. Here that cost is moved into the second node's heights. Where the
rest is no metric, a negative capacity becomes zero, as in PD3a: this overrates a change, so the energy never rises.
"""

import numpy as np

from napari_mmreg.mrf.graph import Pairwise, arcs_by_node, checked, edge_cost
from napari_mmreg.mrf.maxflow import max_flow
from napari_mmreg.parallel import check_cancelled, inline, kernel

_ROUNDING = 1e-10


@inline
def _slack(pairwise: Pairwise, balances: np.ndarray, edge: int, p: int, q: int, a: int, b: int) -> float:
    """How much of the edge's cost for labels (a, b) the heights do not hold."""
    cost = edge_cost(pairwise, edge, p, q, a, b) - edge_cost(pairwise, edge, p, q, b, b)
    return cost - balances[a, edge] + balances[b, edge]


@inline
def _shift(balances: np.ndarray, heights: np.ndarray, edge: int, p: int, q: int, label: int, amount: float) -> None:
    balances[label, edge] += amount
    heights[label, p] += amount
    heights[label, q] -= amount


@kernel
def _start(
    edges: np.ndarray, pairwise: Pairwise, labels: np.ndarray, balances: np.ndarray, heights: np.ndarray
) -> None:
    for edge in range(len(edges)):
        p, q = edges[edge, 0], edges[edge, 1]
        for label in range(len(heights)):
            level = edge_cost(pairwise, edge, p, q, label, label)
            heights[label, q] += level
            _shift(balances, heights, edge, p, q, label, level / 2)  # shared evenly, which saves flow later
        _shift(balances, heights, edge, p, q, labels[p], _slack(pairwise, balances, edge, p, q, labels[p], labels[q]))


@kernel
def _before_flow(
    edges: np.ndarray,
    pairwise: Pairwise,
    labels: np.ndarray,
    balances: np.ndarray,
    heights: np.ndarray,
    candidate: int,
    capacity: np.ndarray,
    excess: np.ndarray,
) -> None:
    """Make the candidate's balances feasible, and set up the flow problem.

    The balances also take on the forward capacity, so that whatever remains of it can be taken off after the flow.
    """
    for edge in range(len(edges)):
        p, q = edges[edge, 0], edges[edge, 1]
        forward = backward = 0.0
        if labels[p] != candidate and labels[q] != candidate:
            forward = _slack(pairwise, balances, edge, p, q, candidate, labels[q])
            backward = _slack(pairwise, balances, edge, p, q, labels[p], candidate)
            if forward < 0 or backward < 0:
                amount = forward if forward < 0 else -backward
                _shift(balances, heights, edge, p, q, candidate, amount)
                forward, backward = max(forward - amount, 0.0), max(backward + amount, 0.0)
            balances[candidate, edge] += forward
        capacity[2 * edge], capacity[2 * edge + 1] = forward, backward
    for node in range(len(labels)):
        height = heights[labels[node], node]
        gain = height - heights[candidate, node]
        excess[node] = gain if abs(gain) > _ROUNDING * (abs(height) + 1e-3) else 0.0


@kernel
def _after_flow(
    edges: np.ndarray,
    pairwise: Pairwise,
    labels: np.ndarray,
    balances: np.ndarray,
    heights: np.ndarray,
    candidate: int,
    capacity: np.ndarray,
    excess: np.ndarray,
    swapped: np.ndarray,
) -> None:
    """Add the flow to the balances, swap the labels, and let the new ones pay for their edges exactly."""
    for node in range(len(labels)):
        heights[candidate, node] = heights[labels[node], node] - excess[node]
        if swapped[node]:
            labels[node] = candidate
    for edge in range(len(edges)):
        balances[candidate, edge] -= capacity[2 * edge]
        p, q = edges[edge, 0], edges[edge, 1]
        if swapped[p] != swapped[q]:
            slack = _slack(pairwise, balances, edge, p, q, labels[p], labels[q])
            _shift(balances, heights, edge, p, q, candidate, slack if swapped[p] else -slack)


def fastpd(
    unary: np.ndarray,
    edges: np.ndarray,
    pairwise: Pairwise,
    iterations: int = 5,
    *,
    start: np.ndarray | int | None = None,
) -> np.ndarray:
    """Labels whose energy is no higher than that of `start`: one label, one per node, or each node's cheapest.

    An iteration tries every label once; it stops early when none changes anything. For a metric cost, the result
    then cannot be improved by giving any set of nodes one common label.
    """
    unary, edges = checked(unary, edges, pairwise)
    nodes, count = unary.shape
    labels = np.empty(nodes, np.int32)
    labels[:] = unary.argmin(1) if start is None else np.arange(count)[start]
    graph = arcs_by_node(edges, nodes)
    state = edges, pairwise, labels, np.zeros((count, len(edges))), np.array(unary.T, float, order="C")
    capacity, excess = np.empty(2 * len(edges)), np.empty(nodes)
    _start(*state)
    settled = 0
    for step in range(iterations * count):
        check_cancelled()
        _before_flow(*state, step % count, capacity, excess)
        swapped = max_flow(*graph, capacity, excess)
        _after_flow(*state, step % count, capacity, excess, swapped)
        settled = 1 if swapped.any() else settled + 1
        if settled == count:
            break
    return labels
