"""Reading and writing images of any supported format. A format's library is imported on first use."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from napari_mmreg.errors import InputError
from napari_mmreg.files import StrPath, atomic_for_itk
from napari_mmreg.geometry import Image
from napari_mmreg.io import nifti
from napari_mmreg.io.source import PICTURE_SUFFIXES, Notify, Source, as_volume, reading

IMAGE_SUFFIXES = (*nifti.SUFFIXES, ".nrrd", ".nhdr", ".mha", ".mhd", *PICTURE_SUFFIXES)
"""What `write_image` writes. `read_image` also reads .hdr with .img, and DICOM files, whatever their names."""


def has_suffix(path: StrPath, *suffixes: str) -> bool:
    return Path(path).name.lower().endswith(suffixes)


def list_images(path: StrPath) -> list[Source]:
    """Every series and volume in a file or a DICOM folder, from headers alone."""
    path = Path(path)
    with reading(path):
        if path.is_file() and (has_suffix(path, *nifti.SUFFIXES) or nifti.is_pair(path)):
            return nifti.sources(path)
        if path.is_file() and has_suffix(path, *IMAGE_SUFFIXES):
            from napari_mmreg.io import itk

            return itk.sources(path)
        from napari_mmreg.io import dicom
        from napari_mmreg.io.dicom_frames import is_dicom

        found = dicom.sources(path)
    if not found and path.is_dir():
        raise InputError(f"{path} holds no DICOM images; choose a folder of them, or a single image file")
    if not found and is_dicom(path):
        raise InputError(f"{path} is DICOM with no image, such as a structure set or an index; choose its folder")
    if not found and has_suffix(path, ".zip", ".tar", ".tgz", ".gz", ".7z"):
        raise InputError(f"{path} is an archive; unpack it, and choose the image or the DICOM folder in it")
    if not found:
        raise InputError(
            f"{path} is not an image in a known format; "
            f"use DICOM, a pair of .hdr and .img, or {', '.join(IMAGE_SUFFIXES)}"
        )
    return found


def read_image(
    path: StrPath, *, series: int | None = None, volume: int | None = None, notify: Notify = warnings.warn
) -> Image:
    """Read a 2D or 3D image from a file or a DICOM folder.

    Where there are several, `series` and `volume` choose one by its number in `list_images`, from 1. `notify` is
    told what the reader had to assume or change, such as that slices were resampled.
    """
    return find_image(path, series, volume).read(notify)


def find_image(path: StrPath, series: int | None, volume: int | None, option: str = "") -> Source:
    """The chosen entry of `list_images`. `option` is how the user chooses, with {} for "series" or "volume"."""
    found = list_images(path)
    if series is None:  # a segmentation beside its scan is no second choice
        found = [source for source in found if source.modality != "SEG"] or found
    found = _choose(path, found, "series", series, option)
    return _choose(path, found, "volume", volume, option)[0]


def _choose(path: StrPath, sources: list[Source], kind: str, number: int | None, option: str) -> list[Source]:
    options: dict[int, list[Source]] = {}
    for source in sources:
        options.setdefault(getattr(source, kind) or 1, []).append(source)
    if number in options or (number is None and len(options) == 1):
        return next(iter(options.values())) if number is None else options[number]
    if len(options) == 1:
        raise InputError(f"{path} holds a single {kind}, so it has no {kind} {number}; leave that choice out")
    listed = "; ".join(f"{key}: {group[0].description}" for key, group in list(options.items())[:12])
    named = not sources[0].description.startswith("volume")
    choices = listed + "; ..." * (len(options) > 12) if named else f"1 to {len(options)}"
    plural = "volumes" if kind == "volume" else kind
    cause = " that differ in orientation, size, contrast or time" if named and kind == "volume" else ""
    way = f"with {option.format(kind)}" if option else f"by its {kind} number"
    raise InputError(f"{path} holds {len(options)} {plural}{cause}; choose one {way} ({choices})")


def write_image(image: Image, path: StrPath) -> None:
    """Write an image in the format that its suffix names. Only its values and position are stored."""
    if has_suffix(path, *PICTURE_SUFFIXES):
        image = replace(image, plane=None)
    with image_file(path, IMAGE_SUFFIXES) as scratch:
        if has_suffix(path, *nifti.SUFFIXES):
            nifti.write(storable(image), scratch)
        else:
            from napari_mmreg.io import itk

            itk.write(storable(image), scratch)


@contextmanager
def image_file(path: StrPath, suffixes: tuple[str, ...]) -> Iterator[Path]:
    """`atomic_for_itk`, for a path that must have one of the suffixes."""
    if not Path(path).name.endswith(suffixes):  # in lower case, or ITK would write to another name
        raise InputError(f"{path} names no format that can hold this; end it with {', '.join(suffixes)}")
    with atomic_for_itk(path) as scratch:
        yield scratch


def storable(image: Image) -> Image:
    """The image in a type that the formats have and, if it was the single slice of a volume, as that again."""
    image = as_volume(image) if image.plane else image
    wider = {"bool": np.uint8, "float16": np.float32}
    return image.with_array(image.array.astype(wider.get(image.array.dtype.name, image.array.dtype), copy=False))
