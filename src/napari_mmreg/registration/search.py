"""The discrete search for large displacements (Michel 2013, section 2.3.2, after Glocker et al. 2008).

Each control point of an update picks one displacement from a set of labels, through a Markov random field.
"""

from dataclasses import replace

import numpy as np

from napari_mmreg.mrf import Pairwise, cube_labels, fastpd, lattice_edges, trws
from napari_mmreg.parallel import map_chunks
from napari_mmreg.registration.lattice import Lattice, separable
from napari_mmreg.registration.objective import Landmarks, Matching
from napari_mmreg.similarity.pair import Pair
from napari_mmreg.tune import P

MAX_UPDATE = 0.4  # of the control points' spacing: below this a cubic B-spline cannot fold (Choi and Lee 2000)


def search(
    pair: Pair,
    lattice: Lattice,
    matching: Matching,
    landmarks: Landmarks | None,
    *,
    step: int,
    radius: int,
    spacing: float,
    stretch: float,
    solver: str,
) -> Lattice:
    """Compose `lattice` with the best update whose control points move by up to `radius` steps of `step` voxels."""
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

    unary = _candidate_costs(pair, lattice, matching, node_of, np.prod(counts), labels, step)
    blur = P("ublur", 0.15)
    windows = [np.eye(n) * (1 - 2 * blur) + blur * (np.eye(n, k=1) + np.eye(n, k=-1)) if n > 1 else np.eye(1) for n in counts]
    unary = separable(unary.reshape(*counts, -1), windows).reshape(len(unary), -1)
    if landmarks:
        misses = (lattice.moved(landmarks.points) - landmarks.targets)[:, None] + labels * step
        np.add.at(unary, node_of(landmarks.points), landmarks.weights[:, None] * np.sum(misses**2, -1))
    unary += 1e-3 * stretch * spacing ** (pair.ndim - 2) * step**2 * np.sum(labels**2, 1)  # in a tie, stay

    nodes = (np.indices(counts).reshape(3, -1).T * spacing + first).astype(np.float32, order="C")
    current, edges = (lattice.moved(nodes) - nodes) / step, lattice_edges(counts)
    weights = np.full(len(edges), stretch * spacing ** (pair.ndim - 2) * step**2)
    offsets = current[edges[:, 0]] - current[edges[:, 1]]
    if solver == "fastpd":
        chosen = fastpd(unary, edges, Pairwise.distance(weights, labels, offsets, squared=True), start=len(labels) // 2)
    else:
        chosen = trws(unary, edges, Pairwise.cube(weights, steps, offsets, squared=True), P("trws", 3))

    moves = np.zeros((*counts, 4), np.float32)
    moves[..., :3] = (labels[chosen] * step).reshape(*counts, 3)
    moves = np.pad(moves, [(int(count > 1),) * 2 for count in counts] + [(0, 0)], mode="edge")
    parts = int(np.ceil(np.abs(moves).max() / (MAX_UPDATE * spacing)))
    for _ in range(parts):
        lattice = lattice.after(replace(update, controls=moves / parts))
    return lattice


def _candidate_costs(pair, lattice, matching, node_of, nodes, labels, step):  # type: ignore
    """Eq. 2.17: for each node and label, the cost of the fixed points around the node when shifted by the label."""
    margin = np.abs(labels).max(0).astype(int)
    shape = -(-np.array(pair.shape) // step) + 2 * margin
    start = ((np.array(pair.shape) - 1) - (shape - 1) * step) / 2
    axes = [(start[axis] + step * np.arange(shape[axis])).astype(np.float32) for axis in range(3)]
    stations = np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(-1, 3)
    positions = lattice.moved(stations)

    matching.reestimate(lattice.moved(matching.points))
    index = np.clip(np.rint((matching.points - start) / step).astype(int), margin, shape - 1 - margin)
    at = np.ravel_multi_index(tuple(index.T), shape)
    owners = node_of(stations[at])
    order = np.argsort(owners.astype(np.int16 if nodes < 2**15 else np.int32), kind="stable")
    at, starts = at[order], np.append(0, np.cumsum(np.bincount(owners, minlength=nodes)))
    shifts = labels.astype(int) @ np.array([shape[1] * shape[2], shape[2], 1])
    unary = np.zeros((nodes, len(labels)), np.float32)
    for term, weights in zip(matching.terms, matching.term_weights, strict=True):
        if P("stab", 1) == 0 and term.fixed.array.ndim == 3 and len(matching.terms) > 1:
            continue
        fixed, moving, weights = term.fixed.at(stations[at]), term.moving.at(positions), weights[order]

        def work(first, stop):  # type: ignore
            term.add_candidates(fixed, weights, moving, at, starts[first : stop + 1], shifts, unary[first:stop])

        map_chunks(work, nodes, -(-nodes // 32))
    return unary
