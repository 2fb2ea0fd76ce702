"""Lists of points as CSV, and as 3D Slicer's .fcsv and .mrk.json."""

import json
import re
from collections import Counter
from dataclasses import dataclass

import numpy as np

from napari_mmreg.errors import InputError
from napari_mmreg.files import StrPath, atomic
from napari_mmreg.geometry import Grid
from napari_mmreg.io.images import has_suffix
from napari_mmreg.io.source import reading
from napari_mmreg.io.tables import SEPARATORS, find_rows, read_text, split_rows, write_table

POINT_SUFFIXES = (".csv", ".fcsv", ".mrk.json")

_TO_LPS = {"LPS": (1.0, 1.0, 1.0), "RAS": (-1.0, -1.0, 1.0)}
_CSV_AXES = {"xyz": "LPS", "lps": "LPS", "ras": "RAS", "ijk": None, "xy": "LPS", "ij": None}
_SUMMARIES = {"total", "sum", "mean", "average"}
_SCHEMA = (
    "https://raw.githubusercontent.com/slicer/slicer/master/Modules/Loadable/Markups/Resources/Schema/"
    "markups-schema-v1.0.3.json#"
)


@dataclass(frozen=True, eq=False)
class Points:
    positions: np.ndarray
    """LPS millimetres, shaped (count, 2) or (count, 3)."""
    names: tuple[str, ...] = ()
    """One for each point, or none at all."""


def read_points(path: StrPath, grid: Grid | None = None, *, ndim: int | None = None) -> Points:
    """Read points, in the coordinate system that their file states.

    `grid` is that of the image they lie on, and places voxel indices (columns i, j, k). If it or `ndim` says 2D, a z
    that all points share is dropped.
    """
    text = read_text(path)
    with reading(path):
        if has_suffix(path, ".json"):
            points = _from_markups(text)
        elif has_suffix(path, ".fcsv"):
            points = _from_fiducials(path, text)
        else:
            points = _from_csv(path, text, grid)
    if not len(points.positions) or not np.isfinite(points.positions).all():
        raise InputError(f"{path} holds no points, or points that are not finite; place each one, and save it again")
    ndim = grid.ndim if grid else ndim
    if ndim in (None, points.positions.shape[1]):
        return points
    if ndim == 3 or np.ptp(points.positions[:, 2]) > 1e-3:
        raise InputError(f"{path} holds {points.positions.shape[1]}D points, but {ndim}D ones are needed")
    return Points(points.positions[:, :2], points.names)


def pair_points(fixed: Points, moving: Points, about: str = "points") -> tuple[Points, Points]:
    """The two lists in the same order: by name if they have any in common, or else as they are."""
    ours, theirs = ([" ".join(name.casefold().split()) for name in side.names] for side in (fixed, moving))
    if ours == theirs or not (set(ours) & set(theirs)) - {""}:
        counts = len(fixed.positions), len(moving.positions)
        if counts[0] != counts[1]:
            raise InputError(f"there are {counts[0]} fixed and {counts[1]} moving {about}; each needs one partner")
        return fixed, moving
    for side, points, names, others in (("fixed", fixed, ours, set(theirs)), ("moving", moving, theirs, set(ours))):
        uses = Counter(names)
        for shown, name in zip(points.names, names, strict=True):
            if uses[name] > 1 or name not in others:
                fault = "occurs twice" if uses[name] > 1 else "has no partner"
                raise InputError(
                    f"'{shown}' {fault} among the {side} {about}, which are paired by name; rename or remove it"
                )
    places = {name: index for index, name in enumerate(theirs)}
    return fixed, Points(np.asarray(moving.positions)[[places[name] for name in ours]], fixed.names)


def _numbers(cells: list[str], where: str) -> list[float]:
    try:
        return [float(cell.replace(",", ".").replace("−", "-")) for cell in cells]
    except ValueError:
        raise InputError(f"{where} has '{' '.join(cells)[:80]}' in place of coordinates; correct the line") from None


def _from_csv(path: StrPath, text: str, grid: Grid | None) -> Points:
    text = text.removeprefix("#")  # as numpy writes a header
    for axes, system in _CSV_AXES.items():
        if (rows := find_rows(path, text, list(axes), separators=f"{SEPARATORS} ")) is None:
            continue
        cells = [[row.text(axis) for axis in axes] for row in rows]
        joined = "".join(cell for row in cells for cell in row)
        if "," in joined and "." in joined:
            raise InputError(f"{path} mixes commas and full stops in its numbers; save it without thousands separators")
        values = np.reshape([_numbers(at, row.where) for at, row in zip(cells, rows, strict=True)], (-1, len(axes)))
        names = tuple(row.text("label") or row.text("name") for row in rows)
        if rows and _SUMMARIES & {cell.casefold() for cell in rows[-1].cells.values()}:
            raise InputError(f"{rows[-1].where} sums up the others, so it is no point; remove the row")
        if system is not None:
            return Points(values * _TO_LPS[system][: len(axes)], names if any(names) else ())
        if grid is None or grid.ndim != len(axes):
            raise InputError(f"{path} holds voxel indices, which need their {len(axes)}D image; or give x, y, z in mm")
        return Points(grid.to_world(values[:, ::-1]), names if any(names) else ())
    return _from_bare_numbers(path, text)


def _from_bare_numbers(path: StrPath, text: str) -> Points:
    separator = next((mark for mark in ";\t," if mark in text), " ")
    rows = list(split_rows(path, text, separator))
    if not any(cells[-1] for _, cells in rows):  # each line ends with the separator
        rows = [(line, cells[:-1]) for line, cells in rows]
    unnamed = InputError(f"{path} has no columns of coordinates; name them x, y, z (LPS mm) or i, j, k (voxels)")
    if {len(cells) for _, cells in rows} not in ({2}, {3}) or re.search("[a-df-z]", text, re.IGNORECASE):
        raise unnamed
    if rows[0][1] in (["0", "1"], ["0", "1", "2"]) and "." in text:  # how pandas heads columns that have no names
        raise unnamed
    return Points(np.array([_numbers(cells, f"{path}, line {line}") for line, cells in rows]))


def _from_fiducials(path: StrPath, text: str) -> Points:
    stated = re.search(r"#\s*CoordinateSystem\s*=\s*(\w+)", text)
    system = {"0": "RAS", "1": "LPS"}.get(stated[1], stated[1]) if stated else "RAS"  # as older Slicer wrote
    if system not in _TO_LPS:
        raise InputError(f"{path} has the coordinate system {system}; save it in LPS or RAS")
    rows = [(line, cells) for line, cells in split_rows(path, text, ",") if not cells[0].startswith("#")]
    positions = np.array([_numbers([cells[1], cells[2], cells[3]], f"{path}, line {line}") for line, cells in rows])
    return Points(positions.reshape(-1, 3) * _TO_LPS[system], tuple("".join(cells[11:12]) for _, cells in rows))


def _from_markups(text: str) -> Points:
    positions, names = [], []
    for markup in json.loads(text)["markups"]:
        units = markup.get("coordinateUnits", "mm")
        scale = {"mm": 1.0, "um": 1e-3}[units if isinstance(units, str) else units[0]]
        for point in markup.get("controlPoints", []):
            # A point that was never placed stays in the list as NaN, lest later ones pair with the wrong partners.
            x, y, z = point["position"] if point.get("positionStatus", "defined") == "defined" else [np.nan] * 3
            positions.append(np.array([x, y, z], float) * _TO_LPS[markup.get("coordinateSystem", "LPS")] * scale)
            names.append(str(point.get("label", "")))
    return Points(np.array(positions), tuple(names))


def write_points(points: Points, path: StrPath) -> None:
    """Write points in LPS, as .csv, .fcsv or .mrk.json. In Slicer's formats, 2D points get a z of 0."""
    if not has_suffix(path, *POINT_SUFFIXES):
        raise InputError(f"{path} names no format for points; end it with {', '.join(POINT_SUFFIXES)}")
    names = points.names or tuple(str(number + 1) for number in range(len(points.positions)))
    named = list(zip(names, np.asarray(points.positions, float).tolist(), strict=True))
    if has_suffix(path, ".csv"):
        columns = ["label", *"xyz"[: np.shape(points.positions)[1]]]
        write_table([dict(zip(columns, [name, *at], strict=True)) for name, at in named], columns, path)
        return
    named = [(name, [*at, 0.0][:3]) for name, at in named]
    if has_suffix(path, ".fcsv"):
        lines = [
            "# Markups fiducial file version = 4.11",
            "# CoordinateSystem = LPS",
            "# columns = id,x,y,z,ow,ox,oy,oz,vis,sel,lock,label,desc,associatedNodeID",
        ]
        for number, (name, (x, y, z)) in enumerate(named, 1):
            quoted = " ".join(name.split()).replace('"', '""')
            lines.append(f'{number},{x},{y},{z},0,0,0,1,1,1,0,"{quoted}",,')
        text = "\n".join(lines)
    else:
        placed = [{"label": name, "position": at, "positionStatus": "defined"} for name, at in named]
        markup = {"type": "Fiducial", "coordinateSystem": "LPS", "coordinateUnits": "mm", "controlPoints": placed}
        text = json.dumps({"@schema": _SCHEMA, "markups": [markup]}, indent=2)
    with atomic(path) as scratch:
        scratch.write_text(text + "\n", encoding="utf-8")
