"""Arrays placed in world space."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from napari_mmreg.errors import InputError
from napari_mmreg.parallel import map_chunks

_LUMINANCE = np.array([0.2126, 0.7152, 0.0722], np.float32)
_VOXELS_PER_CHUNK = 1 << 17


def apply_affine(affine: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Map (..., n) points through an (n + 1, n + 1) matrix."""
    mapped = np.asarray(points, float) @ np.ascontiguousarray(affine[:-1, :-1].T)
    mapped += affine[:-1, -1]
    return mapped


@dataclass(frozen=True, eq=False)
class Plane:
    """Where a 2D image that was the single slice of a volume lies in three dimensions."""

    to_world: np.ndarray
    """The 4×4 matrix from the image's own (x, y) and a number of slices to LPS."""
    axis: int
    """The axis of length 1 in the volume's array."""


@dataclass(frozen=True, eq=False)
class Space:
    """What an image's world coordinates mean. The fields are those of `Image`."""

    calibrated: bool = True
    frame: str | None = field(default=None, repr=False)
    plane: Plane | None = None


@dataclass(frozen=True, eq=False)
class Grid:
    """A 2D or 3D lattice. `affine` maps an array index, in the array's own axis order, to world (x, y[, z])."""

    shape: tuple[int, ...]
    affine: np.ndarray
    space: Space | None = field(default=None, kw_only=True)
    """That of the image whose grid this is, which whatever is warped onto it takes on."""

    @classmethod
    def aligned(
        cls, shape: Sequence[int], spacing_mm: float | np.ndarray = 1.0, origin_mm: float | np.ndarray = 0.0
    ) -> "Grid":
        """A grid whose axes run along world ([z,] y, x). `spacing_mm` is in that order; `origin_mm` is a point."""
        n = len(shape)
        affine = np.eye(n + 1)
        affine[:n, :n] = np.eye(n)[::-1] * spacing_mm
        affine[:n, n] = origin_mm
        return cls(tuple(int(size) for size in shape), affine)

    @classmethod
    def covering(cls, points: np.ndarray, spacing_mm: float | np.ndarray) -> "Grid":
        """The smallest aligned grid that is centred on the (count, n) world points and reaches them all."""
        low, high = points.min(0), points.max(0)
        steps = np.ceil((high - low)[::-1] / spacing_mm - 1e-3)
        return cls.aligned(steps + 1, spacing_mm, (low + high - (steps * spacing_mm)[::-1]) / 2)

    @classmethod
    def from_sitk(cls, image: Any) -> "Grid":
        """The grid of `sitk.GetArrayFromImage(image)`."""
        n = image.GetDimension()
        affine = np.eye(n + 1)
        affine[:n, :n] = (np.reshape(image.GetDirection(), (n, n)) * image.GetSpacing())[:, ::-1]
        affine[:n, n] = image.GetOrigin()
        return cls(tuple(image.GetSize()[::-1]), affine)

    def to_sitk(self, array: np.ndarray) -> Any:
        """A SimpleITK image of `array` on this grid. A further, last axis becomes vector components."""
        import SimpleITK as sitk

        image = sitk.GetImageFromArray(array, isVector=array.ndim > self.ndim)
        image.SetOrigin(self.affine[:-1, -1].tolist())
        image.SetSpacing(self.spacing_mm[::-1].tolist())
        image.SetDirection((self.affine[:-1, :-1] / self.spacing_mm)[:, ::-1].ravel().tolist())
        return image

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))

    @property
    def spacing_mm(self) -> np.ndarray:
        """The step along each array axis."""
        return np.linalg.norm(self.affine[:-1, :-1], axis=0)

    @property
    def centre(self) -> np.ndarray:
        return self.to_world((np.array(self.shape) - 1) / 2)

    def corners(self, margin: float = 0.0) -> np.ndarray:
        """World positions of the corner voxels' centres, pushed outwards by `margin` voxels."""
        return self.to_world(np.array(list(itertools.product(*[(-margin, n - 1 + margin) for n in self.shape]))))

    def to_world(self, indices: np.ndarray) -> np.ndarray:
        return apply_affine(self.affine, indices)

    def to_index(self, points: np.ndarray) -> np.ndarray:
        return apply_affine(np.linalg.inv(self.affine), points)

    def points(self) -> np.ndarray:
        """World positions of all voxels, shaped (*shape, n)."""
        n, starts = self.ndim, self.affine[:-1, -1]
        for axis, size in enumerate(self.shape[:-1]):
            starts = starts[..., None, :] + np.arange(size)[:, None] * self.affine[:-1, axis]
        # Each row's start plus the steps along it, as a product: numpy is slow at sums over a short last axis.
        along = np.arange(self.shape[-1])[:, None] * self.affine[:-1, n - 1]
        spread = np.vstack([np.tile(np.eye(n), len(along)), along.ravel()])
        return (np.insert(starts.reshape(-1, n), n, 1, axis=1) @ spread).reshape(*self.shape, n)

    def __getitem__(self, key: slice | tuple[slice, ...]) -> "Grid":
        """The grid of `array[key]`."""
        parts = key if isinstance(key, tuple) else (key,)
        parts += (slice(None),) * (self.ndim - len(parts))
        kept = [range(size)[part] for size, part in zip(self.shape, parts, strict=True)]
        within = np.diag([float(axis.step) for axis in kept] + [1.0])
        within[:-1, -1] = [axis.start for axis in kept]
        return Grid(tuple(len(axis) for axis in kept), self.affine @ within, space=self.space)


@dataclass(frozen=True, eq=False)
class Image:
    """An array and the affine that places it in the world. An axis after the spatial ones holds colour or vectors."""

    array: np.ndarray
    affine: np.ndarray
    name: str = "image"
    """What messages call it: usually the file's or the layer's name."""
    modality: str | None = None
    """The DICOM code ("CT", "MR", "PT", ...), when the file gives one."""
    calibrated: bool = field(default=True, kw_only=True)
    """False where the file gave no pixel size, so that the affine counts pixels and not millimetres."""
    frame: str | None = field(default=None, kw_only=True, repr=False)
    """A digest of DICOM's frame of reference: scans that share it are aligned by their headers. It is never stored."""
    plane: Plane | None = field(default=None, kw_only=True, repr=False)
    """Of a single slice, so that it is written where it came from."""
    inverted: bool = field(default=False, kw_only=True)
    """Whether its lowest value is meant to be shown white, as in DICOM's MONOCHROME1."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "array", np.asarray(self.array))
        object.__setattr__(self, "affine", np.asarray(self.affine, float))
        if self.affine.shape not in ((3, 3), (4, 4)) or self.array.ndim - self.ndim not in (0, 1):
            raise InputError(
                f"{self.name} has shape {self.array.shape} and an affine of shape {self.affine.shape}; "
                "a 2D image needs a 3×3 affine, and a 3D image a 4×4 one"
            )
        if not np.isfinite(self.affine).all() or np.linalg.matrix_rank(self.affine[:-1, :-1]) < self.ndim:
            raise InputError(f"{self.name} has no usable position: its spacing or direction is zero or not finite")

    @property
    def ndim(self) -> int:
        """The number of spatial axes."""
        return len(self.affine) - 1

    @property
    def grid(self) -> Grid:
        return Grid(self.array.shape[: self.ndim], self.affine, space=self.space)

    @property
    def space(self) -> Space:
        return Space(self.calibrated, self.frame, self.plane)

    def in_space(self, space: Space) -> Self:
        """The same array and affine, with coordinates that mean what another image's do."""
        return replace(self, calibrated=space.calibrated, frame=space.frame, plane=space.plane)

    @property
    def has_channels(self) -> bool:
        return self.array.ndim > self.ndim

    def with_array(self, array: np.ndarray) -> "Image":
        """Other values in the same place."""
        return replace(self, array=array)

    @property
    def codes(self) -> np.ndarray:
        """What to move voxel by voxel so that nothing is lost: the array, but for labels that overlap."""
        return self.array

    def with_codes(self, codes: np.ndarray) -> "Image":
        return self.with_array(codes)

    def as_mask(self) -> "Image":
        """True where the image is neither 0 nor NaN."""
        return self.with_array(np.abs(self.grey().array) > 0)

    def grey(self) -> "Image":
        """The image itself, or the luminance (ITU-R BT.709) of a colour image."""
        if not self.has_channels:
            return self
        if self.array.shape[-1] not in (3, 4):
            raise InputError(f"{self.name} has {self.array.shape[-1]} values per voxel; choose one of them")
        grey = np.empty(self.array.shape[:-1], np.result_type(self.array, _LUMINANCE))

        def work(start: int, stop: int) -> None:  # in pieces, as the product converts all its channels at once
            np.matmul(self.array[start:stop, ..., :3], _LUMINANCE, out=grey[start:stop])

        map_chunks(work, len(grey), _VOXELS_PER_CHUNK * len(grey) // max(grey.size, 1))
        return self.with_array(grey)
