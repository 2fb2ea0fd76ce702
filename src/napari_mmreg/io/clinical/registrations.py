"""Reading Spatial Registration objects as transforms from the registered frame of reference to the source's.

The two kinds run opposite ways. A matrix takes source points into the registered frame (PS3.3, C.20.2.1.1), while a
deformation takes registered points to where the source is sampled (C.20.3.1.1).
"""

from functools import reduce
from pathlib import Path

import numpy as np
import pydicom

from napari_mmreg.errors import InputError
from napari_mmreg.geometry import FieldTransform, Grid, Image, LinearTransform, Transform
from napari_mmreg.io.clinical.objects import REGISTRATION, items, kind_of, numbers, opened, sop_class
from napari_mmreg.io.dicom_frames import frame_digest
from napari_mmreg.io.source import check_size, cut_short

_FITTED_VECTORS = 20_000


def is_registration(path: Path) -> bool:
    if (stated := sop_class(path)) is not None and kind_of(path) != REGISTRATION:
        raise InputError(f"{path} is DICOM, but no registration object ({stated.name}); choose a transform")
    return stated is not None


def read_registration(path: Path, between: tuple[Image, Image] | None = None) -> Transform:
    """With the fixed and the moving image, their frames of reference choose the item and its direction."""
    with opened(path, "FrameOfReferenceUID") as file:
        entries = [
            *((item.get("FrameOfReferenceUID"), _rigid(path, item)) for item in items(file, "RegistrationSequence")),
            *(
                (item.get("SourceFrameOfReferenceUID"), _deformable(path, item))
                for item in items(file, "DeformableRegistrationSequence")
            ),
        ]
        registered = frame_digest(file.FrameOfReferenceUID)
    if not entries:
        raise InputError(f"{path} is truncated or empty: it holds no registration; copy or export it again")
    sources = [(frame_digest(frame), transform) for frame, transform in entries]
    sources = [entry for entry in sources if entry[0] != registered or not _is_identity(entry[1])] or sources[:1]
    fixed, moving = (image.frame for image in between) if between else (None, None)
    known = {registered, *(frame for frame, _ in sources)}
    for image in between or ():
        if image.frame and image.frame not in known and None not in known:
            raise InputError(f"{path} registers other scans than {image.name}; choose the registration of this pair")

    def onto(frame: str | None) -> Transform:
        found = [transform for source, transform in sources if frame in (source, None) or source is None]
        if len(found) != 1:
            raise InputError(f"{path} registers {len(sources)} scans, and it is not clear which is meant; export one")
        return found[0]

    if fixed in (None, registered) and (moving != registered or any(frame == moving for frame, _ in sources)):
        return onto(moving)
    if fixed == moving:
        raise InputError(f"{path} links two frames of reference, but these scans share one; choose their registration")
    back = onto(None if fixed == registered else fixed).inverse()
    return back if moving in (None, registered) else back.then(onto(moving))


def _is_identity(transform: Transform) -> bool:
    return isinstance(transform, LinearTransform) and np.allclose(transform.matrix, np.eye(4), atol=1e-6)


def _matrix(path: Path, matrices: list[pydicom.Dataset]) -> LinearTransform:
    """The first of the matrices acts first."""
    stored = [numbers(item, "FrameOfReferenceTransformationMatrix").reshape(4, 4) for item in matrices]
    if not all(np.isfinite(matrix).all() and np.allclose(matrix[3], [0, 0, 0, 1]) for matrix in stored):
        raise InputError(f"{path} has a matrix whose last row is not 0, 0, 0, 1; export it again")
    return reduce(LinearTransform.then, map(LinearTransform, stored), LinearTransform.identity(3))  # type: ignore[arg-type]


def _rigid(path: Path, item: pydicom.Dataset) -> Transform:
    if not (matrices := items(item, "MatrixRegistrationSequence", "MatrixSequence")):
        raise InputError(f"{path} is truncated or incomplete: a registration in it has no matrix; export it again")
    return _matrix(path, matrices).inverse()


def _deformable(path: Path, item: pydicom.Dataset) -> Transform:
    """x ↦ post(pre(x) + Δ(x)), with Δ on a grid in the registered frame."""
    pre, post = (_matrix(path, items(item, f"{when}DeformationMatrixRegistrationSequence")) for when in ("Pre", "Post"))
    if not (grids := items(item, "DeformableRegistrationGridSequence")):
        return pre.then(post)
    shape = tuple(int(size) for size in grids[0].GridDimensions)[::-1]
    check_size(path, (*shape, 3))
    if len(grids[0].VectorGridData) < (promised := 12 * int(np.prod(shape))):
        raise cut_short(path, promised)
    row, column = numbers(grids[0], "ImageOrientationPatient").reshape(2, 3)
    affine = np.eye(4)
    affine[:3, :3] = np.column_stack([np.cross(row, column), column, row]) * list(grids[0].GridResolution)[::-1]
    affine[:3, 3] = numbers(grids[0], "ImagePositionPatient")
    order = ">" if item.original_encoding[1] is False else "<"
    vectors = np.frombuffer(grids[0].VectorGridData, f"{order}f4", promised // 4).reshape(*shape, 3)
    return _split(vectors, Grid(shape, affine), pre).then(post)


def _split(vectors: np.ndarray, grid: Grid, pre: LinearTransform) -> Transform:
    """x ↦ pre(x) + Δ(x), as a small field followed by the linear map that fits best.

    That map goes on where the vectors are undefined or the grid ends. Frames of reference can lie half a metre apart,
    and a field that fell from there to 0 could not be inverted.
    """
    thin = (slice(None, None, int((grid.size / _FITTED_VECTORS) ** (1 / 3)) + 1),) * 3
    offsets, some = (grid[thin].points() - grid.centre).reshape(-1, 3), vectors[thin].reshape(-1, 3)
    known = np.isfinite(some).all(1)
    mean = some[known].mean(0, dtype=float) if known.any() else np.zeros(3)
    fit = np.linalg.lstsq(np.insert(offsets[known], 3, 1, axis=1), some[known] - mean, rcond=1e-6)[0]
    added = np.zeros((4, 4))
    added[:3, :3], added[:3, 3] = fit[:3].T, mean + fit[3] - grid.centre @ fit[:3]
    linear = LinearTransform(pre.matrix + added)
    back, rest = linear.inverse().matrix[:3, :3].T, np.empty(vectors.shape, np.float32)
    for index, plane in enumerate(vectors):
        rest[index] = (plane - grid[index : index + 1].points()[0] @ added[:3, :3].T - added[:3, 3]) @ back
    return FieldTransform(Image(np.nan_to_num(rest, copy=False, posinf=0, neginf=0), grid.affine)).then(linear)
