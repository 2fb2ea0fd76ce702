"""What all image formats share: an entry for a chooser, the size limit, and one kind of error."""

import math
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from napari_mmreg.errors import Cancelled, InputError
from napari_mmreg.files import StrPath, readable
from napari_mmreg.geometry import Image, Plane
from napari_mmreg.io import earlier
from napari_mmreg.io.units import check_spacing

PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff")
MAX_VALUES = 2**30
"""The most values in one image: 1024³, or 4 GiB as float32."""
_MOST_DEFLATION = 1032  # the most that gzip can shrink anything by
_NO_SIZE, _INVERTED = "no pixel size", "lowest value white"

Notify = Callable[[str], object]
"""Receives a sentence that the user should see, such as that slices were resampled."""


@dataclass(frozen=True)
class Source:
    """One image that a file or folder holds, described from its header alone."""

    path: Path
    shape: tuple[int, ...]
    """The spatial size, slowest axis first."""
    load: Callable[[Notify], Image] = field(repr=False, compare=False)
    series: int | None = None
    """Its number among the folder's series, from 1; None if there is only one."""
    volume: int | None = None
    """Its number among the volumes of its file or series, from 1; None if there is only one."""
    modality: str | None = None
    description: str = ""
    """What tells it from the others, for a list to choose from."""
    title: str = field(default="", repr=False)
    """DICOM's description of the series. Like `date`, it is for the screen, and never stored."""
    date: str = field(default="", repr=False)
    """Of the series or its study, as YYYY-MM-DD."""
    parts: tuple[Path, ...] = field(default=(), repr=False, compare=False)
    """The files that hold it, where `path` is a folder or only a header."""
    frames: tuple[Any, ...] = field(default=(), repr=False, compare=False)
    """Of DICOM: each slice's `dicom_frames.Frame`, in order."""
    earlier: bool = field(default_factory=earlier.in_force, repr=False)
    """Whether it was listed under `earlier_rules`, which then hold whenever it is read."""

    @property
    def files(self) -> tuple[Path, ...]:
        """Every file that it is read from."""
        return self.parts or (self.path,)

    @property
    def name(self) -> str:
        choices = [f"{kind} {number}" for kind, number in (("series", self.series), ("volume", self.volume)) if number]
        return " ".join([readable(self.path.absolute().name), *choices])

    def read(self, notify: Notify = warnings.warn) -> Image:
        check_size(self.path, self.shape)
        with reading(self.path), earlier.earlier_rules(self.earlier):
            image = replace(self.load(notify), name=self.name, modality=self.modality)
            if image.array.dtype.kind not in "iufb":
                raise InputError(f"{self.path} holds {image.array.dtype} values; save their magnitude as a plain image")
            image = drop_thin_axis(image)
            check_spacing(self.path, image.grid)
        return image.with_array(np.require(image.array, image.array.dtype.newbyteorder("="), ["C", "W"]))


def volume_sources(
    path: Path, shape: Sequence[int], count: int, load: Callable[[int, list[str]], Image], parts: tuple[Path, ...] = ()
) -> list[Source]:
    """The entries of a file with `count` volumes of one shape. `load` takes a volume's index, and a list for notes."""
    check_size(path, shape)
    check_parts(path, parts)
    if not 0 < count <= 100_000:
        raise InputError(f"{path} claims {count:,} volumes, and the limit is 100,000; its header may be damaged")
    shape = tuple(int(size) for size in shape)

    def read(index: int, notify: Notify) -> Image:
        image = load(index, notes := list[str]())
        for note in notes:
            notify(note)
        return image

    def source(index: int) -> Source:
        number = index + 1 if count > 1 else None
        about = f"volume {number} of {count}" if number else ""
        return Source(path, shape, partial(read, index), volume=number, description=about, parts=parts)

    return [source(index) for index in range(count)]


def size_text(shape: Sequence[int]) -> str:
    """A shape as users write it, x first."""
    return "×".join(str(size) for size in shape[::-1])


def check_size(path: StrPath, shape: Sequence[int]) -> None:
    count = math.prod(int(size) for size in shape)
    if count > MAX_VALUES:
        raise InputError(
            f"{path} has {size_text(shape)} = {count:,} values, and the limit is {MAX_VALUES:,}; crop or downsample it"
        )
    if min(shape) < 1:
        raise InputError(f"{path} has the size {size_text(shape)}, which holds nothing; export it again")


def check_parts(path: Path, parts: Sequence[Path]) -> None:
    if missing := next((part for part in parts if not part.exists()), None):
        raise InputError(f"{path} is only a header, and its voxels in {missing} are missing; copy both together")


def cut_short(path: StrPath, promised: int) -> InputError:
    return InputError(f"{path} is truncated: its header promises {promised:,} bytes; copy or export it again")


def check_length(path: Path, promised: int, *, packed: bool) -> None:
    """Refuse a file that is too short for its voxels, before memory is set aside for them."""
    if path.stat().st_size * (_MOST_DEFLATION if packed else 1) < promised:
        raise cut_short(path, promised)


@contextmanager
def reading(path: StrPath) -> Iterator[None]:
    """Turn whatever a library raises on a damaged file into an `InputError` that names the file."""
    if not Path(path).exists():
        raise InputError(f"{path} does not exist; check its name and folder")
    try:
        yield
    except (InputError, Cancelled):
        raise
    except (PermissionError, IsADirectoryError) as error:
        raise InputError(f"{path} cannot be opened: {error.strerror}") from error
    except Exception as error:
        cause = (str(error).strip().splitlines() or [type(error).__name__])[-1]
        cause = re.sub(r"^ITK ERROR: \S+: ", "", cause.strip())[:160]
        if isinstance(error, MemoryError) or cause.startswith("Failed to allocate"):  # as ITK puts it
            raise InputError(f"{path} needs more memory than there is; free some, or crop or downsample it") from error
        raise InputError(f"{path} is truncated, damaged or of another kind ({cause}); export it again") from error


def drop_thin_axis(image: Image) -> Image:
    """A volume of one slice as a 2D image, in the nearest anatomical plane and with lengths kept."""
    if image.ndim == 2 or 1 not in image.grid.shape:
        return image
    thin = image.grid.shape.index(1)
    placed = np.delete(image.affine[:3], thin, axis=1)  # the two steps within the slice, and its origin
    normal = np.cross(placed[:, 0], placed[:, 1])
    across = int(np.argmax(np.abs(normal)))
    turn, _ = Rotation.align_vectors(np.eye(3)[across] * np.sign(normal[across]), normal)
    axes = np.delete(turn.as_matrix(), across, axis=0)  # the 2D world's x and y, in LPS
    if across != 2:
        axes[1] *= -1  # y runs down the screen, and the head belongs at the top
    flat, to_world = axes @ placed, np.eye(4)
    to_world[:3] = np.column_stack([*axes, image.affine[:3, thin], placed[:, 2] - axes.T @ flat[:, 2]])
    plane = None if thin == 0 and np.allclose(np.abs(to_world), np.eye(4)) else Plane(to_world, thin)
    return replace(image, array=image.array.squeeze(thin), affine=np.vstack([flat, [0, 0, 1]]), plane=plane)


def as_volume(image: Image) -> Image:
    """A 2D image as a volume of one slice: the reverse of `drop_thin_axis`."""
    if image.ndim == 3:
        return image
    plane = image.plane or Plane(np.eye(4), 0)
    within = np.insert(np.insert(image.affine, 2, 0, axis=0), plane.axis, [0, 0, 1, 0], axis=1)
    return replace(image, array=np.expand_dims(image.array, plane.axis), affine=plane.to_world @ within, plane=None)


def marks(image: Image) -> str:
    """What no format has a field for, in words for a header's comment."""
    return "; ".join([_NO_SIZE] * (not image.calibrated) + [_INVERTED] * image.inverted)


def with_marks(image: Image, comment: str) -> Image:
    """The reverse of `marks`."""
    return replace(image, calibrated=image.calibrated and _NO_SIZE not in comment, inverted=_INVERTED in comment)
