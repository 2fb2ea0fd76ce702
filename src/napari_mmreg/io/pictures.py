"""What ITK misses in pictures: truncation, some colour modes, and values that a format would lose."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image as Pillow
from PIL import ImageSequence, JpegImagePlugin, PngImagePlugin, TiffImagePlugin

from napari_mmreg.errors import InputError
from napari_mmreg.geometry import Grid, Image
from napari_mmreg.io import earlier, tiff
from napari_mmreg.io.source import Source, check_size, size_text, volume_sources

JPEG, TIFF = (".jpg", ".jpeg"), (".tif", ".tiff")

_PLAIN_MODE = {"LA": "L", "CMYK": "RGB"}


def sources(path: Path) -> list[Source]:
    """The file's images if ITK would misread them; nothing if it can be left to ITK."""
    if path.suffix.lower() in TIFF:
        return tiff.sources(path)
    jpeg = _is_jpeg(path)
    # Pillow's own `open` would apply a size limit that is lower than ours.
    kind = JpegImagePlugin.JpegImageFile if jpeg else PngImagePlugin.PngImageFile
    with kind(path) as picture:
        shape, mode = picture.size[::-1], picture.mode
        check_size(path, shape)
        if jpeg:  # ITK would paint the missing part of a truncated one grey
            picture.draft(mode, (1, 1))
            picture.load()

    def load(index: int, notes: list[str]) -> Image:
        with kind(path) as picture:
            array = np.array(picture.convert(_PLAIN_MODE.get(mode, mode)))
        return with_pixel_size(Image(array, Grid.aligned(shape).affine, str(path)), path, notes)

    misnamed = jpeg != (path.suffix.lower() in JPEG)
    return volume_sources(path, shape, 1, load) if mode in _PLAIN_MODE or (jpeg and misnamed) else []


def _is_jpeg(path: Path) -> bool:
    """By its content, as pictures from the web are often named for the other format."""
    with path.open("rb") as file:
        return file.read(2) == b"\xff\xd8"


def with_pixel_size(image: Image, path: Path, notes: list[str]) -> Image:
    """A picture as ITK placed it, less its print density, which says nothing of the size of what it shows."""
    if path.suffix.lower() in TIFF:
        placed = tiff.with_pixel_size(image, path, [] if earlier.in_force() else notes)
        return replace(placed, affine=image.affine) if earlier.in_force() else placed
    spacing_mm = image.grid.spacing_mm  # of a PNG, from its sCAL chunk, which is about the subject
    if _is_jpeg(path):
        with JpegImagePlugin.JpegImageFile(path) as picture:
            stated = re.fullmatch(rb"pixel size ([\d.e-]+) x ([\d.e-]+) mm", picture.info.get("comment", b""))
        spacing_mm = np.array([float(stated[2]), float(stated[1])] if stated else [1.0, 1.0])
    affine = image.affine if earlier.in_force() else Grid.aligned(image.grid.shape, spacing_mm).affine
    return replace(image, affine=affine, calibrated=not np.allclose(spacing_mm, 1))


def palette_indices(path: Path) -> np.ndarray | None:
    """The indices of a PNG or a TIFF with a palette, which ITK replaces with their colours."""
    if _is_jpeg(path):
        return None
    with (TiffImagePlugin.TiffImageFile if path.suffix.lower() in TIFF else PngImagePlugin.PngImageFile)(
        path
    ) as picture:
        pages = [np.array(page) for page in ImageSequence.Iterator(picture)] if picture.mode == "P" else []
    return (np.stack(pages) if pages[1:] else pages[0]) if pages else None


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
    """ITK's writer would drop the spacing. It goes into a comment and, for ITK's reader, into the print density."""
    colours = image.array[..., :3] if image.has_channels else image.array
    steps = image.grid.spacing_mm[::-1]
    size = {"dpi": tuple(np.clip(25.4 / steps, 1, 65535)), "comment": f"pixel size {steps[0]:g} x {steps[1]:g} mm"}
    Pillow.fromarray(colours).save(path, "JPEG", quality=95, **(size if image.calibrated else {}))
