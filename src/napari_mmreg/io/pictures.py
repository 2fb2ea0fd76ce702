"""What ITK misses in PNG, JPEG and TIFF files: truncation, some colour modes, and microscopes' metadata."""

import math
import struct
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image as Pillow
from PIL import JpegImagePlugin, PngImagePlugin

from napari_mmreg.errors import InputError
from napari_mmreg.geometry import Grid, Image
from napari_mmreg.io.source import Source, check_size, size_text, volume_sources

JPEG, TIFF = (".jpg", ".jpeg"), (".tif", ".tiff")

_PLAIN_MODE = {"LA": "L", "CMYK": "RGB"}
_MM_PER_UNIT = {"mm": 1.0, "cm": 10.0, "nm": 1e-6} | dict.fromkeys(("um", "µm", "micron", "\\u00B5m"), 1e-3)


def sources(path: Path) -> list[Source]:
    """The file's images if ITK would misread them; nothing if it can be left to ITK."""
    if path.suffix.lower() in TIFF:
        return _tiff_sources(path)
    jpeg = path.suffix.lower() in JPEG
    # Pillow's own `open` would apply a size limit that is lower than ours.
    kind = JpegImagePlugin.JpegImageFile if jpeg else PngImagePlugin.PngImageFile
    with kind(path) as picture:
        shape, mode = picture.size[::-1], picture.mode
        check_size(path, shape)
        if jpeg:  # ITK would paint the missing part of a truncated one grey
            picture.draft(mode, (1, 1))
            picture.load()

    def load(index: int) -> Image:
        with kind(path) as picture:
            return Image(np.array(picture.convert(_PLAIN_MODE[mode])), Grid.aligned(shape).affine, str(path))

    return volume_sources(path, shape, 1, load) if mode in _PLAIN_MODE else []


def palette_indices(path: Path) -> np.ndarray | None:
    """The indices of a PNG with a palette, which ITK replaces with their colours."""
    with PngImagePlugin.PngImageFile(path) as picture:
        return np.array(picture) if picture.mode == "P" else None


def _tiff_sources(path: Path) -> list[Source]:
    with tifffile.TiffFile(path) as file:
        if _is_truncated(file):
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
        axes = file.series[0].axes
        sizes = dict(zip(axes, file.series[0].shape, strict=True))
    kept = [axis for axis in "ZYXS" if axis in axes]
    shape = [sizes[axis] for axis in kept if axis != "S"]
    check_size(path, list(sizes.values()))

    def load(index: int) -> Image:
        array = np.moveaxis(tifffile.imread(path), [axes.index(axis) for axis in kept], range(-len(kept), 0))
        volume = array.reshape(-1, *array.shape[-len(kept) :])[index].copy()
        return Image(volume, Grid.aligned(shape, spacing[-len(shape) :]).affine, str(path))

    return volume_sources(path, shape, math.prod(size for axis, size in sizes.items() if axis not in kept), load)


def _is_truncated(file: tifffile.TiffFile) -> bool:
    """Whether the last page points to another one, or any page to pixels past the end."""
    ends = [sum(part) for page in file.pages for part in zip(page.dataoffsets, page.databytecounts, strict=True)]
    file.filehandle.seek(file.pages.next_page_offset or 0)
    (following,) = struct.unpack(file.tiff.offsetformat, file.filehandle.read(file.tiff.offsetsize))
    return following != 0 or max(ends) > file.filehandle.size


def storable_values(image: Image, path: Path) -> np.ndarray:
    """The values in a type that the format holds. Whatever it would lose, rounding aside, is refused."""
    suffix, array = path.suffix.lower(), image.array
    plain = Grid.aligned(image.grid.shape, image.grid.spacing_mm).affine
    if image.ndim == 3:
        plain[2, 0] = 1
    if (image.ndim == 3 and suffix not in TIFF) or not np.allclose(image.affine, plain, atol=1e-6):
        raise InputError(
            f"{path.name} cannot hold the position of {image.name} ({size_text(image.grid.shape)}); "
            "end its name with .nii.gz or .nrrd"
        )
    if suffix in TIFF and array.dtype in (np.uint8, np.int8, np.uint16, np.int16):
        return array
    if suffix in TIFF and not image.has_channels:
        return array.astype(np.float32)
    low, high = array.min(), array.max()
    dtype = np.uint16 if suffix not in JPEG and (high > 255.5 or array.dtype == np.uint16) else np.uint8
    black = array.dtype.kind == "f" and 0 < high <= 1  # once rounded
    if black or not -0.5 < low <= high < np.iinfo(dtype).max + 0.5:
        raise InputError(f"{path.name} cannot hold values from {low:g} to {high:g}; end its name with .nii.gz")
    return np.rint(array).astype(dtype)


def write_jpeg(image: Image, path: Path) -> None:
    """ITK's writer would drop the spacing. JPEG holds it as whole dots per inch."""
    colours = image.array[..., :3] if image.has_channels else image.array
    Pillow.fromarray(colours).save(path, quality=95, dpi=tuple(np.clip(25.4 / image.grid.spacing_mm[::-1], 1, 65535)))
