"""The discrete search for large displacements (Michel 2013, section 2.3.2, after Glocker et al. 2008).

Each control point of an update picks one displacement from a set of labels, through a Markov random field.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from napari_mmreg.features.pooling import separable
from napari_mmreg.mrf import Pairwise, cube_labels, fastpd, lattice_edges, trws
from napari_mmreg.parallel import map_chunks
from napari_mmreg.registration.bspline.lattice import Lattice, lattice_points
from napari_mmreg.registration.bspline.stiffness import Stiffness
from napari_mmreg.registration.objective import Landmarks, Matching, Objective
from napari_mmreg.similarity.pair import Pair
from napari_mmreg.similarity.terms import Candidates

MAX_UPDATE = 0.4  # of the control points' spacing: below this a cubic B-spline cannot fold (Choi and Lee 2000)
_RADIUS = {2: 5, 3: 3}  # steps that a control point may move along each axis


def search(
    pair: Pair,
    lattice: Lattice,
    objectives: Sequence[Objective],
    step: int,
    spacing: float,
    stiffness: Stiffness,
    solver: str,
) -> Lattice:
    """Compose `lattice` with the best update whose control points, `spacing` apart, move by whole steps of voxels."""
    radius = _RADIUS[pair.ndim]
    update = Lattice.at_rest(pair.shape, spacing, pair.ndim)
    inner = tuple(slice(1, -1) if count > 1 else slice(None) for count in update.controls.shape[:3])
    first = update.origin + spacing * (np.array(update.controls.shape[:3]) > 1)
    counts = update.controls[inner].shape[:3]
    steps = [np.arange(-radius, radius + 1) if count > 1 else np.zeros(1) for count in counts]
    labels = cube_labels(steps)
    if solver == "fastpd":
        labels = labels[np.count_nonzero(labels, axis=1) <= 1]

    def node_of(points: np.ndarray) -> np.ndarray:
        return np.ravel_multi_index(tuple(np.rint((points - first) / spacing).astype(int).T), counts, mode="clip")

    unary = np.zeros((np.prod(counts), len(labels)), np.float32)
    for objective in objectives:
        if isinstance(objective, Matching):
            _add_candidate_costs(lattice, objective, node_of, labels, step, unary)
        elif isinstance(objective, Landmarks):
            misses = (lattice.moved(objective.points) - objective.targets)[:, None] + labels * step
            np.add.at(unary, node_of(objective.points), objective.weights[:, None] * np.sum(misses**2, -1))
    blur = 1 / 6  # the B-spline's weight at a neighbouring node: η of eq. 2.16
    windows = [
        np.eye(n) * (1 - 2 * blur) + blur * (np.eye(n, k=1) + np.eye(n, k=-1)) if n > 1 else np.eye(1) for n in counts
    ]
    unary = separable(unary.reshape(*counts, -1), windows).reshape(len(unary), -1)

    nodes = lattice_points([first[axis] + spacing * np.arange(count) for axis, count in enumerate(counts)])
    current, edges = (lattice.moved(nodes) - nodes) / step, lattice_edges(counts)
    # Half the true stiffness, since whole steps make the field rougher than refinement will leave it.
    weight = 0.5 * stiffness.strength * spacing ** (pair.ndim - 2) * step**2
    unary += weight * (spacing / stiffness.reach) ** 2 * (2 * current @ labels.T + np.sum(labels**2, 1))
    weights = np.full(len(edges), weight)
    offsets = current[edges[:, 0]] - current[edges[:, 1]]
    if solver == "fastpd":
        chosen = fastpd(unary, edges, Pairwise.distance(weights, labels, offsets, squared=True), start=len(labels) // 2)
    else:
        chosen = trws(unary, edges, Pairwise.cube(weights, steps, offsets, squared=True), iterations=1)

    moves = np.zeros((*counts, 4), np.float32)
    moves[..., :3] = (labels[chosen] * step).reshape(*counts, 3)
    moves = np.pad(moves, [(int(count > 1),) * 2 for count in counts] + [(0, 0)], mode="edge")
    parts = int(np.ceil(np.abs(moves).max() / (MAX_UPDATE * spacing)))
    return lattice.after(replace(update, controls=moves / parts), parts) if parts else lattice


def _add_candidate_costs(
    lattice: Lattice,
    matching: Matching,
    node_of: Callable[[np.ndarray], np.ndarray],
    labels: np.ndarray,
    step: int,
    unary: np.ndarray,
) -> None:
    """Eq. 2.17: for each node and label, the cost of the fixed points around the node when shifted by the label."""
    nodes, margin = len(unary), np.abs(labels).max(0).astype(int)
    shape = -(-np.array(lattice.shape) // step) + 2 * margin
    start = ((np.array(lattice.shape) - 1) - (shape - 1) * step) / 2
    stations = lattice_points([start[axis] + step * np.arange(shape[axis]) for axis in range(3)])
    positions = lattice.moved(stations)

    # Each point counts at its nearest station, and the points are sorted by their stations' nodes.
    matching.reestimate(lattice.moved(matching.points))
    index = np.clip(np.rint((matching.points - start) / step).astype(int), margin, shape - 1 - margin)
    strides = np.array([shape[1] * shape[2], shape[2], 1])
    owners = node_of(stations.take(at := index @ strides, 0))
    order = np.argsort(owners.astype(np.int16 if nodes < 2**15 else np.int32), kind="stable")
    at, starts = at[order], np.append(0, np.cumsum(np.bincount(owners, minlength=nodes)))
    points, shifts = stations.take(at, 0), labels.astype(int) @ strides
    sides = [
        (term.fixed.at(points), weights[order], term.moving.at(positions))
        for term, weights in zip(matching.terms, matching.term_weights, strict=True)
    ]

    def work(first: int, stop: int) -> None:
        for term, (fixed, weights, moving) in zip(matching.terms, sides, strict=True):
            term.add_candidates(
                Candidates(fixed, weights, moving, at, starts[first : stop + 1], shifts), unary[first:stop]
            )

    map_chunks(work, nodes, -(-nodes // 4))
