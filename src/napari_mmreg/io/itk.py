"""NRRD, MetaImage, PNG, JPEG and TIFF, placed in the world as SimpleITK places them."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from napari_mmreg.errors import InputError
from napari_mmreg.geometry import Grid, Image
from napari_mmreg.io.source import PICTURE_SUFFIXES, Source, check_size, size_text, volume_sources

_MM_PER_UNIT = {"mm": 1.0, "cm": 10.0, "nm": 1e-6} | dict.fromkeys(("um", "µm", "micron", "\\u00B5m"), 1e-3)


def header(path: Path) -> Any:
    """A reader that has read the header, and found the size within the limit."""
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    components = reader.GetNumberOfComponents()
    check_size(path, reader.GetSize()[::-1] + (components,) * (components > 1))
    return reader


def read(path: Path) -> Image:
    """The whole file, with its components, or else its fourth axis, last."""
    file = header(path).Execute()
    array, grid = sitk.GetArrayFromImage(file), Grid.from_sitk(file)
    if grid.ndim == 4:
        return Image(np.moveaxis(array, 0, -1), np.delete(np.delete(grid.affine, 3, axis=0), 0, axis=1), str(path))
    return Image(array, grid.affine, str(path))


def sources(path: Path) -> list[Source]:
    suffix = path.suffix.lower()
    if suffix in (".tif", ".tiff") and (stack := _microscope_sources(path)):
        return stack
    reader = header(path)
    size, components = reader.GetSize(), reader.GetNumberOfComponents()
    listed = any(reader.GetMetaData(key) == "list" for key in reader.GetMetaDataKeys() if key.startswith("NRRD_kinds"))
    colour = components in (3, 4) and (
        suffix in PICTURE_SUFFIXES or (reader.GetPixelID() == sitk.sitkVectorUInt8 and not listed)
    )
    grey_and_alpha = suffix == ".png" and components == 2

    def load(index: int) -> Image:
        if suffix in (".jpg", ".jpeg"):
            _check_jpeg(path)
        image = read(path)
        return image.with_array(image.array[..., index]) if image.has_channels and not colour else image

    count = 1 if colour or grey_and_alpha else components * math.prod(size[3:])
    return volume_sources(path, size[:3][::-1], count, load)


def write(image: Image, path: Path, fields: Mapping[str, str] | None = None) -> None:
    suffix = path.suffix.lower()
    if suffix in PICTURE_SUFFIXES:
        image = image.with_array(_for_picture(image, path))
    file = image.grid.to_sitk(image.array)
    for key, value in (fields or {}).items():
        file.SetMetaData(key, value)
    if suffix in PICTURE_SUFFIXES:
        sitk.WriteImage(file, str(path), useCompression=suffix == ".png")
    else:
        sitk.WriteImage(file, str(path), useCompression=True, compressionLevel=1)


def _for_picture(image: Image, path: Path) -> np.ndarray:
    """The values in a type that the format holds. Whatever it would lose, rounding aside, is refused."""
    suffix, array = path.suffix.lower(), image.array
    tiff = suffix in (".tif", ".tiff")
    plain = Grid.aligned(image.grid.shape, image.grid.spacing_mm).affine
    if image.ndim == 3:
        plain[2, 0] = 1
    if (image.ndim == 3 and not tiff) or not np.allclose(image.affine, plain, atol=1e-6):
        raise InputError(
            f"{path.name} cannot hold the position of {image.name} ({size_text(image.grid.shape)}); "
            "end its name with .nii.gz or .nrrd"
        )
    if tiff and array.dtype in (np.uint8, np.int8, np.uint16, np.int16):
        return array
    if tiff and not image.has_channels:
        return array.astype(np.float32)
    for dtype in (np.uint8,) if suffix in (".jpg", ".jpeg") else (np.uint8, np.uint16):
        # Fractions within 0 to 1 would all round to black.
        fits = array.min() >= 0 and array.max() <= np.iinfo(dtype).max and (array.max() > 1 or array.dtype.kind != "f")
        if fits and (array.dtype != np.uint16 or dtype is np.uint16):
            return np.rint(array).astype(dtype)
    raise InputError(
        f"{path.name} cannot hold {array.dtype} values from {array.min():g} to {array.max():g}; "
        "end its name with .nii.gz"
    )


def _check_jpeg(path: Path) -> None:
    """ITK paints the missing part of a truncated JPEG grey; Pillow raises."""
    from PIL.JpegImagePlugin import JpegImageFile

    with JpegImageFile(path) as picture:
        if picture.mode == "CMYK":
            raise InputError(f"{path} is in print colours (CMYK); save it as RGB")
        picture.draft(picture.mode, (1, 1))
        picture.load()


def _microscope_sources(path: Path) -> list[Source]:
    """A TIFF from ImageJ or in OME form, whose voxel size, channels and times ITK does not see. Else nothing."""
    import tifffile

    with tifffile.TiffFile(path) as file:
        series = file.series[0]
        if any(
            offset + count > file.filehandle.size
            for page in file.pages
            for offset, count in zip(page.dataoffsets, page.databytecounts, strict=True)
        ):
            raise InputError(f"{path} is truncated: some of its pixels are missing; copy or export it again")
        if file.imagej_metadata:
            about = file.imagej_metadata
            steps = [about.get("spacing", 1.0), *(1 / density for density in file.pages.first.resolution[::-1])]
            spacing = np.array(steps) * _MM_PER_UNIT.get(about.get("unit", ""), 1.0)
        elif file.ome_metadata:
            about = tifffile.xml2dict(file.ome_metadata, prefix=("", ""))["OME"]["Image"]
            pixels = (about[0] if isinstance(about, list) else about)["Pixels"]
            units = [_MM_PER_UNIT[pixels.get(f"PhysicalSize{axis}Unit", "µm")] for axis in "ZYX"]
            spacing = np.array([pixels.get(f"PhysicalSize{axis}", 1000.0) for axis in "ZYX"]) * units
        else:
            return []
        axes, sizes = series.axes, dict(zip(series.axes, series.shape, strict=True))
    kept = [axis for axis in "ZYXS" if axis in axes]
    shape = [sizes[axis] for axis in kept if axis != "S"]
    check_size(path, list(sizes.values()))

    def load(index: int) -> Image:
        array = np.moveaxis(tifffile.imread(path), [axes.index(axis) for axis in kept], range(-len(kept), 0))
        volume = array.reshape(-1, *array.shape[-len(kept) :])[index].copy()
        return Image(volume, Grid.aligned(shape, spacing[-len(shape) :]).affine, str(path))

    return volume_sources(path, shape, math.prod(size for axis, size in sizes.items() if axis not in kept), load)
