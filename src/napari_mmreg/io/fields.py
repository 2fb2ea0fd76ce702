"""Deformations that are stored as images of vectors, in the conventions of the tools that write them."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from scipy import ndimage

from napari_mmreg.errors import InputError
from napari_mmreg.geometry import BSplineTransform, FieldTransform, Image, Transform
from napari_mmreg.io import nifti
from napari_mmreg.io.images import has_suffix
from napari_mmreg.io.source import drop_thin_axis
from napari_mmreg.io.text_headers import read_text_header

_RAS_DISPLACEMENT, _VECTOR = 1006, 1007  # NIfTI's intent codes; ITK takes plain vectors to be LPS
_NIFTYREG = ("positions", "vectors", "cubic", "velocities", "velocities", "velocities", "positions")  # by intent_p1
_RAS_TO_LPS = np.array([-1, -1, 1], np.float32)


def read_field(path: Path) -> Transform:
    return _from_nifti(path) if has_suffix(path, *nifti.SUFFIXES) else _from_text_header(path)


def finite(vectors: Image, path: Path) -> Image:
    if not np.isfinite(vectors.array).all():
        raise InputError(f"{path} holds displacements that are not finite; the run that made it failed")
    return vectors


def _checked(vectors: Image, path: Path) -> Image:
    vectors = drop_thin_axis(vectors)
    if vectors.array.shape[vectors.ndim :] != (vectors.ndim,) or vectors.array.dtype.kind != "f":
        raise InputError(f"{path} is an image, not a displacement field with one vector per voxel")
    return vectors


def _from_text_header(path: Path) -> Transform:
    from napari_mmreg.io import itk

    vectors, header = finite(_checked(itk.read(path, []), path), path), read_text_header(path)
    n = vectors.ndim
    to_mm = np.nan_to_num(header.mm_per_unit(n), nan=1.0)[:, None] * header.vectors_to_lps[:n, :n]
    field = FieldTransform(vectors if np.allclose(to_mm, np.eye(n)) else vectors.with_array(vectors.array @ to_mm.T))
    return field.inverse() if header.modeling else field


def _from_nifti(path: Path) -> Transform:
    file: Any = nibabel.load(path)
    vectors = _checked(nifti.read_vectors(path), path)
    kind = _kind(file.header, vectors)
    if kind == "velocities":
        raise InputError(
            f"{path} holds velocities, which only the tool that wrote them integrates rightly; convert them to a "
            "deformation, with NiftyReg's `reg_transform -def` or SPM's Deformations"
        )
    if kind != "lps":
        vectors.array[...] *= _RAS_TO_LPS[: vectors.ndim]
    if kind in ("positions", "cubic"):
        for index, plane in enumerate(vectors.array):  # one at a time, as the points are float64
            plane -= vectors.grid[index : index + 1].points()[0]
        vectors = _filled(vectors)
    finite(vectors, path)
    return BSplineTransform(_widened(vectors)) if kind == "cubic" else FieldTransform(vectors)


def _kind(header: Any, vectors: Image) -> str:
    """ITK's displacements are "lps". All else is RAS: "vectors", "positions", a "cubic" lattice, or "velocities"."""
    name, about = header["intent_name"].item(), header["descrip"].item().lower()
    if name == b"NREG_TRANS":
        return _NIFTYREG[int(header["intent_p1"])]
    if header["intent_code"] == _RAS_DISPLACEMENT:
        return "vectors"
    if name == b"Mapping":
        return "positions"
    if header["intent_code"] == _VECTOR:
        return "lps"
    if b"flow field" in about or b"velocity" in about:
        return "velocities"
    return "positions" if _are_positions(vectors, named=b"deformation" in about) else "lps"


def _are_positions(vectors: Image, *, named: bool) -> bool:
    """Whether the values keep volume better as RAS positions, as SPM writes them, than as displacements.

    Unless the header has `named` them a deformation, they must also flatten the image as displacements.
    """
    n, part = vectors.ndim, tuple(slice(None, None, max(size // 16, 1)) for size in vectors.grid.shape)
    points, values = vectors.grid[part].points().reshape(-1, n), vectors.array[part].reshape(-1, n)
    known = np.isfinite(values).all(1)
    slope = np.linalg.lstsq(np.insert(points[known], n, 1, axis=1), values[known])[0][:n]
    as_positions, as_displacements = np.linalg.det(slope * _RAS_TO_LPS[:n]), np.linalg.det(slope + np.eye(n))
    return as_positions > 0.05 and (named or as_displacements < 0.25 * min(as_positions, 1))


def _filled(vectors: Image) -> Image:
    """SPM leaves NaN where its deformation does not reach. Those voxels move as the nearest other one."""
    unknown = np.isnan(vectors.array).any(-1)
    if not unknown.any():
        return vectors
    nearest = ndimage.distance_transform_edt(unknown, return_distances=False, return_indices=True)
    return vectors.with_array(vectors.array[tuple(nearest)])


def _widened(lattice: Image) -> Image:
    """With one more ring of control points: NiftyReg's first voxel is on the very edge of where ITK would deform."""
    n, affine = lattice.ndim, lattice.affine.copy()
    affine[:n, n] = lattice.grid.to_world(-np.ones(n))
    return replace(lattice, array=np.pad(lattice.array, [(1, 1)] * n + [(0, 0)], "edge"), affine=affine)
