"""NIfTI and FreeSurfer's MGZ, through nibabel. These formats are RAS, and store x fastest."""

import math
import os
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from isal import igzip
from numpy.lib.recfunctions import structured_to_unstructured, unstructured_to_structured

from napari_mmreg.errors import InputError
from napari_mmreg.geometry import Image
from napari_mmreg.io.source import Source, check_length, check_size, cut_short, marks, volume_sources, with_marks

SUFFIXES = (".nii", ".nii.gz", ".mgz", ".mgh")

_FLIP = np.diag([-1.0, -1.0, 1.0, 1.0])  # between RAS and LPS
_MM_PER_UNIT = {1: 1000.0, 3: 0.001}  # NIFTI_UNITS_METER and NIFTI_UNITS_MICRON
_VECTOR, _RAS_DISPLACEMENT = 1007, 1006  # intent codes; ITK takes plain vectors to be LPS
_VALUES_PER_READ = 1 << 16


def sources(path: Path) -> list[Source]:
    file: Any = nibabel.load(path)
    shape = tuple(int(size) for size in (*file.shape, 1, 1)[:3])[::-1]
    count = math.prod(int(size) for size in file.shape[3:])

    def load(index: int) -> Image:
        image = Image(_voxels(path, file, shape, index), _affine(file), str(path), calibrated=_has_size(file.header))
        return with_marks(image, str(file.header["descrip"]) if "descrip" in file.header else "")

    return volume_sources(path, shape, count, load)


def read_vectors(path: Path) -> Image:
    """A displacement field as ITK and ANTs write it, with LPS vectors along the last axis."""
    file: Any = nibabel.load(path)
    if len(file.shape) != 5 or file.shape[3] != 1 or file.shape[4] != (3 if file.shape[2] > 1 else 2):
        raise InputError(
            f"{path} has shape {file.shape}, not the (x, y, z, 1, 3) of an ITK displacement field; "
            "convert fields of FSL or SPM to ITK's convention first"
        )
    check_size(path, file.shape[::-1])
    vectors = np.moveaxis(_voxels(path, file, file.shape[::-1])[:, 0], 0, -1).astype(np.float32, order="C")
    if file.header["intent_code"] == _RAS_DISPLACEMENT:
        vectors *= _FLIP.diagonal()[: file.shape[4]].astype(np.float32)
    return Image(vectors, _affine(file), str(path))


def comments(path: Path) -> list[bytes]:
    """The header's comment extensions."""
    file: Any = nibabel.load(path)
    return [part.content for part in getattr(file.header, "extensions", ()) if part.get_code() == 6]


def write(image: Image, path: Path, comment: bytes = b"") -> None:
    n, array = image.ndim, image.array
    affine = np.eye(4)
    affine[:n, :n], affine[:n, 3] = image.affine[:n, :n][:, ::-1], image.affine[:n, n]
    if image.has_channels and array.dtype == np.uint8 and array.shape[-1] in (3, 4):
        voxels = unstructured_to_structured(array, names=list("RGBA"[: array.shape[-1]])).T
    elif image.has_channels:
        voxels = np.moveaxis(array, -1, 0).T.reshape(*(*image.grid.shape[::-1], 1)[:3], 1, -1)
    else:
        voxels = array.T
    if path.name.lower().endswith((".mgz", ".mgh")):
        if image.has_channels:
            raise InputError(f"{path.name} cannot hold colours or vectors; end its name with .nii.gz")
        known = array.dtype in (np.uint8, np.int16, np.uint16)
        stored = voxels if known else voxels.astype(np.int32 if array.dtype.kind in "iu" else np.float32)
        file: Any = nibabel.MGHImage(stored, _FLIP @ affine)
    else:
        kind = nibabel.Nifti1Image if max(voxels.shape) < 2**15 else nibabel.Nifti2Image
        file = kind(voxels, _FLIP @ affine, dtype=voxels.dtype)
        file.set_sform(_FLIP @ affine, "scanner")
        if not is_sheared(image.affine):  # a qform cannot hold shear
            file.set_qform(_FLIP @ affine, "scanner")
        file.header.set_xyzt_units("mm" if image.calibrated else "unknown")
        file.header["descrip"] = marks(image)
        if voxels.ndim == 5:
            file.header.set_intent(_VECTOR)
        if comment:
            file.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", comment))
    with _open(path, "wb") as stream:
        file.to_stream(stream)


def is_sheared(affine: np.ndarray) -> bool:
    axes = affine[:-1, :-1] / np.linalg.norm(affine[:-1, :-1], axis=0)
    return not np.allclose(axes.T @ axes, np.eye(len(axes)), atol=1e-4)


def _is_packed(path: Path) -> bool:
    return path.suffix.lower() in (".gz", ".mgz")


def _open(path: Path, mode: str) -> Any:
    # ISA-L reads and writes ordinary gzip, several times faster than zlib.
    return igzip.IGzipFile(path, mode, compresslevel=1, mtime=0) if _is_packed(path) else path.open(mode)


def _voxels(path: Path, file: Any, shape: tuple[int, ...], index: int = 0) -> np.ndarray:
    """The scaled values of the file's `index`th block of `shape`. The whole file must be sound, whichever is read."""
    stored, count = file.dataobj, math.prod(shape)
    size, scaled = stored.dtype.itemsize, (stored.slope, stored.inter) != (1, 0) and not stored.dtype.names
    needed = stored.offset + math.prod(map(int, file.shape)) * size
    check_length(path, needed, packed=_is_packed(path))
    values = np.empty(count, np.result_type(stored.dtype, np.float32) if scaled else stored.dtype.newbyteorder("="))
    with _open(path, "rb") as stream:
        stream.seek(stored.offset + index * count * size)
        # In parts, as nibabel's own reading holds a second copy, and scales into float64.
        for part in np.split(values, range(_VALUES_PER_READ, count, _VALUES_PER_READ)):
            if len(content := stream.read(len(part) * size)) < len(part) * size:
                raise cut_short(path, needed)
            raw = np.frombuffer(content, stored.dtype)
            part[:] = raw * np.float64(stored.slope) + stored.inter if scaled else raw
        if stream.seek(0, os.SEEK_END) < needed:  # reaching the end also verifies gzip's checksum
            raise cut_short(path, needed)
    return structured_to_unstructured(values.reshape(shape)) if values.dtype.names else values.reshape(shape)


def _has_size(header: Any) -> bool:
    """Not if the header has neither a form nor a unit, and the spacing that writers fill in."""
    if "sform_code" not in header or header["sform_code"] or header["qform_code"] or int(header["xyzt_units"]) & 7:
        return True
    return any(step != 1 for step in header.get_zooms()[:3])


def _affine(file: Any) -> np.ndarray:
    unit = int(file.header["xyzt_units"]) & 7 if "xyzt_units" in file.header else 0
    affine = (_FLIP @ file.affine)[:, [2, 1, 0, 3]]
    affine[:3] *= _MM_PER_UNIT.get(unit, 1.0)
    return affine
