"""Reading a DICOM segmentation: binary, fractional or a label map (PS3.3, C.8.20)."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pydicom
from pydicom.pixels import pixel_array

from napari_mmreg.errors import InputError
from napari_mmreg.geometry import Grid, Image
from napari_mmreg.io.clinical.objects import LabelObject, items, numbers, opened, text
from napari_mmreg.io.clinical.placing import ON_PLANE, check_frame, moved, nearest_planes, planes_of
from napari_mmreg.io.dicom_frames import frame_digest
from napari_mmreg.io.labels import Colour, Labels
from napari_mmreg.io.overlaps import Piece, Regions
from napari_mmreg.io.source import Notify, as_volume, check_size, cut_short, drop_thin_axis

OWN_ID = "napari-mmreg label "
"""Segments must be numbered 1, 2, 3 and so on, so the description of one that we wrote has its id after this."""
_SAME_PLANE_MM = 0.01


def read_segmentation(path: Path, like: Image | None, notify: Notify) -> Labels:
    with opened(path, "SegmentSequence", "PixelData") as file:
        if like is not None:
            check_frame(LabelObject.of(path, file), like)
        positions = _per_frame(file, "PlanePositionSequence", "ImagePositionPatient")
        if len(positions) != int(file.get("NumberOfFrames") or 1):
            raise InputError(f"{path} does not list its frames, as with a tiled slide; export it as a label image")
        if placed := all(len(position) == 3 for position in positions):
            own, slices = _own_grid(path, file, np.array(positions))
        else:  # of a radiograph or a photograph, which has no position
            own, slices = _flat_grid(path, file, like), [[0]] * len(positions)
        ids, names, colours = _legend(file)
        found = list(_pieces(path, file, slices, ids))
        frame = frame_digest(file.get("FrameOfReferenceUID"))
    scan = like or Image(np.broadcast_to(False, own.shape), own.affine, path.name, frame=frame, calibrated=placed)
    grid = as_volume(scan).grid
    regions = Regions.of_pieces(grid.shape, moved(found, own, grid))
    if found and len(regions.members) == 1:
        raise InputError(f"{path} has no segment inside {scan.name}, so its own series is missing; give that scan")
    if file.get("SegmentationType") == "FRACTIONAL":
        notify(f"{path} gives fractions of voxels, so each segment is where it has at least half.")
    if (scan := like or drop_thin_axis(scan)).ndim == 2:
        regions = Regions.numbered(regions.array.reshape(scan.grid.shape), regions.members)
    return Labels.of_regions(regions, scan, path.name, names, colours)


def _groups(file: pydicom.Dataset, sequence: str) -> list[pydicom.Dataset]:
    """Each frame's item of a functional group: its own, or else the one that all share (PS3.3, C.7.6.16)."""
    shared = items(file, "SharedFunctionalGroupsSequence", sequence) or [pydicom.Dataset()]
    return [(items(frame, sequence) or shared)[0] for frame in items(file, "PerFrameFunctionalGroupsSequence")]


def _per_frame(file: pydicom.Dataset, sequence: str, keyword: str) -> list[np.ndarray]:
    return [numbers(group, keyword) for group in _groups(file, sequence)]


def _own_grid(path: Path, file: pydicom.Dataset, positions: np.ndarray) -> tuple[Grid, list[list[int]]]:
    """An even stack from the lowest frame to the highest, and the slices that each frame fills."""
    cosines = np.array(_per_frame(file, "PlaneOrientationSequence", "ImageOrientationPatient"))
    if np.ptp(cosines, axis=0).max() > 1e-2:
        raise InputError(f"{path} has frames of several orientations; export the segments of each series apart")
    measures = _groups(file, "PixelMeasuresSequence")[0]
    steps = cosines[0].reshape(2, 3)[::-1] * numbers(measures, "PixelSpacing")[:, None]
    normal = np.cross(steps[1], steps[0])
    normal /= np.linalg.norm(normal)
    low, high = positions[np.argsort(positions @ normal)[[0, -1]]]
    heights, plane_of = planes_of((positions - low) @ normal, _SAME_PLANE_MM)
    stated = np.abs(np.concatenate([numbers(measures, key) for key in ("SpacingBetweenSlices", "SliceThickness")]))
    gaps = np.diff(heights)
    count, along, even = 1, normal * next((step for step in stated if step), 1.0), True
    if len(gaps):
        for step in [*stated[stated > _SAME_PLANE_MM], gaps.min()]:
            counts = np.cumsum(np.rint(gaps / step).clip(1))
            fitted = heights[-1] / counts[-1]
            if even := abs(fitted / step - 1) < 0.05 and np.abs(heights[1:] / fitted - counts).max() < ON_PLANE:
                break
        count = int(counts[-1] if even else round(heights[-1] / max(gaps.min(), np.median(gaps) / 4))) + 1
        along = (high - low) / (count - 1)  # not the normal, if the gantry was tilted
    shape = count, int(file.Rows), int(file.Columns)
    check_size(path, shape)
    grid = Grid(shape, np.vstack([np.column_stack([along, *steps, low]), [0, 0, 0, 1]]))
    if np.abs(grid.to_index(positions)[:, 1:]).max() > 0.5:
        raise InputError(f"{path} has frames that are shifted sideways against each other; export it on one series")
    heights /= along @ normal
    if even:
        return grid, [[round(heights[plane])] for plane in plane_of]
    owner = nearest_planes(heights, grid)
    return grid, [np.flatnonzero(owner == plane).tolist() for plane in plane_of]


def _flat_grid(path: Path, file: pydicom.Dataset, like: Image | None) -> Grid:
    shape = int(file.Rows), int(file.Columns)
    if like is None:
        return Grid.aligned((1, *shape))
    if like.grid.shape != shape:
        raise InputError(f"{path} gives no position, and has another size than {like.name}; give its own image")
    return as_volume(like).grid


def _legend(file: pydicom.Dataset) -> tuple[dict[int, int], dict[int, str], dict[int, Colour]]:
    """The id of each segment number, and the name and colour of each id."""
    from highdicom.color import CIELabColor

    segments = {int(item.SegmentNumber): item for item in items(file, "SegmentSequence")}
    if file.get("SegmentationType") == "LABELMAP":
        segments.pop(int(file.get("PixelPaddingValue", 0)), None)
    marks = {
        number: re.fullmatch(rf"{OWN_ID}(-?\d+)", text(item, "SegmentDescription")) for number, item in segments.items()
    }
    ids = {number: int(mark[1]) for number, mark in marks.items() if mark}
    if len(set(ids.values()) - {0}) < len(segments):
        ids = {number: number or max(segments) + 1 for number in segments}
    names, colours = {}, {}
    for number, item in segments.items():
        names[ids[number]] = text(item, "SegmentLabel") or f"segment {number}"
        if lab := item.get("RecommendedDisplayCIELabValue"):
            red, green, blue = CIELabColor.from_dicom_value(lab).to_rgb(clip=True)
            colours[ids[number]] = (red / 255, green / 255, blue / 255)
    return ids, names, colours


def _pieces(path: Path, file: pydicom.Dataset, slices: list[list[int]], ids: dict[int, int]) -> Iterator[Piece]:
    decode, kind = _decoder(path, file), file.get("SegmentationType")
    segments = [group.get("ReferencedSegmentNumber") for group in _groups(file, "SegmentIdentificationSequence")]
    sheets = defaultdict[int, list[tuple[tuple[int, ...], np.ndarray]]](list)
    for index, (segment, filled) in enumerate(zip(segments, slices, strict=True)):
        top, values = decode(index)
        if kind == "LABELMAP":
            masks = {int(number): values == number for number in np.unique(values) if number in ids}
        elif (segment := segment or (min(ids) if len(ids) == 1 else 0)) in ids:
            half = int(file.MaximumFractionalValue) / 2 if kind == "FRACTIONAL" else 0
            masks = {segment: values >= half if half else values != 0}
        else:
            raise InputError(f"{path} has a frame that belongs to none of its segments; export it again")
        for number, mask in masks.items():
            if (rows := np.flatnonzero(mask.any(1))).size:
                columns = np.flatnonzero(mask.any(0))
                cropped = mask[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1].copy()
                sheets[number] += [((at, top + rows[0], columns[0]), cropped[None]) for at in filled]
    for number, parts in sorted(sheets.items()):
        if parts:
            starts = np.array([start for start, _ in parts])
            stops = starts + [sheet.shape for _, sheet in parts]
            low, high = starts.min(0), stops.max(0)
            mask = np.zeros(high - low, bool)
            for start, stop, (_, sheet) in zip(starts - low, stops - low, parts, strict=True):
                mask[tuple(map(slice, start, stop))] |= sheet
            yield Piece(ids[number], tuple(map(slice, low.tolist(), high.tolist())), mask)


def _decoder(path: Path, file: pydicom.Dataset) -> Callable[[int], tuple[int, np.ndarray]]:
    """A function from a frame's index to the first row that matters, and the values from there on."""
    if file.file_meta.TransferSyntaxUID.is_compressed:
        return lambda index: (0, pixel_array(file, index=index, raw=True))
    rows, columns, bits = int(file.Rows), int(file.Columns), int(file.BitsAllocated)
    stored, size = np.frombuffer(file.PixelData, np.uint8), rows * columns
    if len(stored) < (promised := -(-int(file.get("NumberOfFrames") or 1) * size * bits // 8)):
        raise cut_short(path, promised)
    if bits > 1:
        return lambda index: (0, pixel_array(file, index=index, raw=True))

    def unpack(index: int) -> tuple[int, np.ndarray]:
        # Frames follow each other bit by bit (PS3.5, 8.1.1). Most rows are empty, and are not unpacked.
        first = index * size
        used = np.flatnonzero(stored[first // 8 : (first + size + 7) // 8] != 0)
        top, bottom = (8 * (used[[0, -1]] + [0, 1]) - first % 8) // columns + [0, 1] if used.size else (0, 0)
        start, stop = first + max(top, 0) * columns, first + min(bottom, rows) * columns
        values = np.unpackbits(stored[start // 8 : (stop + 7) // 8], bitorder="little")
        return max(top, 0), values[start % 8 :][: stop - start].reshape(-1, columns)

    return unpack
