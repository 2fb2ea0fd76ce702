"""Max-margin training of the MRF's weights (Michel 2013, section 6.3; Komodakis 2011).

The inner minimum of eq. 6.17 is replaced by its dual decomposition into chains, one set per neighbourhood offset,
which dynamic programming solves exactly. Weights and dual variables then descend together by projected subgradient.

Where the classifier is plainly wrong, no weights can make the truth win, and the hinge would shrink them all to
lessen the loss. So the truth is replaced, every few steps, by the nearest labelling within reach (a ramp loss).
"""

from collections.abc import Callable, Sequence
from operator import methodcaller

import numpy as np

from napari_mmreg.mrf.smoothing import Graph, Weights
from napari_mmreg.parallel import kernel, map_items

_STEP = 0.05
_AIM_EVERY = 25


@kernel
def _solve_chains(
    unary: np.ndarray,
    duals: np.ndarray,
    following: np.ndarray,
    contrast: np.ndarray,
    tables: np.ndarray,
    chosen: np.ndarray,
    cut: np.ndarray,
) -> float:
    """Minimise each offset's chains, whose nodes cost `unary + duals[offset]`, and return the sum of the minima.

    `chosen` gets their labels, and `cut[offset, a, b]` the contrast of the edges that join a to b.
    """
    nodes, labels = unary.shape
    ahead, total = np.empty((nodes, labels), np.float32), 0.0
    best_next, started = np.empty((nodes, labels), np.uint8), np.empty(nodes, np.bool_)
    for offset in range(len(following)):
        for node in range(nodes - 1, -1, -1):
            after, factor, started[node] = following[offset, node], contrast[offset, node], False
            for a in range(labels):
                least, choice = np.float32(0), 0
                if after >= 0:
                    least = np.float32(np.inf)
                    for b in range(labels):
                        cost = ahead[np.uintp(after), b] + factor * tables[offset, a, b]
                        least, choice = (cost, b) if cost < least else (least, choice)
                ahead[node, a], best_next[node, a] = least + unary[node, a] + duals[offset, node, a], choice
        for node in range(nodes):
            if not started[node]:
                first = 0
                for a in range(labels):
                    first = a if ahead[node, a] < ahead[node, first] else first
                chosen[offset, node], total = first, total + ahead[node, first]
            after, label = following[offset, node], chosen[offset, node]
            if after >= 0:
                chosen[offset, after], started[after] = best_next[node, label], True
                cut[offset, label, best_next[node, label]] += contrast[offset, node]
    return total


@kernel
def _agree(chosen: np.ndarray, step: np.float32, duals: np.ndarray, votes: np.ndarray) -> None:
    """Make each chain's choice dearer by how few others share it. A node's duals keep their sum of zero."""
    share = np.float32(1 / len(chosen))
    for offset in range(len(chosen)):
        for node in range(len(votes)):
            votes[node, chosen[offset, node]] += share
            duals[offset, node, chosen[offset, node]] += step
    for offset in range(len(chosen)):
        for node in range(len(votes)):
            for label in range(votes.shape[1]):
                duals[offset, node, label] -= step * votes[node, label]


class _Example:
    """One graph with its true labels, and its dual variables."""

    def __init__(self, graph: Graph, truth: np.ndarray, penalties: np.ndarray) -> None:
        self.graph, labels = graph, len(penalties)
        self.duals = np.zeros((*graph.following.shape, labels), np.float32)
        self.margins = penalties[truth].astype(np.float32)
        self.aimed_usage = np.zeros(0)

    def aim(self, weights: Weights) -> None:
        """Take as the truth the labelling nearest to it that these weights bring within reach."""
        graph, labels = self.graph, self.margins.shape[1]
        truth = graph.solve(weights, self.margins)
        offset, node = np.nonzero(graph.following >= 0)
        cut = np.zeros((len(graph.circles), labels, labels))
        np.add.at(cut, (offset, truth[node], truth[graph.following[offset, node]]), graph.contrast[offset, node])
        self.aimed_usage = self._usage(np.eye(labels, dtype=np.float32)[truth], cut)

    def _usage(self, votes: np.ndarray, cut: np.ndarray) -> np.ndarray:
        """What multiplies each weight in a labelling's energy, flat, with the unary weights first."""
        pairs = np.tensordot(self.graph.settled, votes, (0, 0)).astype(float)
        np.add.at(pairs, self.graph.circles, cut)
        return np.append(np.einsum("nl,nl->l", self.graph.costs, votes), (pairs + pairs.transpose(0, 2, 1)) / 2)

    def descend(self, weights: Weights, step: float) -> tuple[float, np.ndarray]:
        """Step the duals. Returns the bound on this graph's hinge loss, and its subgradient in the weights."""
        graph, chains = self.graph, len(self.duals)
        tables = np.float32(weights.pairwise[graph.circles])
        chosen, cut = np.empty(graph.following.shape, np.uint8), np.zeros(tables.shape)
        unary = (graph.unary(weights) - self.margins) / np.float32(chains)
        least = _solve_chains(unary, self.duals, graph.following, graph.contrast, tables, chosen, cut)
        votes = np.zeros_like(unary)
        _agree(chosen, np.float32(step / chains), self.duals, votes)
        return np.append(*weights) @ self.aimed_usage - least, self.aimed_usage - self._usage(votes, cut)


def train_weights(
    graphs: Sequence[Graph],
    truths: Sequence[np.ndarray],
    start: Weights,
    *,
    penalties: np.ndarray | None = None,
    iterations: int = 100,
    regularisation: float = 1.0,
    report: Callable[[float, float], None] = lambda fraction, loss: None,
) -> Weights:
    """Weights under which each graph's true labels beat any others by their Hamming distance.

    `penalties[true, other]` weighs each mistake in it. `regularisation` is μ; it pulls towards `start`, which a
    pair of labels that never meet therefore keeps. `report` gets the loss per node.
    """
    labels = len(start.unary)
    penalties = (1 - np.eye(labels)) * (1 if penalties is None else penalties)
    examples = [_Example(graph, truth, penalties) for graph, truth in zip(graphs, truths, strict=True)]
    nodes = max(sum(map(len, truths)), 1)
    first = np.append(*start)
    scale = np.append(
        np.ones(labels), np.tile(1 - np.eye(labels), (len(start.pairwise), 1, 1)) / len(graphs[0].circles)
    )
    floor = np.append(start.unary / 4, 0 * start.pairwise)  # a label that costs nothing would flood the graph
    current, squares, visited = first, np.zeros_like(first), []

    def unpacked(flat: np.ndarray) -> Weights:
        return Weights(flat[:labels], flat[labels:].reshape(start.pairwise.shape))

    for iteration in range(iterations):
        decay = 1 / np.sqrt(1 + iteration / 10)
        if iteration % _AIM_EVERY == 0:
            map_items(methodcaller("aim", unpacked(current)), examples)
        steps = map_items(methodcaller("descend", unpacked(current), decay), examples)
        gradient = sum(part for _, part in steps) + regularisation * (current - first)
        squares += (gradient**2 - squares) / min(iteration + 1, 20)  # rare pairs of labels move as fast as common ones
        current = np.maximum(current - _STEP * decay * scale * gradient / (np.sqrt(squares) + 1), floor)
        visited.append(current)
        report((iteration + 1) / iterations, sum(loss for loss, _ in steps) / nodes)
    return unpacked(np.mean(visited[iterations * 3 // 4 :], 0))
