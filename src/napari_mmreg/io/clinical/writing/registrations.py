"""A transform as a Spatial Registration object (PS3.3, A.39.1), or as a deformable one (A.39.2).

The fixed scan's frame of reference is the registered one. A matrix takes moving points into it, so it is the inverse
of our transform (C.20.2.1.1). A deformation leads from it to where the moving scan is sampled, as ours does
(C.20.3.1.1).
"""

from functools import reduce

import numpy as np
from pydicom import Dataset, uid

from napari_mmreg.geometry import FieldTransform, Grid, Image, LinearTransform, Transform
from napari_mmreg.io.clinical.writing.encoding import code, dataset, decimals
from napari_mmreg.io.clinical.writing.originals import (
    MAKER,
    RESEARCH,
    Original,
    new_uid,
    with_content,
    with_references,
)

_TOLERANCE_VOXELS = 0.1
_MOST_VECTORS = 16_000_000


def registration(transform: Transform, fixed: Original, moving: Original | None) -> Dataset:
    """A moving scan that is not DICOM is given a new frame of reference."""
    transform = reduce(Transform.then, transform.parts)
    linear = isinstance(transform, LinearTransform)
    sop_class = uid.SpatialRegistrationStorage if linear else uid.DeformableSpatialRegistrationStorage
    file = fixed.derive(sop_class, "REG", "Registration", 9004)
    file.Laterality = None
    with_content(file, "RESEARCH", f"Derived by {MAKER}, {RESEARCH}")
    with_references(file, [fixed, moving] if moving else [fixed])
    frames = file.FrameOfReferenceUID, (moving and moving.header.get("FrameOfReferenceUID")) or new_uid()
    # The images are listed, as only they tell the two scans apart when these share a frame of reference.
    still, moved = (dataset(ReferencedImageSequence=one.references()) if one else Dataset() for one in (fixed, moving))
    methods = (
        code("125021", "DCM", "Frame of Reference Identity"),
        code("125024", "DCM", "Image Content-based Alignment"),
    )
    if isinstance(transform, LinearTransform):
        matrices = np.eye(4), transform.inverse().matrix
        for item, frame, method, matrix in zip((still, moved), frames, methods, matrices, strict=True):
            item.FrameOfReferenceUID = frame
            item.MatrixRegistrationSequence = [
                dataset(MatrixSequence=[_matrix(matrix)], RegistrationTypeCodeSequence=method)
            ]
        file.RegistrationSequence = [still, moved]
    else:
        moved.SourceFrameOfReferenceUID, moved.RegistrationTypeCodeSequence = frames[1], methods[1]
        moved.DeformableRegistrationGridSequence = [_vector_grid(transform, fixed.grid)]
        file.DeformableRegistrationSequence = [moved]
    return file


def _matrix(matrix: np.ndarray) -> Dataset:
    turn = matrix[:3, :3]
    rigid = np.allclose(turn @ turn.T, np.eye(3), atol=1e-6) and np.linalg.det(turn) > 0
    return dataset(
        FrameOfReferenceTransformationMatrix=decimals([*matrix[:3].round(12), [0, 0, 0, 1]]),
        FrameOfReferenceTransformationMatrixType="RIGID" if rigid else "AFFINE",
    )


def _vector_grid(transform: Transform, fixed: Grid) -> Dataset:
    """The whole displacement, pose included, along the patient's axes: the form that asks least of a reader.

    The grid is refined until 99.9% of the fixed scan's points are within a tenth of its finest voxel.
    """
    finest_mm = fixed.spacing_mm.min()
    probes = fixed.to_world(np.random.default_rng(0).uniform(0, np.subtract(fixed.shape, 1), (20_000, 3)))
    exact, field = transform.map_points(probes), None
    for spacing_mm in finest_mm * 2 ** np.arange(4, -2.5, -0.5):
        grid = Grid.covering(fixed.corners(0.5), spacing_mm)
        grid = Grid.aligned(grid.shape, spacing_mm, grid.affine[:3, 3].round(4))
        if field and grid.size > _MOST_VECTORS:
            break
        field = FieldTransform(Image(transform.displacements(grid), grid.affine))
        if (
            np.percentile(np.linalg.norm(field.map_points(probes) - exact, axis=1), 99.9)
            < _TOLERANCE_VOXELS * finest_mm
        ):
            break
    assert field is not None
    vectors = field.vectors_mm
    return dataset(
        ImagePositionPatient=decimals(vectors.affine[:3, 3]),
        ImageOrientationPatient=[1, 0, 0, 0, 1, 0],
        GridDimensions=[*vectors.grid.shape[::-1]],
        GridResolution=vectors.grid.spacing_mm[::-1].tolist(),
        VectorGridData=vectors.array.astype("<f4", copy=False).tobytes(),
    )
