"""Structures that may overlap, kept in one array that numbers each combination of them."""

import base64
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel
from scipy import ndimage

from napari_mmreg.parallel import check_cancelled

Members = Sequence[tuple[int, ...]]
"""For each region, the ids of the structures that it lies in, smallest structure first. Region 0 lies in none."""


class Piece(NamedTuple):
    """One structure, cropped."""

    label: int
    box: tuple[slice, ...]
    mask: np.ndarray


@dataclass(frozen=True, eq=False)
class Regions:
    array: np.ndarray = field(repr=False)
    members: Members
    top: np.ndarray = field(repr=False)
    """The label map that shows, at each voxel, the first of its region's members."""

    @classmethod
    def numbered(cls, array: np.ndarray, members: Members) -> "Regions":
        return cls(array, members, _looked_up([ids[0] if ids else 0 for ids in members], array))

    @classmethod
    def of_label_map(cls, labels: np.ndarray) -> "Regions":
        if labels.dtype.kind in "iu" and labels.min() >= 0 and (highest := int(labels.max())) < 4096:
            return cls(labels, [(), *((label,) for label in range(1, highest + 1))], labels)
        ids = np.unique(labels[labels != 0])
        array = np.stack([(np.searchsorted(ids, row).astype(np.uint32) + 1) * (row != 0) for row in labels])
        return cls(array, [(), *((int(label),) for label in ids)], labels)

    @classmethod
    def of_pieces(cls, shape: tuple[int, ...], pieces: Iterable[Piece]) -> "Regions":
        array, sizes = np.zeros(shape, np.uint8), dict[int, int]()
        members: list[tuple[int, ...]] = [()]
        for label, box, mask in pieces:
            check_cancelled()
            sizes[label] = sizes.get(label, 0) + int(np.count_nonzero(mask))
            joined = np.zeros(len(members), np.intp)  # what each region becomes inside this structure
            for index, inside in enumerate(mask, box[0].start):
                if not (before := array[index][box[1:]][inside]).size:
                    continue
                starts = np.flatnonzero(np.append(True, before[1:] != before[:-1]))
                for region in np.unique(before[starts][joined[before[starts]] == 0]):
                    joined[region] = len(members)
                    members.append((*members[region], label))
                array = array.astype(np.min_scalar_type(len(members) - 1), copy=False)
                after = joined[before[starts]].astype(array.dtype)
                array[index][box[1:]][inside] = np.repeat(after, np.diff(starts, append=len(before)))
        return cls.numbered(array, [tuple(sorted({*ids}, key=lambda label: (sizes[label], label))) for ids in members])

    @property
    def overlap(self) -> bool:
        return any(len(ids) > 1 for ids in self.members)

    def ids(self) -> list[int]:
        present = [region for region, box in enumerate(ndimage.find_objects(self.array), 1) if box]
        return sorted({label for region in present for label in self.members[region]})

    def showing(self, ids: Iterable[int]) -> np.ndarray:
        """A label map of these structures alone."""
        wanted = set(ids)
        return _looked_up([next((one for one in inside if one in wanted), 0) for inside in self.members], self.array)

    def pieces(self, renumbered: Mapping[int, int] | None = None) -> Iterator[Piece]:
        """Each structure that has a voxel, by rising id."""
        boxes = defaultdict[int, dict[int, tuple[slice, ...]]](dict)
        for region, box in enumerate(ndimage.find_objects(self.array), 1):
            for label in self.members[region] if box else ():
                boxes[(renumbered or {}).get(label, label)][region] = box
        for label, parts in sorted(boxes.items()):
            check_cancelled()
            axes = zip(*parts.values(), strict=True)
            box = tuple(slice(min(part.start for part in axis), max(part.stop for part in axis)) for axis in axes)
            if len(parts) == 1:
                yield Piece(label, box, self.array[box] == next(iter(parts)))
            else:
                inside = [region in parts for region in range(len(self.members))]
                yield Piece(label, box, _looked_up(inside, self.array[box]).view(bool))


def apart(ids: Iterable[int], members: Members) -> list[list[int]]:
    """The ids in groups within which nothing overlaps. Those that lie beneath others come in later groups."""
    meets, depth = defaultdict[int, set[int]](set), defaultdict[int, int](int)
    for inside in members:
        for rank, label in enumerate(inside):
            meets[label].update(inside)
            depth[label] = max(depth[label], rank)
    groups: list[list[int]] = [[]]
    for label in sorted(ids, key=lambda label: (depth[label], label)):
        if (free := next((group for group in groups if meets[label].isdisjoint(group)), None)) is None:
            groups.append(free := [])
        free.append(label)
    return [sorted(group) for group in groups]


class StoredRegions(BaseModel):
    """`Regions` as text, for a format that has room for one label map only."""

    members: list[tuple[int, ...]]
    dtype: str
    deflated: str

    @classmethod
    def of(cls, regions: Regions) -> "StoredRegions":
        deflated = base64.b64encode(zlib.compress(regions.array.tobytes(), 1)).decode()
        return cls(members=list(regions.members), dtype=regions.array.dtype.str, deflated=deflated)

    def beneath(self, top: np.ndarray) -> Regions | None:
        """The regions, unless another program has changed the label map since they were stored."""
        size = top.size * np.dtype(self.dtype).itemsize
        values = zlib.decompressobj().decompress(base64.b64decode(self.deflated), size + 1)
        if len(values) != size:
            return None
        regions = Regions.numbered(np.frombuffer(values, self.dtype).reshape(top.shape).copy(), self.members)
        return regions if np.array_equal(regions.top, top) else None


def _looked_up(values: Sequence[int], indices: np.ndarray) -> np.ndarray:
    table = np.array(values, np.result_type(*(np.min_scalar_type(int(end)) for end in (min(values), max(values)))))
    found = np.empty(indices.shape, table.dtype)
    for row, out in zip(indices, found, strict=True):  # one at a time, as numpy widens indices to 64 bits
        table.take(row, out=out)
    return found
