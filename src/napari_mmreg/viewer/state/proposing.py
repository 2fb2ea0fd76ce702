"""What Load proposes for newly opened scans: the reference, chains, and whose labels are whose."""

from collections.abc import Sequence

import numpy as np

from napari_mmreg.geometry import Image

FUNCTIONAL = ("PT", "NM", "RTDOSE")
_NO_REFERENCE = (*FUNCTIONAL, "US")
FEWEST_SLICES = 8  # a localiser has fewer
_AS_SHARP, _AS_LARGE = 1.15, 1.5  # ratios of voxel size, and of volume covered, that count as no difference


def _voxel_mm(image: Image) -> float:
    return float(np.prod(image.grid.spacing_mm) ** (1 / image.ndim))


def reference_among(images: Sequence[Image]) -> int:
    """The index of the anatomical scan with the smallest voxels. Of equals, the largest, and then the first."""

    def unfit(image: Image) -> tuple[bool, ...]:
        return image.modality in _NO_REFERENCE, image.ndim == 2, min(image.grid.shape) < FEWEST_SLICES

    least = min(map(unfit, images))
    kept = [image for image in images if unfit(image) == least]
    if all(image.calibrated for image in kept):
        finest = min(map(_voxel_mm, kept))
        kept = [image for image in kept if _voxel_mm(image) <= _AS_SHARP * finest]
        covered = [image.grid.size * _voxel_mm(image) ** image.ndim for image in kept]
        kept = [image for image, size in zip(kept, covered, strict=True) if size * _AS_LARGE >= max(covered)]
    return images.index(kept[0])


def link_among(image: Image, others: Sequence[Image]) -> int | None:
    """The index of the scan to align a PET, SPECT or dose through: an anatomical one of its frame, a CT if any."""
    if image.modality not in FUNCTIONAL or image.frame is None:
        return None
    same = [other for other in others if other.frame == image.frame and other.modality not in _NO_REFERENCE]
    same = [other for other in same if other.modality == "CT"] or same
    return others.index(same[reference_among(same)]) if same else None


def owner_among(labels: Image, images: Sequence[Image], *, anywhere: bool = False) -> int | None:
    """The index of the one scan that labels belong to, by their grid and, among several, by their file's name.

    `anywhere`, a scan of their size will do if they lie on none.
    """
    sized = [image for image in images if image.grid.shape == labels.grid.shape]
    found = [image for image in sized if np.allclose(image.affine, labels.affine, atol=1e-3)] or sized * anywhere
    if len(found) > 1:
        found = [image for image in found if labels.name.startswith(image.name.partition(".")[0])]
    return images.index(found[0]) if len(found) == 1 else None
