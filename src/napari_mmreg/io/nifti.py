"""NIfTI, Analyze and FreeSurfer's MGZ, through nibabel. These formats are RAS, and store x fastest."""

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from isal import igzip
from nibabel.spatialimages import HeaderDataError
from numpy.lib.recfunctions import structured_to_unstructured, unstructured_to_structured

from napari_mmreg.errors import InputError
from napari_mmreg.geometry import Grid, Image
from napari_mmreg.io import earlier
from napari_mmreg.io.source import Source, check_length, check_size, cut_short, marks, volume_sources, with_marks
from napari_mmreg.io.units import check_unit

SUFFIXES = (".nii", ".nii.gz", ".mgz", ".mgh")
PAIRS = (".hdr", ".img", ".hdr.gz", ".img.gz")
"""A header and its voxels in two files, which are read but not written."""

FLIP = np.diag([-1.0, -1.0, 1.0, 1.0])  # between RAS and LPS
_MM_PER_UNIT = {1: 1000.0, 3: 0.001}  # NIFTI_UNITS_METER and NIFTI_UNITS_MICRON
_VECTOR = 1007  # an intent code
_VALUES_PER_READ = 1 << 16


def sources(path: Path) -> list[Source]:
    file: Any = nibabel.load(path)
    if not hasattr(file, "affine"):
        raise InputError(f"{path} is CIFTI, which holds values on surfaces; choose a volume")
    shape = tuple(int(size) for size in (*file.shape, 1, 1)[:3])[::-1]
    count = math.prod(int(size) for size in file.shape[3:])

    def load(index: int, notes: list[str]) -> Image:
        affine = _affine(file)
        check_unit(path, Grid(shape, affine), _mm_per_unit(file.header))
        image = Image(_voxels(file, shape, index), affine, str(path), calibrated=_has_size(file.header))
        notes += [f"{path} {doubt}" for doubt in _doubts(file, image.grid)]
        return with_marks(image, str(file.header["descrip"]) if "descrip" in file.header else "")

    parts = {kind: Path(holder.filename) for kind, holder in file.file_map.items()}
    needed = tuple(part for kind, part in parts.items() if kind != "mat" or part.exists())  # SPM's .mat is optional
    return volume_sources(path, shape, count, load, needed)


def is_pair(path: Path) -> bool:
    """Some scanners call their DICOM files .img too, but those have no header beside them."""
    name = path.name.lower()
    header = path.with_name(re.sub(r"img(?=(\.gz)?$)", "hdr", re.sub(r"IMG(?=(\.GZ)?$)", "HDR", path.name)))
    return name.endswith(PAIRS) and header.name.lower().endswith(PAIRS[::2]) and header.is_file()


def read_vectors(path: Path) -> Image:
    """A field with its vectors, in millimetres but along the file's own axes, last."""
    file: Any = nibabel.load(path)
    if len(file.shape) != 5 or file.shape[3] != 1 or file.shape[4] != (3 if file.shape[2] > 1 else 2):
        raise InputError(
            f"{path} has shape {file.shape}, not the (x, y, z, 1, 3) of a field of ITK, NiftyReg or SPM; "
            "convert a field of FSL to ITK's convention first"
        )
    check_size(path, file.shape[::-1])
    vectors = np.moveaxis(_voxels(file, file.shape[::-1])[:, 0], 0, -1).astype(np.float32, order="C")
    vectors *= _mm_per_unit(file.header)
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
        file: Any = nibabel.MGHImage(stored, FLIP @ affine)
    else:
        kind = nibabel.Nifti1Image if max(voxels.shape) < 2**15 else nibabel.Nifti2Image
        file = kind(voxels, FLIP @ affine, dtype=voxels.dtype)
        file.set_sform(FLIP @ affine, "scanner")
        if not is_sheared(image.affine):  # a qform cannot hold shear
            file.set_qform(FLIP @ affine, "scanner")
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


def _voxels(file: Any, shape: tuple[int, ...], index: int = 0) -> np.ndarray:
    """The scaled values of the file's `index`th block of `shape`. The whole file must be sound, whichever is read."""
    stored, count, path = file.dataobj, math.prod(shape), Path(file.file_map["image"].filename)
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


def _lacks_forms(header: Any) -> bool:
    return "sform_code" in header and not (header["sform_code"] or header["qform_code"])


def _has_size(header: Any) -> bool:
    """Not if the header has neither a form nor a unit, and the spacing that writers fill in."""
    return bool(not _lacks_forms(header) or int(header["xyzt_units"]) & 7 or set(header.get_zooms()[:3]) != {1})


def _mm_per_unit(header: Any) -> float:
    return _MM_PER_UNIT.get(int(header["xyzt_units"]) & 7, 1.0) if "xyzt_units" in header else 1.0


def _affine(file: Any, in_ras: np.ndarray | None = None) -> np.ndarray:
    affine = FLIP @ (file.affine if in_ras is None else in_ras)
    if _lacks_forms(file.header) and not earlier.in_force():  # as ITK; nibabel would mirror it
        affine = np.diag([*np.where(np.arange(3) < len(file.shape), file.header["pixdim"][1:4], 1), 1.0])
    affine[:3] *= _mm_per_unit(file.header)
    return affine[:, [2, 1, 0, 3]]


def _doubts(file: Any, grid: Grid) -> Iterator[str]:
    """Where other tools may place the file otherwise."""
    header = file.header
    if "orient" in header:
        yield "is in the Analyze format, which does not record left and right. Its first voxel was taken as the right."
    if "sform_code" not in header or not (header["sform_code"] and header["qform_code"]):
        return
    if header["sform_code"] == 1 and not is_sheared(grid.affine):  # which ITK takes too
        return
    try:
        by_qform = Grid(grid.shape, _affine(file, header.get_qform()))
    except (ValueError, HeaderDataError):
        return
    apart_mm = np.linalg.norm(by_qform.corners() - grid.corners(), axis=1).max()
    if apart_mm > 0.1 * grid.spacing_mm.min():
        yield (
            f"gives two positions, up to {apart_mm:.3g} mm apart, and its sform was used. ITK, ANTs and 3D Slicer may "
            "use its qform, and would then apply the transform wrongly. For them, make the qform equal the sform."
        )
