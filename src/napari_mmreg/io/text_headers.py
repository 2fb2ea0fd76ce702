"""What ITK leaves out of NRRD and MetaImage headers: units, the frame of vectors, and the files of the voxels."""

import os
import re
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import numpy as np

from napari_mmreg.io.units import mm_per

NRRD, META = (".nrrd", ".nhdr"), (".mha", ".mhd")

_MAX_LINES = 200_000
_SIGNS_TO_LPS = {"ras": (-1, -1), "rightanteriorsuperior": (-1, -1), "las": (1, -1), "leftanteriorsuperior": (1, -1)}


@dataclass(frozen=True)
class TextHeader:
    data_files: tuple[Path, ...] = ()
    """Empty if the voxels follow the header."""
    units: tuple[str, ...] = ()
    """Of each spatial axis, x first; "" where none is given."""
    steps: tuple[float, ...] = ()
    """Of each spatial axis where they stand apart from the directions, and NaN where there is none."""
    vectors_to_lps: np.ndarray = field(default_factory=lambda: np.eye(3))
    modeling: bool = False
    """Whether it is 3D Slicer's displacement field from moving points to fixed ones."""

    def mm_per_unit(self, ndim: int) -> np.ndarray:
        """For each axis, x first. One without a unit has that of the first, or millimetres; NaN is no length."""
        names = [*self.units, *[""] * ndim][:ndim]
        return np.array([mm_per(name or names[0] or "mm") for name in names])


def read_text_header(path: Path) -> TextHeader:
    with path.open("rb") as file:
        lines = (os.fsdecode(line).strip() for line in islice(iter(lambda: file.readline(1 << 16), b""), _MAX_LINES))
        fields, nrrd = dict[str, str](), path.suffix.lower() in NRRD
        for line in lines:
            if nrrd and not line:
                break
            key, _, value = line.partition(":" if nrrd else "=")
            fields[key := key.replace(" ", "").lower()] = value = value.removeprefix("=").strip()
            if key in ("datafile", "elementdatafile") and value.upper().split()[:1] == ["LIST"]:
                fields["list"] = "\n".join(filter(None, lines))
            if key == "elementdatafile":
                break
    return _nrrd(path, fields) if nrrd else _meta(path, fields)


def _data_files(path: Path, fields: dict[str, str], stated: str) -> tuple[Path, ...]:
    """One name, a list of them, or a numbered pattern with its first, last and step."""
    names = fields["list"].splitlines() if "list" in fields else [stated] * bool(stated)
    if numbered := re.fullmatch(r"(.*%\d*d\S*)\s+(-?\d+)\s+(-?\d+)\s+(-?\d+)(\s+\d+)?", stated):
        first, last, step = map(int, numbered.group(2, 3, 4))
        names = [numbered[1] % number for number in range(first, last + np.sign(step), step)[:_MAX_LINES]]
    return tuple(path.parent / name for name in names)


def _meta(path: Path, fields: dict[str, str]) -> TextHeader:
    stated, unit = fields.get("elementdatafile", ""), fields.get("distanceunits", "").strip("?")
    sized = "elementspacing" in fields or "elementsize" in fields
    files = _data_files(path, fields, "" if stated.upper() == "LOCAL" else stated)
    return TextHeader(files, (unit,), () if sized else (np.nan,) * 3)


def _nrrd(path: Path, fields: dict[str, str]) -> TextHeader:
    """See the Definition of NRRD File Format, sections 3, 4 and 6."""
    sizes = np.array(fields.get("sizes", "").split(), float)

    def numbers(key: str) -> np.ndarray:
        return np.array(fields[key].split(), float) if key in fields else np.full(len(sizes), np.nan)

    units, steps = re.findall(r'"([^"]*)"', fields.get("spaceunits", "")), np.zeros(0)
    if "spacedirections" not in fields:
        kinds = fields.get("kinds", "").lower().split() or ["domain"] * len(sizes)
        spatial = np.isin(kinds, ("domain", "space", "time", "none", "???"))
        nodes = np.array((fields.get("centers") or fields.get("centerings") or "cell").split()) == "node"
        from_ends = (numbers("axismaxs") - numbers("axismins")) / np.maximum(sizes - nodes, 1)
        steps = np.abs(np.where(np.isnan(numbers("spacings")), from_ends, numbers("spacings")))[spatial]
        named = re.findall(r'"([^"]*)"', fields.get("units", ""))
        units = units or [unit for unit, kept in zip(named, spatial, strict=False) if kept]
    space = re.sub(r"-|time$|(?<=^[rl]as)t$", "", fields.get("space", "").lower())
    to_lps = np.diag([*_SIGNS_TO_LPS.get(space, (1, 1)), 1.0])
    columns = [vector.split(",") for vector in re.findall(r"\(([^)]*)\)", fields.get("measurementframe", ""))]
    frame = np.eye(3)
    frame[: len(columns), : len(columns)] = np.array(columns, float).reshape(len(columns), len(columns)).T[:3, :3]
    return TextHeader(
        _data_files(path, fields, fields.get("datafile", "")),
        tuple(units),
        tuple(steps[:3]),
        to_lps @ frame,
        fields.get("displacementfieldtype", "").lower() == "modeling",
    )
