"""The TIFF files that ITK would misread: those of microscopes, and arrays that Python saved."""

import math
import re
import struct
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk
import tifffile
from PIL import TiffImagePlugin

from napari_mmreg.errors import InputError
from napari_mmreg.files import named_for_itk
from napari_mmreg.geometry import Grid, Image
from napari_mmreg.io import earlier
from napari_mmreg.io.source import Source, check_size, size_text, volume_sources
from napari_mmreg.io.units import check_unit, is_print_density, mm_per, with_slice_step

_MM_PER_RESOLUTION_UNIT = {2: 25.4, 3: 10.0, 4: 1.0, 5: 1e-3}  # inch and centimetre, and DNG's millimetre and micron
_UNKNOWN = np.full(3, np.nan)


def sources(path: Path) -> list[Source]:
    """The file's images; nothing if it can be left to ITK."""
    with tifffile.TiffFile(path) as file:
        if _is_truncated(file):
            raise InputError(f"{path} is truncated: some of its pixels are missing; copy or export it again")
        wanted = [n for n, series in enumerate(file.series) if not (n and series.keyframe.is_reduced)]
        alike = len({file.series[n].shape for n in wanted}) == 1
        plain = not (file.imagej_metadata or file.ome_metadata or _is_beyond_itk(file.series[0]))
        if plain and (alike or earlier.in_force()):  # ITK takes pages that were appended one by one for slices
            return []
        if not wanted[1:] or earlier.in_force():
            return _volumes(path, file, 0)
        return [
            replace(source, series=number, description=f"{size_text(source.shape)} {source.description}".strip())
            for number, index in enumerate(wanted, 1)
            for source in _volumes(path, file, index)
        ]


def _volumes(path: Path, file: tifffile.TiffFile, number: int) -> list[Source]:
    series = file.series[number]
    axes, sizes = series.axes, series.shape
    check_size(path, sizes)
    # Without a Z, the last axis that has no name is the depth.
    depth = axes.find("Z") if "Z" in axes else max(axes.rfind("Q"), axes.rfind("I"))
    spatial = [depth] * (depth >= 0) + [axes.index("Y"), axes.index("X")]
    kept = spatial + [axis for axis, name in enumerate(axes) if name == "S" and sizes[axis] in (3, 4)]
    shape = [sizes[axis] for axis in spatial]
    stated, before = _steps(file, number), _earlier_spacing_mm(file) if earlier.in_force() else None
    pages = series.pages if series.is_multifile else []
    parts = (path, *(Path(page.parent.filehandle.path) for page in pages if page and page.parent is not file))

    def load(index: int, notes: list[str]) -> Image:
        array = np.moveaxis(_values(path, number).reshape(sizes), kept, range(-len(kept), 0))
        volume = array[np.unravel_index(index, array.shape[: -len(kept)])].copy()
        image = _placed(Image(volume, Grid.aligned(shape).affine, str(path)), *stated, notes if before is None else [])
        return image if before is None else replace(image, affine=Grid.aligned(shape, before[-len(shape) :]).affine)

    count = math.prod(size for axis, size in enumerate(sizes) if axis not in kept)
    return volume_sources(path, shape, count, load, tuple(dict.fromkeys(parts)))


def _values(path: Path, number: int) -> np.ndarray:
    """ITK and Pillow have the codecs, such as LZW, that tifffile leaves to another package."""
    with tifffile.TiffFile(path) as file:
        series = file.series[number]
        if series.keyframe.compression in tifffile.TIFF.DECOMPRESSORS:
            return series.asarray()
        if len(file.series) == len(series.levels) == 1:
            with named_for_itk(path) as name:
                return sitk.GetArrayFromImage(sitk.ReadImage(str(name)))
        with TiffImagePlugin.TiffImageFile(path) as picture:
            planes = []
            for page in series.pages:
                picture.seek(page.index)  # type: ignore[union-attr]
                planes.append(np.array(picture))
        return np.stack(planes)


def with_pixel_size(image: Image, path: Path, notes: list[str]) -> Image:
    """A plain TIFF's pixels, at the size that it gives for its subject."""
    with tifffile.TiffFile(path) as file:
        return _placed(image, *_steps(file, 0), notes)


def _placed(image: Image, steps: np.ndarray, mm_per_unit: np.ndarray, notes: list[str]) -> Image:
    """At the (z, y, x) steps, where NaN is unknown. Without a unit they give only the shape of a voxel."""
    spacing, shape = steps * mm_per_unit, image.grid.shape
    calibrated = not np.isnan(spacing[1:]).any()
    if not calibrated:
        spacing = np.nan_to_num(steps / steps[1:].min(), nan=1.0)
    grid = Grid.aligned(shape, with_slice_step(image.name, spacing, notes) if len(shape) == 3 else spacing[1:])
    check_unit(image.name, grid, mm_per_unit[-1])
    return replace(image, affine=grid.affine, calibrated=calibrated)


def _is_beyond_itk(series: tifffile.TiffPageSeries) -> bool:
    """It refuses 64-bit values, makes 8-bit RGBA of bits and of colours in planes, and joins a fourth axis to z.

    It also takes the levels of a pyramid for slices, and scrambles two samples per pixel.
    """
    if (len(series.levels) > 1 or series.keyframe.samplesperpixel == 2) and not earlier.in_force():
        return True
    planar = "S" in series.axes[:-1]
    return series.dtype.itemsize == 8 or series.dtype == bool or planar or len(series.axes.replace("S", "")) > 3


def _ome_pixels(file: tifffile.TiffFile, number: int) -> dict[str, Any]:
    images = tifffile.xml2dict(file.ome_metadata or "", prefix=("", ""))["OME"]["Image"]
    images = images if isinstance(images, list) else [images]
    name = file.series[number].name  # an image whose pixels are in another file has no series
    named = [image for image in images if image.get("Name") == name]
    return (named[0] if len(named) == 1 else images[number])["Pixels"]


def _resolution(page: Any) -> tuple[np.ndarray, float]:
    """The steps along y and x, and the millimetres in their unit."""
    if "XResolution" not in page.tags or not min(page.resolution) > 0:
        return np.ones(2), np.nan
    return 1 / np.array(page.resolution[::-1]), _MM_PER_RESOLUTION_UNIT.get(page.resolutionunit, np.nan)


def _steps(file: tifffile.TiffFile, number: int) -> tuple[np.ndarray, np.ndarray]:
    """The steps along z, y and x, and the millimetres in the unit of each; NaN where the file does not say."""
    page = file.series[number].keyframe
    steps, unit_mm = _resolution(page)
    if file.ome_metadata and "PhysicalSizeX" in (pixels := _ome_pixels(file, number)):
        pixels.setdefault("PhysicalSizeY", pixels["PhysicalSizeX"])
        return (
            np.array([float(pixels.get(f"PhysicalSize{axis}", 0)) or np.nan for axis in "ZYX"]),
            np.array([mm_per(pixels.get(f"PhysicalSize{axis}Unit", "µm")) for axis in "ZYX"]),
        )
    if (about := file.imagej_metadata) and ("unit" in about or np.isnan(unit_mm)):
        units = np.array([mm_per(about.get(key, about.get("unit"))) for key in ("zunit", "yunit", "unit")])
        if units[2] == 25.4 and is_print_density(steps * 25.4):  # ImageJ takes any picture's density for inches
            return _UNKNOWN, _UNKNOWN
        # ImageJ leaves out a step of one unit, and other writers one that they do not know.
        step = abs(float(about.get("spacing", 1 if 0.01 < steps.max() < 100 else 0)))
        return np.array([step or np.nan, *steps]), units
    if microns := re.search(r"\|MPP = ([\d.]+)", page.description):  # as Aperio's scanners state it
        return np.array([np.nan, float(microns[1]), float(microns[1])]), np.full(3, 1e-3)
    if page.software == "InsightToolkit" and not np.allclose(steps * unit_mm, 1):
        return np.array([1.0, *steps * unit_mm]), np.ones(3)
    if is_print_density(steps * unit_mm):
        return _UNKNOWN, _UNKNOWN
    return np.array([np.nan, *steps * unit_mm]), np.ones(3)


def _earlier_spacing_mm(file: tifffile.TiffFile) -> np.ndarray:
    """Under `earlier_rules`: few spellings of units, 1 mm for whatever is missing, and the print density."""
    steps, unit_mm = _resolution(file.pages.first)
    if about := file.imagej_metadata:
        known = about.get("unit") in ("m", "cm", "nm", "um", "µm", "micron", "\\u00B5m")
        return np.array([about.get("spacing", 1.0), *steps]) * (mm_per(about["unit"]) if known else 1)
    if file.ome_metadata:
        pixels = _ome_pixels(file, 0)
        units = [mm_per(pixels.get(f"PhysicalSize{axis}Unit", "µm")) for axis in "ZYX"]
        return np.array([pixels.get(f"PhysicalSize{axis}", 1000.0) for axis in "ZYX"]) * units
    return np.array([1.0, *steps * unit_mm]) if unit_mm >= 10 else np.ones(3)


def _is_truncated(file: tifffile.TiffFile) -> bool:
    """Whether the last page points to another one, or any page to pixels past the end."""
    ends = [sum(part) for page in file.pages for part in zip(page.dataoffsets, page.databytecounts, strict=True)]
    file.filehandle.seek(file.pages.next_page_offset or 0)
    (following,) = struct.unpack(file.tiff.offsetformat, file.filehandle.read(file.tiff.offsetsize))
    return following != 0 or max(ends) > file.filehandle.size
