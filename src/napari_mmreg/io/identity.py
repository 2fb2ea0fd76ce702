"""Knowing an input by what it holds, and finding it again after it has moved or its folder has grown."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, PositiveInt

from napari_mmreg.errors import InputError
from napari_mmreg.geometry import Grid, Image, Plane, Space
from napari_mmreg.io.earlier import earlier_rules
from napari_mmreg.io.images import has_suffix, list_images
from napari_mmreg.io.source import Notify, Source
from napari_mmreg.parallel import map_chunks

_DIGITS = 32
_VALUES_PER_CHUNK = 1 << 20
_SAME_PLACE = 0.01  # of a voxel
_Row = tuple[float, float, float, float]


def digest(array: np.ndarray) -> str:
    """Of an array's shape and values, whatever type holds them. No header goes into it, so it names no patient."""

    def part(start: int, stop: int) -> bytes:
        values = np.add(array[start:stop], np.float32(0), dtype="<f4", order="C")  # which also makes −0 into 0
        values[np.isnan(values)] = np.nan  # of which there are many kinds
        return hashlib.sha256(values.data).digest()

    rows = max(_VALUES_PER_CHUNK * len(array) // max(array.size, 1), 1)
    parts = [
        repr(array.shape).encode(),
        *(map_chunks(part, len(array), rows) if rows < len(array) else [part(0, rows)]),
    ]
    return hashlib.sha256(b"".join(parts)).hexdigest()[:_DIGITS]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:_DIGITS]


def files_behind(path: Path) -> list[Path]:
    """Every file that may be read for a path: all in a folder, or a header with the files that hold its voxels."""
    if path.is_dir():
        from napari_mmreg.io.dicom import files_in

        return files_in(path)
    sources = sources_at(path, None, None) if has_suffix(path, ".mhd", ".nhdr", ".hdr", ".img", ".img.gz") else []
    return sorted({path, *(file for source in sources[:1] for file in source.files if file.exists())})


class Identity(BaseModel):
    """An image's values and their place in the world."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    digest: str
    shape: tuple[PositiveInt, ...]
    affine: list[list[float]]
    calibrated: bool = True
    plane: tuple[tuple[_Row, _Row, _Row, _Row], Literal[0, 1, 2]] | None = None

    @classmethod
    def of(cls, image: Image) -> Self:
        return cls.model_validate(
            {
                "digest": digest(image.codes),
                "shape": image.grid.shape,
                "affine": image.affine.tolist(),
                "calibrated": image.calibrated,
                "plane": image.plane and (image.plane.to_world.tolist(), image.plane.axis),
            }
        )

    @property
    def grid(self) -> Grid:
        plane = Plane(np.array(self.plane[0]), self.plane[1]) if self.plane else None
        return Grid(self.shape, np.array(self.affine), space=Space(self.calibrated, None, plane))

    def matches(self, image: Image) -> bool:
        return same_place(self.grid, image.grid) and digest(image.codes) == self.digest


def same_place(first: Grid, second: Grid) -> bool:
    """Whether two grids are the same, but for the rounding of a file's header."""
    if first.shape != second.shape or first.affine.shape != second.affine.shape:
        return False
    return bool(np.abs(first.corners() - second.corners()).max() <= _SAME_PLACE * second.spacing_mm.min())


def relative_path(path: Path, home: Path) -> str:
    """The way from the folder `home` to a path, so that both can move together."""
    path, home = path.absolute(), home.resolve()
    path = path.parent.resolve() / path.name
    return Path(os.path.relpath(path, home) if path.drive == home.drive else path.name).as_posix()


def places(path: Path, home: Path, look_in: Sequence[Path] = (), relative: str = "") -> Iterator[Path]:
    """Where what lay at `path` may lie now, the likeliest first. `home` is the folder of the file that names it."""
    home = home.resolve()
    tails = [Path(*path.parts[start:]) for start in range(1, len(path.parts))]
    found = [Path(os.path.normpath(home / relative))] * bool(relative) + [path]
    found += [folder / tail for folder in (*look_in, home, *home.parents) for tail in tails]
    found += look_in  # a DICOM folder that was renamed
    return (place for place in dict.fromkeys(found) if os.path.exists(place))  # noqa: PTH110  (it never raises)


def sources_at(path: Path, series: int | None, volume: int | None) -> list[Source]:
    """All images at a path, beginning with the one that has these numbers. None, if it cannot be read."""
    try:
        found = list_images(path)
    except InputError:
        return []
    return sorted(found, key=lambda source: (source.series or 1, source.volume or 1) != (series or 1, volume or 1))


def may_have_shape(source: Source, shape: Sequence[int]) -> bool:
    """From the header alone. The number of slices is open, as uneven ones are resampled."""
    listed, wanted = ([size for size in sizes if size > 1] for sizes in (source.shape, shape))
    return listed[-2:] == wanted[-2:]


def images_at(
    path: Path,
    series: int | None,
    volume: int | None,
    shape: Sequence[int] | None,
    rules: Sequence[bool] = (False, True),
) -> Iterator[tuple[Source, Image, list[str]]]:
    """Read those `sources_at` a path that may have a shape, one by one, each with its reader's notes.

    They are read as today and then, since what version 0.2.0 stored may have been saved again, by `earlier_rules`.
    """
    for earlier in rules:
        with earlier_rules(earlier):
            sources = sources_at(path, series, volume)
        for source in sources:
            notes: list[str] = []
            with suppress(InputError):
                if shape is None or may_have_shape(source, shape):
                    yield source, source.read(notes.append), notes


class Location(BaseModel):
    """Where an image lay, and what it held."""

    model_config = ConfigDict(frozen=True)

    path: str
    relative: str
    series: int | None
    volume: int | None
    identity: Identity

    @classmethod
    def of(cls, source: Source, image: Image, home: Path) -> Self:
        """`image` is what `source` gave, and `home` the folder of the file that will hold this."""
        return cls(
            path=source.path.absolute().as_posix(),
            relative=relative_path(source.path, home),
            series=source.series,
            volume=source.volume,
            identity=Identity.of(image),
        )

    def find(
        self, home: Path, look_in: Sequence[Path] = (), notify: Notify = lambda note: None
    ) -> tuple[Source, Image] | None:
        """The very same image, under whatever number it now has; None if it is gone or has changed."""
        for place in places(Path(self.path), home, look_in, self.relative):
            for source, image, notes in images_at(place, self.series, self.volume, self.identity.shape):
                if self.identity.matches(image):
                    for note in notes:
                        notify(note)
                    return source, image
        return None
