"""Sequential tree-reweighted message passing (Kolmogorov 2006)."""

from functools import partial

import numpy as np

from napari_mmreg import simd
from napari_mmreg.mrf.graph import Pairwise, arcs_by_node, checked, edge_cost
from napari_mmreg.parallel import inline, kernel, map_items
from napari_mmreg.simd import LANES

_HUGE = np.float32(1e30)
_FORWARD, _BACKWARD, _DECODE = range(3)
_WORTH_SPLITTING = 20_000  # nodes times labels


@inline
def _convolve_axis(work: np.ndarray, source: int, target: int, costs: np.ndarray, count: int, rest: int) -> None:
    """`target[r, j] = min over i of source[i, r] + costs[i, j]`, where both are offsets into `work`.

    The slowest axis comes out fastest, so one pass per axis restores the order. Each row of the target overwrites the
    unused lanes of the row before it.
    """
    for r in range(0, rest, 4):
        a = b = c = d = simd.splat(_HUGE)
        for i in range(count):
            row, at = simd.load(costs, i * LANES), np.uintp(source + i * rest + r)  # unsigned, so it is not wrapped
            a = simd.minimum(a, row + work[at])
            b = simd.minimum(b, row + work[at + np.uintp(1)])
            c = simd.minimum(c, row + work[at + np.uintp(2)])
            d = simd.minimum(d, row + work[at + np.uintp(3)])
        simd.store(work, target + r * count, a)
        simd.store(work, target + (r + 1) * count, b)
        simd.store(work, target + (r + 2) * count, c)
        simd.store(work, target + (r + 3) * count, d)


@inline
def _convolve_any(pairwise: Pairwise, arc: int, tail: int, head: int, labels: int, work: np.ndarray) -> int:
    """For each label of the head, the least over the tail's labels of `work` plus the arc's cost.

    Returns the offset in `work` of the result.
    """
    target = len(work) // 2
    for b in range(labels):
        best = np.float64(_HUGE)
        for a in range(labels):
            p, q, first, second = (head, tail, b, a) if arc & 1 else (tail, head, a, b)
            best = min(best, work[a] + edge_cost(pairwise, arc >> 1, p, q, first, second))
        work[target + b] = best
    return target


@kernel
def _sweep(
    unary: np.ndarray,
    starts: np.ndarray,
    arcs: np.ndarray,
    heads: np.ndarray,
    cube: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, bool],
    other: Pairwise | None,
    messages: np.ndarray,
    chosen: np.ndarray,
    ranks: np.ndarray,
    mode: int,
    visits: np.ndarray,
) -> None:
    """Visit some nodes, in or against the order of their `ranks`.

    An edge holds one message, which points at whichever of its ends comes next. Decoding is a forward sweep in which
    each node sends the cost of the one label that it chose. The costs are those of a `cube` or, compiled only when
    needed, any `other`.
    """
    labels, width = unary.shape[1], messages.shape[1]
    weights, offsets, steps, counts, squared = cube
    belief = np.zeros(width, np.float32)
    work, costs = np.zeros(2 * (width + 4 * LANES), np.float32), np.zeros(LANES * LANES, np.float32)
    for visit in range(len(visits)):
        node = visits[len(visits) - 1 - visit if mode == _BACKWARD else visit]
        for label in range(np.uintp(labels)):
            belief[label] = unary[np.uintp(node), label]
        later = 0
        for slot in range(starts[node], starts[node + 1]):
            later += ranks[heads[slot]] > ranks[node]
            row = (arcs[slot] >> 1) * width
            for at in range(0, width, LANES):
                simd.store(belief, at, simd.load(belief, at) + simd.load(messages, row + at))
        share = np.float32(1 / max(later, starts[node + 1] - starts[node] - later, 1))  # one over its chains
        best = 0
        if mode == _DECODE:
            lowest = belief[0]
            for label in range(labels):
                if belief[label] < lowest:
                    best, lowest = label, belief[label]
            chosen[node] = best
        for slot in range(starts[node], starts[node + 1]):
            if (ranks[heads[slot]] > ranks[node]) == (mode == _BACKWARD):
                continue
            row = (arcs[slot] >> 1) * width
            if mode == _DECODE:
                for at in range(0, width, LANES):
                    simd.store(work, at, simd.splat(_HUGE))
                work[best] = 0
            else:
                for at in range(0, width, LANES):
                    simd.store(work, at, share * simd.load(belief, at) - simd.load(messages, row + at))
            arc, result, spare = arcs[slot], 0, len(work) // 2
            if other is not None:
                result = _convolve_any(other, arc, node, np.intp(heads[slot]), labels, work)
            for axis in range(len(steps)):
                if counts[axis] > 1:  # a single step adds the same to every label
                    offset = -offsets[arc >> 1, axis] if arc & 1 else offsets[arc >> 1, axis]
                    gaps, weight = offset - simd.load(steps, axis * LANES), weights[arc >> 1]
                    for i in range(counts[axis]):
                        gap = gaps + steps[axis, i]
                        simd.store(costs, i * LANES, weight * (gap * gap if squared else abs(gap)))
                    _convolve_axis(work, result, spare, costs, counts[axis], labels // counts[axis])
                    result, spare = spare, result
            simd.store(work, result + labels, simd.splat(work[result]))  # the padding must not be the least
            least = simd.splat(_HUGE)
            for at in range(0, width, LANES):
                least = simd.minimum(least, simd.load(work, result + at))
            floor = simd.least(least)
            for at in range(0, width, LANES):
                simd.store(messages, row + at, simd.load(work, result + at) - floor)


def _schedule(edges: np.ndarray, nodes: int, labels: int) -> list[list[np.ndarray]]:
    """The nodes in groups of runs. No edge joins two runs of one group, so they can be swept at once.

    If edges only join nodes with near numbers, as on a lattice, two runs close in on a band in the middle.
    """
    order, band = np.arange(nodes), int(np.abs(edges[:, 0] - edges[:, 1]).max(initial=0))
    if nodes * labels < _WORTH_SPLITTING or 4 * band > nodes:
        return [[order]]
    first, middle, last = np.split(order, [(nodes - band) // 2, (nodes + band) // 2])
    return [[first, last[::-1].copy()], [middle]]


def trws(unary: np.ndarray, edges: np.ndarray, pairwise: Pairwise, iterations: int = 3) -> np.ndarray:
    """Labels of low energy, for any pairwise cost. An iteration sweeps the nodes forwards, then backwards.

    A tie goes to the lowest label. Memory is 4 bytes per edge and label, with the labels rounded up to 16.
    """
    unary, edges = checked(unary, edges, pairwise)
    graph = arcs_by_node(edges, len(unary))
    messages = np.zeros((len(edges), -(-unary.shape[1] // LANES) * LANES), np.float32)
    chosen = np.empty(len(unary), np.int32)
    groups = _schedule(edges, *unary.shape)
    ranks = np.argsort(np.concatenate([run for group in groups for run in group]))
    cube = pairwise.weights, pairwise.offsets, pairwise.steps, pairwise.step_counts, pairwise.squared
    other = None if len(pairwise.steps) else pairwise
    for mode in [_FORWARD, _BACKWARD] * iterations + [_DECODE]:
        for runs in groups[:: -1 if mode == _BACKWARD else 1]:
            map_items(partial(_sweep, unary, *graph, cube, other, messages, chosen, ranks, mode), runs)
    return chosen
