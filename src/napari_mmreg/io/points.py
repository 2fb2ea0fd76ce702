"""Lists of points as CSV, and as 3D Slicer's .fcsv and .mrk.json."""

import json
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from napari_mmreg.errors import InputError
from napari_mmreg.files import StrPath, atomic
from napari_mmreg.geometry import Grid
from napari_mmreg.io.images import has_suffix
from napari_mmreg.io.source import reading
from napari_mmreg.io.tables import SEPARATORS, Row, column_name, find_rows, read_text, split_rows, write_table

POINT_SUFFIXES = (".csv", ".fcsv", ".mrk.json")

_TO_LPS = {"LPS": (1.0, 1.0, 1.0), "RAS": (-1.0, -1.0, 1.0)}
_CSV_AXES: dict[Sequence[str], str | None] = {
    "xyz": "LPS",
    "lps": "LPS",
    "ras": "RAS",
    "ijk": None,
    ("axis_2", "axis_1", "axis_0"): None,  # as napari saves a Points layer
    "xy": "LPS",
    "ij": None,
    ("axis_1", "axis_0"): None,
}
_COORDINATES = {axis for axes in _CSV_AXES for axis in axes}
_DESCRIPTION = "description"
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
    columns: tuple[tuple[str, tuple[str, ...]], ...] = ()
    """Whatever else their file says of them: each heading, with a cell for each point."""


Placing = Grid | Callable[[], Grid | None] | None
"""The grid of the image that points lie on, or a function that finds it if it is needed."""


def read_points(path: StrPath, grid: Placing = None, *, ndim: int | None = None) -> Points:
    """Read points, in the coordinate system that their file states.

    `grid` is that of the image they lie on, and places voxel indices (columns i, j, k, or napari's axis-0, axis-1,
    axis-2). If it or `ndim` says 2D, a z that all points share is dropped.
    """
    text = read_text(path)
    with reading(path):
        if has_suffix(path, ".json"):
            points = _from_markups(text)
        elif has_suffix(path, ".fcsv"):
            points = _from_fiducials(path, text)
        else:
            points = _from_csv(path, text, grid)
    if not len(points.positions):
        raise InputError(f"{path} holds no points; place some, and save it again")
    for index in np.flatnonzero(~np.isfinite(points.positions).all(axis=1))[:1]:
        name = (points.names[index] if points.names else "") or index + 1
        raise InputError(
            f"{path} has the point '{name}', which is not placed or not finite; place each one, or remove it"
        )
    ndim = grid.ndim if isinstance(grid, Grid) else ndim
    if ndim in (None, points.positions.shape[1]):
        return points
    if ndim == 3 or np.ptp(points.positions[:, 2]) > 1e-3:
        raise InputError(f"{path} holds {points.positions.shape[1]}D points, but {ndim}D ones are needed")
    return replace(points, positions=points.positions[:, :2])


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


def _from_csv(path: StrPath, text: str, grid: Placing) -> Points:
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
        if rows and "axis_3" in rows[0].cells:
            raise InputError(f"{path} has points of four or more axes; save those of one 2D or 3D image")
        # Slicer's tables give a point that was never placed the position 0.
        values[[row.text("defined").casefold() in ("0", "false") for row in rows]] = np.nan
        if system is not None:
            positions = values * _TO_LPS[system][: len(axes)]
        elif (under := grid() if callable(grid) else grid) and under.ndim == len(axes):
            positions = under.to_world(values[:, ::-1])
        else:
            raise InputError(f"{path} holds voxel indices, which need their {len(axes)}D image; or give x, y, z in mm")
        return Points(positions, names if any(names) else (), _further_columns(rows, axes))
    return _from_bare_numbers(path, text)


def _further_columns(rows: Sequence[Row], axes: Sequence[str]) -> tuple[tuple[str, tuple[str, ...]], ...]:
    """All but the coordinates and the names. Other coordinates are marked, as they will not follow the points."""
    columns = []
    for index, (heading, _) in enumerate(rows[0].written if rows else ()):
        name, cells = column_name(heading), tuple(row.written[index][1] for row in rows)
        if name not in (*axes, "label" if "label" in rows[0].cells else "name") and (heading or any(cells)):
            columns.append((f"input_{heading}" if name in _COORDINATES else heading, cells))
    return tuple(columns)


def _described(descriptions: Sequence[str]) -> tuple[tuple[str, tuple[str, ...]], ...]:
    return ((_DESCRIPTION, tuple(descriptions)),) * any(descriptions)


def _descriptions(points: Points) -> list[str]:
    """Each point's further cells as one text, which is all that Slicer's formats have room for."""
    return [
        "; ".join(
            cells[index] if heading == _DESCRIPTION else f"{heading}: {cells[index]}"
            for heading, cells in points.columns
            if cells[index]
        )
        for index in range(len(points.positions))
    ]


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
    names, descriptions = (tuple("".join(cells[at : at + 1]) for _, cells in rows) for at in (11, 12))
    return Points(positions.reshape(-1, 3) * _TO_LPS[system], names, _described(descriptions))


def _from_markups(text: str) -> Points:
    positions, names, descriptions = [], [], []
    for markup in json.loads(text)["markups"]:
        units = markup.get("coordinateUnits", "mm")
        scale = {"mm": 1.0, "um": 1e-3}[units if isinstance(units, str) else units[0]]
        for point in markup.get("controlPoints", []):
            # A point that was never placed stays in the list as NaN, lest later ones pair with the wrong partners.
            x, y, z = point["position"] if point.get("positionStatus", "defined") == "defined" else [np.nan] * 3
            positions.append(np.array([x, y, z], float) * _TO_LPS[markup.get("coordinateSystem", "LPS")] * scale)
            names.append(str(point.get("label") or ""))
            descriptions.append(str(point.get(_DESCRIPTION) or ""))
    return Points(np.array(positions), tuple(names), _described(descriptions))


def write_points(points: Points, path: StrPath) -> None:
    """Write points in LPS, as .csv, .fcsv or .mrk.json. In Slicer's formats, 2D points get a z of 0."""
    if not has_suffix(path, *POINT_SUFFIXES):
        raise InputError(f"{path} names no format for points; end it with {', '.join(POINT_SUFFIXES)}")
    names = points.names or tuple(str(number + 1) for number in range(len(points.positions)))
    named = list(zip(names, np.asarray(points.positions, float).tolist(), strict=True))
    if has_suffix(path, ".csv"):
        headings = ["label", *"xyz"[: np.shape(points.positions)[1]], *(heading for heading, _ in points.columns)]
        rows = ([name, *at, *(cells[index] for _, cells in points.columns)] for index, (name, at) in enumerate(named))
        write_table((dict(enumerate(row)) for row in rows), range(len(headings)), path, headings)
        return
    described = [(name, [*at, 0.0][:3], about) for (name, at), about in zip(named, _descriptions(points), strict=True)]
    if has_suffix(path, ".fcsv"):
        lines = [
            "# Markups fiducial file version = 4.11",
            "# CoordinateSystem = LPS",
            "# columns = id,x,y,z,ow,ox,oy,oz,vis,sel,lock,label,desc,associatedNodeID",
        ]
        for number, (name, (x, y, z), about) in enumerate(described, 1):
            name, about = (" ".join(words.split()).replace('"', '""') for words in (name, about))
            lines.append(f'{number},{x},{y},{z},0,0,0,1,1,1,0,"{name}","{about}",')
        text = "\n".join(lines)
    else:
        placed = [
            {"label": name, _DESCRIPTION: about, "position": at, "positionStatus": "defined"}
            for name, at, about in described
        ]
        markup = {"type": "Fiducial", "coordinateSystem": "LPS", "coordinateUnits": "mm", "controlPoints": placed}
        text = json.dumps({"@schema": _SCHEMA, "markups": [markup]}, indent=2)
    with atomic(path) as scratch:
        scratch.write_text(text + "\n", encoding="utf-8")
