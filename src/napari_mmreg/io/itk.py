"""NRRD, MetaImage, PNG, JPEG and TIFF through SimpleITK, with the units and pixel sizes that it overlooks."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from napari_mmreg.files import named_for_itk
from napari_mmreg.geometry import Grid, Image
from napari_mmreg.io import earlier, pictures
from napari_mmreg.io.source import (
    PICTURE_SUFFIXES,
    Source,
    check_length,
    check_parts,
    check_size,
    marks,
    volume_sources,
    with_marks,
)
from napari_mmreg.io.text_headers import META, NRRD, TextHeader, read_text_header
from napari_mmreg.io.units import check_unit, with_slice_step

_MARKS = "mmreg"


def _text_header(path: Path) -> TextHeader:
    return read_text_header(path) if path.suffix.lower() in NRRD + META else TextHeader()


@contextmanager
def opened(path: Path) -> Iterator[Any]:
    """A reader that has read the header, and found the size within the limit."""
    reader, data_files = sitk.ImageFileReader(), _text_header(path).data_files
    check_parts(path, data_files)
    with named_for_itk(path, data_files) as name:
        reader.SetFileName(str(name))
        if path.suffix.lower() in META:  # which ITK knows only in lower case
            reader.SetImageIO("MetaImageIO")
        reader.ReadImageInformation()
        components = reader.GetNumberOfComponents()
        check_size(path, reader.GetSize()[::-1] + (components,) * (components > 1))
        if path.suffix.lower() == ".nrrd" and not data_files:  # ITK would first fill all that it promises
            value_bytes = sitk.Image([1, 1], reader.GetPixelID()).GetSizeOfPixelComponent()
            check_length(path, math.prod(reader.GetSize()) * components * value_bytes, packed=True)
        yield reader


def fields(path: Path) -> dict[str, str]:
    """The header's further keys and values."""
    with opened(path) as reader:
        return {key: reader.GetMetaData(key) for key in reader.GetMetaDataKeys()}


def read(path: Path, notes: list[str]) -> Image:
    """The whole file, with its components, or else its fourth axis, last. What the user must know joins `notes`."""
    with opened(path) as reader:
        file = reader.Execute()
    array, affine = sitk.GetArrayFromImage(file), Grid.from_sitk(file).affine
    if file.GetDimension() == 4:
        array, affine = np.moveaxis(array, 0, -1), np.delete(np.delete(affine, 3, axis=0), 0, axis=1)
    image = Image(array, affine, str(path))
    if path.suffix.lower() in PICTURE_SUFFIXES:
        return pictures.with_pixel_size(image, path, notes)
    if not earlier.in_force():
        image = _in_mm(image, read_text_header(path), notes)
    return with_marks(image, file.GetMetaData(_MARKS) if file.HasMetaDataKey(_MARKS) else "")


def _in_mm(image: Image, header: TextHeader, notes: list[str]) -> Image:
    n, affine = image.ndim, image.affine.copy()
    scales, steps = header.mm_per_unit(n), np.array(header.steps[:n])
    if np.isnan([*scales[:2], *steps[:2]]).any():
        return replace(image, calibrated=False)
    scales = np.where(np.isnan(scales), scales[0], scales)
    affine[:n] *= scales[:, None]
    if len(steps) == n:
        spacing_mm = with_slice_step(image.name, (steps * scales)[::-1], notes if image.array.shape[0] > 1 else [])
        affine[:n, :n] *= spacing_mm / np.linalg.norm(affine[:n, :n], axis=0)
    check_unit(image.name, Grid(image.grid.shape, affine), scales.max())
    return replace(image, affine=affine)


def sources(path: Path) -> list[Source]:
    picture = path.suffix.lower() in PICTURE_SUFFIXES
    if picture and (found := pictures.sources(path)):
        return found
    with opened(path) as reader:
        size, components = reader.GetSize(), reader.GetNumberOfComponents()
    listed = any(reader.GetMetaData(key) == "list" for key in reader.GetMetaDataKeys() if key.startswith("NRRD_kinds"))
    colour = components in (3, 4) and (picture or (reader.GetPixelID() == sitk.sitkVectorUInt8 and not listed))

    def load(index: int, notes: list[str]) -> Image:
        image = read(path, notes)
        return image.with_array(image.array[..., index]) if image.has_channels and not colour else image

    count = 1 if colour else components * math.prod(size[3:])
    return volume_sources(path, size[:3][::-1], count, load, (path, *_text_header(path).data_files))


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
