"""Reading an RT structure set onto an image's voxels (PS3.3, C.8.8.5 and C.8.8.6)."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pydicom

from napari_mmreg.errors import InputError
from napari_mmreg.geometry import Grid, Image
from napari_mmreg.io.clinical import polygons
from napari_mmreg.io.clinical.objects import STRUCTURE_SET, LabelObject, items, kind_of, numbers, opened, text
from napari_mmreg.io.clinical.placing import ON_PLANE, box_around, check_frame, moved, nearest_planes, planes_of
from napari_mmreg.io.dicom_frames import frame_digest
from napari_mmreg.io.labels import Colour, Labels
from napari_mmreg.io.overlaps import Piece, Regions
from napari_mmreg.io.source import Notify, check_size

_FLAT_MM = 0.1
_OPEN = {"POINT": "it is a point", "OPEN_PLANAR": "it has an open contour", "OPEN_NONPLANAR": "it has an open contour"}


@dataclass
class _Structure:
    label: int
    name: str
    colour: Colour | None = None
    rings: list[np.ndarray] = field(default_factory=list)
    """Closed contours, as (count, 3) world points."""
    xor: bool = False
    fault: str = ""
    """Why it is left out, if it is."""


def read_structure_set(path: Path, like: Image | None, notify: Notify) -> Labels:
    with opened(path, "StructureSetROISequence", "ROIContourSequence") as file:
        if like is None:
            raise InputError(
                f"{path} is an RT structure set, and the series that it was drawn on is missing; give that scan too"
            )
        about = LabelObject.of(path, file)
        check_frame(about, like)
        if like.ndim != 3:
            raise InputError(f"{path} outlines a volume, but {like.name} is one slice; give the whole series")
        structures = _structures(file, like.frame if len(about.frames) > 1 else None)
    notes: list[str] = []
    own = _drawing_grid(path, structures, like.grid)
    if own.affine is not like.affine:
        notes.append(f"{path} has contours that are tilted off the planes of {like.name}, so they were resampled.")
    usable = [structure for structure in structures if structure.rings and not structure.fault]
    faults = defaultdict(list)
    for structure in structures:
        if structure.fault:
            faults[structure.fault].append(structure.name)
    left_out = "; ".join(f"{', '.join(names)}, as {fault}" for fault, names in faults.items())
    if not usable:
        cause = f"it leaves out {left_out}" if faults else "nothing was drawn in it"
        raise InputError(f"{path} has no structure that can be filled: {cause}; export closed, planar contours")
    pieces = _filled(usable, own, about, notes if own.affine is like.affine else [], like.name)
    regions = Regions.of_pieces(like.grid.shape, moved(pieces, own, like.grid))
    if len(regions.members) == 1:
        raise InputError(f"{path} has no contour inside {like.name}, so its own series is missing; give that scan")
    present = {label for inside in regions.members for label in inside}
    if empty := [structure.name for structure in usable if structure.label not in present]:
        notes.append(f"{path} has structures that hold no voxel of {like.name}: {', '.join(empty)}.")
    for note in [f"Left out of {path}: {left_out}."] * bool(faults) + notes:
        notify(note)
    kept = [structure for structure in structures if not structure.fault]
    names = {structure.label: structure.name for structure in kept}
    colours = {structure.label: structure.colour for structure in kept if structure.colour}
    return Labels.of_regions(regions, like, path.name, names, colours)


def interpreted_types(path: Path) -> dict[str, str]:
    """What each named structure is to a planning system, such as PTV or EXTERNAL. Other files have none."""
    if not path.is_file() or kind_of(path) != STRUCTURE_SET:
        return {}
    with opened(path) as file:
        names = {item.ROINumber: text(item, "ROIName") for item in items(file, "StructureSetROISequence")}
        observations = items(file, "RTROIObservationsSequence")
        return {names.get(one.ReferencedROINumber, ""): text(one, "RTROIInterpretedType") for one in observations}


def _structures(file: pydicom.Dataset, frame: str | None) -> list[_Structure]:
    """With a `frame`, those of other frames of reference are left out."""
    found: dict[int, _Structure] = {}
    for item in items(file, "StructureSetROISequence"):
        number = int(item.ROINumber)
        found[number] = _Structure(number, text(item, "ROIName") or f"structure {number}")
        if frame and frame_digest(item.get("ReferencedFrameOfReferenceUID")) not in (frame, None):
            found[number].fault = "it was drawn on another scan"
    for item in items(file, "ROIContourSequence"):
        number = int(item.ReferencedROINumber)
        structure = found.setdefault(number, _Structure(number, f"structure {number}"))
        if len(colour := numbers(item, "ROIDisplayColor")) == 3:
            structure.colour = tuple((colour.clip(0, 255) / 255).tolist())
        for contour in items(item, "ContourSequence"):
            kind, values = str(contour.get("ContourGeometricType", "")).upper(), numbers(contour, "ContourData")
            structure.xor |= kind == "CLOSEDPLANAR_XOR"
            if len(values) % 3 or not np.isfinite(values).all():
                structure.fault = "a contour of it is damaged"
            elif kind in _OPEN:
                structure.fault = _OPEN[kind]
            elif len(values):
                structure.rings.append(values.reshape(-1, 3))
    for spare, number in enumerate([number for number in found if number < 1], max([0, *found]) + 1):
        found[number].label = spare  # 0 is the background
    return list(found.values())


def _drawing_grid(path: Path, structures: list[_Structure], grid: Grid) -> Grid:
    """A grid whose slices are parallel to most contours: the image's, if it can be. The rest are given a fault."""
    rings = [ring for structure in structures if not structure.fault for ring in structure.rings]
    if not rings:
        return grid
    upwards = np.linalg.inv(grid.affine)[0, :3]
    tolerance_mm = max(_FLAT_MM, 2 * ON_PLANE / np.linalg.norm(upwards))
    normal = upwards / np.linalg.norm(upwards)
    flat = _flat(rings, normal, tolerance_mm)
    if flat.mean() <= 0.5:
        longest = max(rings, key=len)
        axes = np.linalg.svd(longest - longest.mean(0), full_matrices=len(longest) < 3)[2][::-1]
        if (tilted := _flat(rings, axes[0], tolerance_mm)).mean() > 0.5:
            flat, step_mm = tilted, grid.spacing_mm.min()
            corners = grid.corners(1) @ axes.T
            affine = np.eye(4)
            affine[:3, :3], affine[:3, 3] = axes.T * step_mm, corners.min(0) @ axes
            grid = Grid(tuple(int(size) + 2 for size in np.ptp(corners, axis=0) / step_mm), affine)
            check_size(path, np.minimum(np.ptp(np.concatenate(rings) @ axes.T, axis=0) / step_mm + 1, grid.shape))
    crooked = {id(ring) for ring, is_flat in zip(rings, flat, strict=True) if not is_flat}
    for structure in structures:
        if any(id(ring) in crooked for ring in structure.rings):
            structure.fault = "a contour of it runs off its plane"
    return grid


def _flat(rings: list[np.ndarray], normal: np.ndarray, tolerance_mm: float) -> np.ndarray:
    heights, starts = np.concatenate(rings) @ normal, np.cumsum([0, *map(len, rings[:-1])])
    return np.maximum.reduceat(heights, starts) - np.minimum.reduceat(heights, starts) <= tolerance_mm


def _filled(structures: list[_Structure], grid: Grid, about: LabelObject, notes: list[str], on: str) -> Iterator[Piece]:
    firsts = np.array([ring[0] for structure in structures for ring in structure.rings])
    heights = grid.to_index(firsts)[:, 0]
    planes, plane_of = planes_of(heights, ON_PLANE)
    off, count = np.abs(planes - np.rint(planes)), grid.shape[0]
    # Contours on every other slice were either drawn so, or drawn on a series with fewer slices than this grid has.
    listed, spans = len(about.images), np.ptp(planes) > count - 1.5
    coarser = listed < count and (listed > len(planes) or (listed == len(planes) and spans))
    if off.max() <= ON_PLANE and not coarser:
        planes, merged = np.unique(np.rint(planes), return_inverse=True)
        plane_of, owner = merged[plane_of], np.full(count, -1)
        inside = (planes >= 0) & (planes < count)
        owner[planes[inside].astype(int)] = np.flatnonzero(inside)
    else:
        owner = nearest_planes(planes, grid)
    if off.max() > ON_PLANE:
        notes.append(
            f"{about.path} has contours up to {off.max() * grid.spacing_mm[0]:.2g} mm off the planes of {on}, "
            "so each slice was given the nearest."
        )
    ends = np.cumsum([len(structure.rings) for structure in structures])
    for structure, own in zip(structures, np.split(plane_of, ends[:-1]), strict=True):
        drawn, which = np.unique(own, return_inverse=True)
        shown = owner if off.max() <= ON_PLANE else _own_planes(owner, planes, drawn)
        points = grid.to_index(np.concatenate(structure.rings))[:, 1:]
        across = box_around(points, grid.shape[1:])
        slices = np.flatnonzero(np.isin(shown, drawn))
        height, width = (axis.stop - axis.start for axis in across)
        if not (len(slices) and height and width):
            continue
        points -= [axis.start for axis in across]
        rings = np.split(points, np.cumsum([len(ring) for ring in structure.rings[:-1]], dtype=int))
        sheets = polygons.fill(rings, which, (len(drawn) + 1, height, width), xor=structure.xor)  # the last is empty
        along = slice(int(slices[0]), int(slices[-1]) + 1)
        sheet_of = np.where(np.isin(shown[along], drawn), np.searchsorted(drawn, shown[along]), len(drawn))
        yield Piece(structure.label, (along, *across), sheets[sheet_of])


def _own_planes(owner: np.ndarray, planes: np.ndarray, drawn: np.ndarray) -> np.ndarray:
    """A slice also takes a structure's plane within half a step, though another structure's be nearer."""
    slices = np.arange(len(owner)) - 1e-3
    nearest = drawn[np.searchsorted((planes[drawn][1:] + planes[drawn][:-1]) / 2, slices)]
    return np.where(np.abs(planes[nearest] - slices) <= 0.5, nearest, owner)
