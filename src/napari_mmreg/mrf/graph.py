"""The pairwise MRF (Michel 2013, eq. 2.12): its edges, their costs and its energy."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from napari_mmreg.parallel import inline, kernel
from napari_mmreg.simd import LANES


def _floats(array: ArrayLike) -> np.ndarray:
    return np.require(array, np.float32, ["C", "W"])


def cube_labels(steps: Sequence[np.ndarray]) -> np.ndarray:
    """The (labels, axes) vectors that take one of `steps[axis]` along each axis, the last axis varying fastest."""
    return np.stack(np.meshgrid(*steps, indexing="ij"), -1).reshape(-1, len(steps)).astype(np.float32)


class Pairwise(NamedTuple):
    """What an edge (p, q) costs when p takes label a and q label b. Build it with `table`, `distance` or `cube`."""

    weights: np.ndarray
    tables: np.ndarray = np.zeros((0, 0, 0), np.float32)
    kinds: np.ndarray = np.zeros(0, np.int32)
    values: np.ndarray = np.zeros((0, 0, 0), np.float32)
    offsets: np.ndarray = np.zeros((0, 0), np.float32)
    squared: bool = False
    steps: np.ndarray = np.zeros((0, LANES), np.float32)
    step_counts: np.ndarray = np.zeros(0, np.int64)

    @classmethod
    def table(cls, weights: np.ndarray, tables: np.ndarray, kinds: np.ndarray | None = None) -> "Pairwise":
        """`weights[e] * tables[kinds[e], a, b]`. One (labels, labels) table needs no `kinds`."""
        kinds = np.zeros(len(weights), np.int32) if kinds is None else np.require(kinds, np.int32, ["C", "W"])
        return cls(_floats(weights), _floats(tables).reshape(-1, *np.shape(tables)[-2:]), kinds)

    @classmethod
    def distance(
        cls, weights: np.ndarray, values: np.ndarray, offsets: np.ndarray | None = None, *, squared: bool = False
    ) -> "Pairwise":
        """`weights[e]` times the sum over axes of `|offsets[e] + values[p, a] - values[q, b]|`, or of its square.

        `values` is (labels, axes) when the nodes share their candidates (eq. 2.18), else (nodes, labels, axes)
        (eq. 4.29).
        """
        values = _floats(values).reshape(-1, *np.shape(values)[-2:])
        offsets = np.zeros((len(weights), values.shape[2]), np.float32) if offsets is None else _floats(offsets)
        return cls(_floats(weights), values=values, offsets=offsets, squared=bool(squared))

    @classmethod
    def cube(
        cls,
        weights: np.ndarray,
        steps: Sequence[np.ndarray],
        offsets: np.ndarray | None = None,
        *,
        squared: bool = False,
    ) -> "Pairwise":
        """`distance` on `cube_labels(steps)`. With up to 16 steps an axis, `trws` passes its messages axis by axis."""
        pairwise = cls.distance(weights, cube_labels(steps), offsets, squared=squared)
        counts = np.array([len(axis) for axis in steps], np.int64)
        if counts.max() > LANES:
            return pairwise
        padded = [np.pad(axis, (0, LANES - len(axis))) for axis in steps]
        return pairwise._replace(steps=_floats(padded), step_counts=counts)


@inline
def edge_cost(pairwise: Pairwise, edge: int, p: int, q: int, a: int, b: int) -> float:
    if len(pairwise.tables):
        return pairwise.weights[edge] * np.float64(pairwise.tables[pairwise.kinds[edge], a, b])
    values = pairwise.values
    own, other = (p, q) if len(values) > 1 else (0, 0)
    cost = 0.0
    for axis in range(values.shape[2]):
        gap = np.float64(pairwise.offsets[edge, axis]) + values[own, a, axis] - values[other, b, axis]
        cost += gap * gap if pairwise.squared else abs(gap)
    return pairwise.weights[edge] * cost


def checked(unary: np.ndarray, edges: np.ndarray, pairwise: Pairwise) -> tuple[np.ndarray, np.ndarray]:
    """`unary` and `edges` as the kernels take them. Kernels check no index, so this does."""
    nodes, labels = unary.shape
    if len(pairwise.tables):
        fits = pairwise.tables.shape[1:] == (labels, labels) and len(pairwise.kinds) == len(edges)
        fits = fits and pairwise.kinds.max(initial=0) < len(pairwise.tables)
    else:
        owners, count, axes = pairwise.values.shape
        fits = owners in (1, nodes) and count == labels and pairwise.offsets.shape == (len(edges), axes)
    if not fits or pairwise.weights.shape != (len(edges),) or edges.max(initial=-1) >= nodes:
        raise ValueError(f"the edges and their costs do not describe a graph of {nodes} nodes and {labels} labels")
    return _floats(unary), np.require(edges, np.int32, ["C", "W"]).reshape(-1, 2)


def arcs_by_node(edges: np.ndarray, nodes: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Node n's arcs are `arcs[starts[n]:starts[n + 1]]`, and lead to the same slice of `heads`.

    Arc 2e runs along edge e, and arc 2e + 1 against it.
    """
    tails = edges.ravel()
    arcs, starts = np.argsort(tails, kind="stable"), np.append(0, np.cumsum(np.bincount(tails, minlength=nodes)))
    return starts.astype(np.int32), arcs.astype(np.int32), tails[arcs ^ 1].astype(np.int32)


@kernel
def _energy(unary: np.ndarray, edges: np.ndarray, pairwise: Pairwise, labels: np.ndarray) -> float:
    total = 0.0
    for node in range(len(unary)):
        total += unary[node, labels[node]]
    for edge in range(len(edges)):
        p, q = edges[edge, 0], edges[edge, 1]
        total += edge_cost(pairwise, edge, p, q, labels[p], labels[q])
    return total


def energy(unary: np.ndarray, edges: np.ndarray, pairwise: Pairwise, labels: np.ndarray) -> float:
    """The cost of a labelling (eq. 2.12)."""
    return float(_energy(*checked(unary, edges, pairwise), pairwise, np.require(labels, np.int32, ["C", "W"])))


def lattice_edges(shape: Sequence[int], mask: np.ndarray | None = None) -> np.ndarray:
    """The 4- or 6-neighbourhood as (edges, 2) nodes in C order: those along the first axis, then the second, ...

    With `mask`, only its true voxels are nodes, numbered in C order.
    """
    inside = np.ones(shape, bool) if mask is None else mask
    nodes = np.cumsum(inside, dtype=np.int32).reshape(shape) - 1
    edges = []
    for axis in range(len(shape)):
        low, high = ((slice(None),) * axis + (part,) for part in (slice(None, -1), slice(1, None)))
        both = inside[low] & inside[high]
        edges.append(np.stack([nodes[low][both], nodes[high][both]], 1))
    return np.concatenate(edges)
