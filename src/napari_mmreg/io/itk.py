"""NRRD, MetaImage, PNG, JPEG and TIFF, placed in the world as SimpleITK places them."""

import math
from collections.abc import Mapping
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from napari_mmreg.geometry import Grid, Image
from napari_mmreg.io import pictures
from napari_mmreg.io.source import PICTURE_SUFFIXES, Source, check_length, check_size, marks, volume_sources, with_marks

_MARKS = "mmreg"


def header(path: Path) -> Any:
    """A reader that has read the header, and found the size within the limit."""
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    if path.suffix.lower() in (".mha", ".mhd"):  # which ITK knows only in lower case
        reader.SetImageIO("MetaImageIO")
    reader.ReadImageInformation()
    components = reader.GetNumberOfComponents()
    check_size(path, reader.GetSize()[::-1] + (components,) * (components > 1))
    if path.suffix.lower() == ".nrrd" and not _is_detached(path):  # ITK would first fill all that it promises
        value_bytes = sitk.Image([1, 1], reader.GetPixelID()).GetSizeOfPixelComponent()
        check_length(path, math.prod(reader.GetSize()) * components * value_bytes, packed=True)
    return reader


def _is_detached(path: Path) -> bool:
    with path.open("rb") as file:
        return any(line.startswith((b"data file:", b"datafile:")) for line in takewhile(bytes.strip, file))


def read(path: Path) -> Image:
    """The whole file, with its components, or else its fourth axis, last."""
    file = header(path).Execute()
    array, grid = sitk.GetArrayFromImage(file), Grid.from_sitk(file)
    affine = grid.affine
    if grid.ndim == 4:
        array, affine = np.moveaxis(array, 0, -1), np.delete(np.delete(affine, 3, axis=0), 0, axis=1)
    image = Image(array, affine, str(path))
    if path.suffix.lower() in PICTURE_SUFFIXES:
        return pictures.with_pixel_size(image, path)
    return with_marks(image, file.GetMetaData(_MARKS) if file.HasMetaDataKey(_MARKS) else "")


def sources(path: Path) -> list[Source]:
    picture = path.suffix.lower() in PICTURE_SUFFIXES
    if picture and (found := pictures.sources(path)):
        return found
    reader = header(path)
    size, components = reader.GetSize(), reader.GetNumberOfComponents()
    listed = any(reader.GetMetaData(key) == "list" for key in reader.GetMetaDataKeys() if key.startswith("NRRD_kinds"))
    colour = components in (3, 4) and (picture or (reader.GetPixelID() == sitk.sitkVectorUInt8 and not listed))

    def load(index: int) -> Image:
        image = read(path)
        return image.with_array(image.array[..., index]) if image.has_channels and not colour else image

    return volume_sources(path, size[:3][::-1], 1 if colour else components * math.prod(size[3:]), load)


def write(image: Image, path: Path, fields: Mapping[str, str] | None = None) -> None:
    suffix = path.suffix.lower()
    if suffix in PICTURE_SUFFIXES:
        image = image.with_array(pictures.storable_values(image, path))
    if suffix in pictures.JPEG:
        pictures.write_jpeg(image, path)
        return
    file = image.grid.to_sitk(image.array)
    if marks(image):
        file.SetMetaData(_MARKS, marks(image))
    for key, value in (fields or {}).items():
        file.SetMetaData(key, value)
    sitk.WriteImage(file, str(path), useCompression=suffix not in pictures.TIFF, compressionLevel=1)
