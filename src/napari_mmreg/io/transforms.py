"""Reading any transform, and ITK's transform files as SimpleITK, ANTs and 3D Slicer read and write them."""

import codecs
import math
import mmap
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from napari_mmreg.errors import InputError
from napari_mmreg.files import ITK_TRANSFORMS, StrPath, named_for_itk
from napari_mmreg.geometry import (
    BSplineTransform,
    CompositeTransform,
    FieldTransform,
    Grid,
    Image,
    LinearTransform,
    Transform,
)
from napari_mmreg.geometry.field import InverseTransform
from napari_mmreg.io import matrices, nifti
from napari_mmreg.io.fields import finite, read_field
from napari_mmreg.io.images import has_suffix, write_image
from napari_mmreg.io.source import reading

FIELD_SUFFIXES = (".nii", ".nii.gz", ".nrrd", ".nhdr", ".mha", ".mhd")
TRANSFORM_SUFFIXES = (".h5", ".hdf5", ".tfm", ".txt", ".mat", *matrices.SUFFIXES, *FIELD_SUFFIXES)

RUN_TRANSFORM = "transform.h5"
"""The name of the transform in a run's folder."""

_EXACT_VOXELS, _TOLERANCE_VOXELS = 8_000_000, 0.1


def read_transform(path: StrPath, between: tuple[Image, Image] | None = None) -> Transform:
    """Read a transform file, a displacement field, a DICOM registration, or the transform in a run's folder.

    `between` is the fixed and the moving image. A matrix of FSL needs them, and a DICOM registration is checked against
    them and turned to suit.
    """
    path = Path(path, RUN_TRANSFORM) if Path(path).is_dir() else Path(path)
    with reading(path):
        if not has_suffix(path, *TRANSFORM_SUFFIXES):
            from napari_mmreg.io.clinical.registrations import is_registration, read_registration

            if is_registration(path):
                return read_registration(path, between)
        if has_suffix(path, *FIELD_SUFFIXES):
            return read_field(path)
        if matrices.is_matrix(path):
            return matrices.read_matrix(path, between)
        if not has_suffix(path, *TRANSFORM_SUFFIXES):
            raise InputError(f"{path} is no transform of a known kind; use {', '.join(TRANSFORM_SUFFIXES)}")
        return _read_itk(path)


def _read_itk(path: Path) -> Transform:
    """3D Slicer stores the inverse of a deformation as that deformation, with "Inverse" before its kind."""
    import SimpleITK as sitk

    if has_suffix(path, ".mat") and b"\0" not in path.read_bytes():  # ITK's own is binary
        raise _foreign(path)
    with tempfile.TemporaryDirectory() as scratch, named_for_itk(path) as name:
        kinds = []
        if has_suffix(path, ".tfm", ".txt"):
            kinds = re.findall(rb"Transform:\s*(\w+)", text := _checked_text(path))
            (name := Path(scratch, "transform.tfm")).write_bytes(re.sub(rb"(Transform:\s*)Inverse", rb"\1", text))
        elif has_suffix(path, ".h5", ".hdf5") and _mentions_inverse(path):
            kinds = _rename_inverses(name := shutil.copyfile(path, Path(scratch, "transform.h5")))
        inverses = (kind.startswith(b"Inverse") for kind in kinds if not kind.startswith(b"Composite"))
        with ITK_TRANSFORMS:
            stored = sitk.ReadTransform(str(name))
        return _from_sitk(stored, path, inverses)


def _mentions_inverse(path: Path) -> bool:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(b"Inverse") >= 0


def _rename_inverses(path: Path) -> list[bytes]:
    """Give each transform in an HDF5 file a kind that ITK knows, and return the kinds that they had."""
    import h5py

    with h5py.File(path, "r+") as file:
        stored = [file[f"TransformGroup/{number}/TransformType"] for number in range(len(file["TransformGroup"]))]
        kinds = [kind[0] for kind in stored]
        for kind in stored:
            kind[0] = kind[0].removeprefix(b"Inverse")
    return kinds


def write_transform(transform: Transform, path: StrPath, grid: Grid | None = None) -> None:
    """Write an ITK transform file or, for an image's suffix, a displacement field on `grid`.

    The grid is where the transform's points start: the fixed image's, or the moving image's for an inverse. ITK gets
    the inverse of a deformation as a field too, on the grid if there is one.
    """
    if grid is not None and grid.ndim != transform.ndim:
        raise InputError(f"the transform is {transform.ndim}D and the grid for {path} {grid.ndim}D; they must agree")
    if grid is not None and nifti.is_sheared(grid.affine):  # which ITK would refuse
        grid = Grid.covering(grid.corners(0.5), grid.spacing_mm.min())
    if has_suffix(path, *FIELD_SUFFIXES):
        if grid is None:
            raise InputError(f"{path} would be a displacement field, which needs a grid; give one, or name it .h5")
        write_image(Image(transform.displacements(grid), grid.affine), path)
    elif grid is not None and any(isinstance(part, InverseTransform) for part in transform.parts):
        # The linear parts stay apart, so that they still act beyond the grid.
        linear: Transform = LinearTransform.identity(grid.ndim)
        for part in transform.parts:
            linear = linear.then(part) if isinstance(part, LinearTransform) else linear
        _as_field(transform.then(linear.inverse()), grid).then(linear).save(path)
    else:
        transform.save(path)


def _as_field(transform: Transform, grid: Grid) -> FieldTransform:
    """Sampled on the grid or, if that is large and it makes no difference, on every other of its finest voxels."""
    if grid.size > _EXACT_VOXELS:
        steps = np.where(grid.spacing_mm < 2 * grid.spacing_mm.min(), 2, 1)
        coarse = Grid(tuple((np.array(grid.shape) // steps + steps - 1).tolist()), grid.affine * [*steps, 1])
        field = FieldTransform(Image(transform.displacements(coarse), coarse.affine))
        probes = grid.to_world(np.random.default_rng(0).integers(grid.shape, size=(50_000, grid.ndim)))
        errors = grid.to_index(field.map_points(probes)) - grid.to_index(transform.map_points(probes))
        if np.percentile(np.linalg.norm(errors, axis=1), 99.9) < _TOLERANCE_VOXELS:
            return field
    return FieldTransform(Image(transform.displacements(grid), grid.affine))


def _checked_text(path: Path) -> bytes:
    """A text transform as ITK needs it. ITK takes one without parameters for the identity, and ignores a second."""
    text = b"\n".join(path.read_bytes().removeprefix(codecs.BOM_UTF8).splitlines()) + b"\n"
    entries = [entry.lstrip() for entry in text.split(b"Transform:")[1:]]
    simple = [entry for entry in entries if not entry.startswith(b"Composite")]
    if not simple:
        raise _foreign(path)
    if len(entries) == len(simple) > 1:
        raise InputError(f"{path} holds {len(simple)} transforms, but not as a composite; save each one alone")
    if not all(map(_is_whole, simple)):
        raise InputError(f"{path} is truncated or edited: a transform in it lacks some numbers; export it again")
    return text


def _is_whole(entry: bytes) -> bool:
    """ITK counts a linear transform's numbers, but crashes on a lattice that has too few."""
    values, fixed = (
        re.search(rb"\n\s*%s *:([-+.\deE \t]*)\n" % key, entry) for key in (b"Parameters", b"FixedParameters")
    )
    if not (values and fixed):
        return False
    if lattice := re.match(rb"(?:\w*BSpline|\w*DisplacementField)\w*?_(\d)", entry):
        n = int(lattice[1])
        return len(values[1].split()) == n * math.prod(map(float, fixed[1].split()[:n]))
    return True


def _foreign(path: Path) -> InputError:
    return InputError(
        f"{path} is neither an ITK transform nor a 4×4 matrix; export elastix's parameters as a displacement field"
    )


def _from_sitk(transform: Any, path: Path, inverses: Iterator[bool]) -> Transform:
    """`inverses` says of each part, in the file's order, whether its inverse is meant."""
    import SimpleITK as sitk

    transform = transform.Downcast()
    # A linear kind that SimpleITK has no class for, such as MatrixOffsetTransformBase, is a composite of itself.
    if isinstance(transform, sitk.CompositeTransform) and not transform.IsLinear():
        stored = map(transform.GetNthTransform, range(transform.GetNumberOfTransforms()))
        parts = [_from_sitk(part, path, inverses) for part in stored]
        return parts[0] if len(parts) == 1 else CompositeTransform(parts[::-1])
    part = _single(transform, path)
    return part.inverse() if next(inverses, False) else part


def _single(transform: Any, path: Path) -> Transform:
    import SimpleITK as sitk

    n = transform.GetDimension()
    if isinstance(transform, sitk.DisplacementFieldTransform):
        field = transform.GetDisplacementField()
        return FieldTransform(
            finite(Image(sitk.GetArrayViewFromImage(field).astype(np.float32), Grid.from_sitk(field).affine), path)
        )
    if isinstance(transform, sitk.BSplineTransform) and transform.GetOrder() == 3:
        images = transform.GetCoefficientImages()
        coefficients = np.stack([sitk.GetArrayFromImage(image) for image in images], axis=-1)
        return BSplineTransform(finite(Image(coefficients, Grid.from_sitk(images[0]).affine), path))
    if not transform.IsLinear():
        raise InputError(
            f"{path} holds a {transform.GetName()} of a kind not read here; save it as a displacement field"
        )
    origin, *ends = (np.array(transform.TransformPoint(point)) for point in np.eye(n + 1, n, -1).tolist())
    return LinearTransform.affine((np.array(ends) - origin).T, origin)
