"""The TIFF files that ITK would misread: those of microscopes, and arrays that Python saved."""

import math
import struct
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import tifffile

from napari_mmreg.errors import InputError
from napari_mmreg.geometry import Grid, Image
from napari_mmreg.io import earlier
from napari_mmreg.io.source import Source, check_size, volume_sources

_MM_PER_UNIT = {"m": 1e3, "cm": 10.0, "mm": 1.0, "nm": 1e-6} | dict.fromkeys(("um", "µm", "micron", "\\u00B5m"), 1e-3)
_MM_PER_RESOLUTION_UNIT: dict[int, float] = {tifffile.RESUNIT.INCH: 25.4, tifffile.RESUNIT.CENTIMETER: 10.0}


def sources(path: Path) -> list[Source]:
    """The file's images; nothing if it can be left to ITK."""
    with tifffile.TiffFile(path) as file:
        if _is_truncated(file):
            raise InputError(f"{path} is truncated: some of its pixels are missing; copy or export it again")
        if not (file.imagej_metadata or file.ome_metadata or _is_beyond_itk(file.series[0])):
            return []
        spacing_mm, axes, sizes = _spacing_mm(file), file.series[0].axes, file.series[0].shape
        decodable = file.pages.first.compression in tifffile.TIFF.DECOMPRESSORS
    check_size(path, sizes)
    # Without a Z, the last axis that has no name is the depth.
    depth = axes.find("Z") if "Z" in axes else max(axes.rfind("Q"), axes.rfind("I"))
    spatial = [depth] * (depth >= 0) + [axes.index("Y"), axes.index("X")]
    kept = spatial + [axis for axis, name in enumerate(axes) if name == "S" and sizes[axis] in (3, 4)]
    shape = [sizes[axis] for axis in spatial]

    def load(index: int) -> Image:
        # ITK has the codecs, such as LZW, that tifffile leaves to another package.
        array = tifffile.imread(path) if decodable else sitk.GetArrayFromImage(sitk.ReadImage(str(path))).reshape(sizes)
        array = np.moveaxis(array, kept, range(-len(kept), 0))
        volume = array[np.unravel_index(index, array.shape[: -len(kept)])].copy()
        affine = Grid.aligned(shape, spacing_mm[-len(shape) :]).affine
        return Image(volume, affine, str(path), calibrated=not np.allclose(spacing_mm[1:], 1))

    return volume_sources(path, shape, math.prod(size for axis, size in enumerate(sizes) if axis not in kept), load)


def has_pixel_size(path: Path) -> bool:
    """Whether the resolution is the subject's: ITK wrote it, or it is finer than anything is printed."""
    with tifffile.TiffFile(path) as file:
        page = file.pages.first
        unit = _MM_PER_RESOLUTION_UNIT.get(page.resolutionunit, math.inf)
        return page.software == "InsightToolkit" or unit < 0.005 * min(page.resolution)


def _is_beyond_itk(series: tifffile.TiffPageSeries) -> bool:
    """It refuses 64-bit values, makes 8-bit RGBA of bits and of colours in planes, and joins a fourth axis to z."""
    planar = "S" in series.axes[:-1]
    return series.dtype.itemsize == 8 or series.dtype == bool or planar or len(series.axes.replace("S", "")) > 3


def _spacing_mm(file: tifffile.TiffFile) -> np.ndarray:
    """Along z, y and x."""
    page = file.pages.first
    steps = 1 / np.array(page.resolution[::-1])
    if about := file.imagej_metadata:
        return np.array([about.get("spacing", 1.0), *steps]) * _MM_PER_UNIT.get(about.get("unit", ""), 1.0)
    if file.ome_metadata:
        images = tifffile.xml2dict(file.ome_metadata, prefix=("", ""))["OME"]["Image"]
        pixels = (images[0] if isinstance(images, list) else images)["Pixels"]
        units = [_MM_PER_UNIT[pixels.get(f"PhysicalSize{axis}Unit", "µm")] for axis in "ZYX"]
        return np.array([pixels.get(f"PhysicalSize{axis}", 1000.0) for axis in "ZYX"]) * units
    unit = _MM_PER_RESOLUTION_UNIT.get(page.resolutionunit) if "XResolution" in page.tags else None
    meant = earlier.in_force() or has_pixel_size(Path(file.filehandle.path))
    return np.array([1.0, *steps * unit]) if unit and meant else np.ones(3)


def _is_truncated(file: tifffile.TiffFile) -> bool:
    """Whether the last page points to another one, or any page to pixels past the end."""
    ends = [sum(part) for page in file.pages for part in zip(page.dataoffsets, page.databytecounts, strict=True)]
    file.filehandle.seek(file.pages.next_page_offset or 0)
    (following,) = struct.unpack(file.tiff.offsetformat, file.filehandle.read(file.tiff.offsetsize))
    return following != 0 or max(ends) > file.filehandle.size
