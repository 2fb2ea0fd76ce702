"""From closed contours to voxels, and back. Points are (row, column) indices, with pixel centres at whole numbers."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

_ON_CENTRE = 0.01  # of a pixel: files round their millimetres
_NUDGE = 1e-7


def fill(rings: Sequence[np.ndarray], planes: np.ndarray, shape: tuple[int, int, int], *, xor: bool) -> np.ndarray:
    """The pixels whose centres lie in the rings, each of which is on the plane that `planes` gives.

    A ring within another is a hole, rings that cross are joined, and a centre on the path is inside (PS3.3, C.8.8.6.3).
    With `xor`, a pixel is inside if an odd number of rings hold it.
    """
    points, lengths = np.concatenate(rings), np.array([len(ring) for ring in rings])
    whole = np.rint(points)
    points = np.where(np.abs(points - whole) < _ON_CENTRE, whole, points)
    ring_of, following = np.repeat(np.arange(len(rings)), lengths), np.arange(1, len(points) + 1)
    following[np.cumsum(lengths) - 1] -= lengths
    signs = np.ones(len(rings), int) if xor else _signs(rings, planes)

    def scan(nudge: float) -> np.ndarray:
        ring, row, column = _crossings(points, points[following], ring_of, nudge, shape[1])
        entering = np.tile([1, -1], len(ring) // 2)
        outwards = 0 if xor else 1e3 * _NUDGE * entering * signs[ring]
        at = (planes[ring] * shape[1] + row) * shape[2] + np.ceil(column - outwards).clip(0, shape[2]).astype(int)
        order = np.argsort(at, kind="stable")
        depth = np.append(0, np.cumsum((entering * signs[ring])[order]))
        runs = np.diff(at[order], prepend=0, append=np.prod(shape))
        return np.repeat(depth % 2 == 1 if xor else depth > 0, runs).reshape(shape)

    mask = scan(_NUDGE)
    if not xor and (points[:, 0] == whole[:, 0]).any():  # a path along a row of centres is met from both sides
        mask |= scan(-_NUDGE)
    return mask


def _crossings(
    starts: np.ndarray, ends: np.ndarray, ring_of: np.ndarray, nudge: float, rows: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The ring, row and column at which each edge crosses a row, sorted so that they enter and leave in turn."""
    first, last = np.sort(np.ceil(np.stack([starts[:, 0], ends[:, 0]]) - nudge).clip(0, rows).astype(int), axis=0)
    counts = last - first
    edge = np.repeat(np.arange(len(counts)), counts)
    row = first[edge] + np.arange(len(edge)) - np.repeat(np.cumsum(counts) - counts, counts)
    start, along = starts[edge], ends[edge] - starts[edge]
    column = start[:, 1] + (row + nudge - start[:, 0]) * along[:, 1] / along[:, 0]
    order = np.lexsort((column, ring_of[edge] * rows + row))
    return ring_of[edge][order], row[order], column[order]


def _signs(rings: Sequence[np.ndarray], planes: np.ndarray) -> np.ndarray:
    """1 for an outline, −1 for a hole, and 0 for a repeat."""
    from skimage.measure import points_in_poly

    signs, together = np.zeros(len(rings), int), defaultdict[int, dict[bytes, int]](dict)
    for index, (ring, plane) in enumerate(zip(rings, planes.tolist(), strict=True)):
        together[plane][ring.tobytes()] = index
    for indices in (np.array([*distinct.values()]) for distinct in together.values()):
        signs[indices] = 1
        if len(indices) == 1:
            continue
        boxes = np.array([[*rings[index].min(0), *-rings[index].max(0)] for index in indices])
        for inner, box in zip(indices, boxes, strict=True):
            probes = rings[inner][:: -(-len(rings[inner]) // 32)]
            for outer in indices[(boxes <= box + 0.5).all(1) & (boxes.sum(1) < box.sum())]:
                if points_in_poly(probes, rings[outer]).mean() > 0.9:  # a hole drawn by hand may graze its outline
                    signs[inner] *= -1
    return signs


def trace(mask: np.ndarray) -> Iterator[np.ndarray]:
    """One ring around each part of a 2D mask, halfway between the centres inside and those outside.

    A channel of no width joins each hole to the outline. Every reader takes that for a hole, and not all do a ring
    within another (PS3.3, C.8.8.6.3).
    """
    from contourpy import contour_generator

    if not (rows := np.flatnonzero(mask.any(1))).size:
        return
    columns = np.flatnonzero(mask.any(0))
    padded = np.zeros((rows[-1] - rows[0] + 3, columns[-1] - columns[0] + 3))
    padded[1:-1, 1:-1] = mask[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    for points, offsets in zip(*contour_generator(z=padded, fill_type="OuterOffset").filled(0.5, 1.5), strict=True):
        ring = points[:-1, ::-1] if len(offsets) == 2 else _keyholed(points[:, ::-1], offsets.astype(int))
        heading = np.sign(np.diff(ring, axis=0, prepend=ring[-1:], append=ring[:1]))
        yield ring[(heading[1:] != heading[:-1]).any(1)] + [rows[0] - 1, columns[0] - 1]


def _keyholed(points: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """The outline and its holes, which start at `offsets` and each repeat their first point, as one ring."""
    points, starts = np.delete(points, offsets[1:] - 1, axis=0), offsets - np.arange(len(offsets))
    following = np.arange(1, len(points) + 1)
    following[starts[1:] - 1] = starts[:-1]
    # A hole's leftmost point is on a row of centres. Next to the left on that row is the outline, or a hole that
    # reaches further left, so the channels cross nothing and all lead to the outline.
    order, left = np.lexsort(points.T[::-1]), np.empty(len(points), int)
    left[order] = np.roll(order, 1)
    point_of, after = list(range(len(points))), following.tolist()
    for start, stop in pairwise(starts[1:]):
        hole = start + int(points[start:stop, 1].argmin())
        wall = int(left[hole])
        point_of += [hole, wall]  # the way back
        after += [len(after) + 1, after[wall]]
        after[wall], last = hole, hole - 1 if hole > start else stop - 1
        while after[last] != hole:  # past any channel that already leaves from the point before
            last = after[last]
        after[last] = len(after) - 2
    path = [0]
    while after[path[-1]]:
        path.append(after[path[-1]])
    return points[np.array(point_of)[path]]
