"""What every transform can do, and the transforms that need no grid."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, overload

import numpy as np
from scipy.spatial.transform import Rotation

from napari_mmreg.errors import InputError
from napari_mmreg.files import ITK_TRANSFORMS, StrPath, atomic_for_itk
from napari_mmreg.geometry.grid import Grid, apply_affine
from napari_mmreg.parallel import map_chunks

POINTS_PER_CHUNK = 32768


class Transform(ABC):
    """A map from fixed points to moving points, in LPS millimetres, as in ITK."""

    ndim: int

    @abstractmethod
    def map_chunk(self, points: np.ndarray) -> np.ndarray:
        """Map a (count, n) float64 array on the calling thread."""

    @abstractmethod
    def inverse(self) -> "Transform":
        """The map from moving points to fixed points."""

    @abstractmethod
    def to_sitk(self) -> Any:
        """The same map as a SimpleITK transform; a composite holds no further composite."""

    @property
    def parts(self) -> tuple["Transform", ...]:
        """The simple transforms that a point goes through, in order."""
        return (self,)

    def map_points(self, points: np.ndarray) -> np.ndarray:
        """Map (..., n) fixed points to moving points. For the other direction use `inverse().map_points`."""
        points = np.asarray(points, float)
        if points.shape[-1:] != (self.ndim,):
            raise InputError(f"a {self.ndim}D transform needs points of shape (..., {self.ndim}), not {points.shape}")
        flat = np.ascontiguousarray(points.reshape(-1, self.ndim))
        mapped = np.empty_like(flat)

        def work(start: int, stop: int) -> None:
            mapped[start:stop] = self.map_chunk(flat[start:stop])

        map_chunks(work, len(flat), POINTS_PER_CHUNK)
        return mapped.reshape(points.shape)

    def displacements(self, grid: Grid) -> np.ndarray:
        """Moving point minus fixed point at each voxel, as float32 of shape (*grid.shape, n)."""
        vectors = np.empty((*grid.shape, self.ndim), np.float32)

        def work(start: int, stop: int) -> None:
            points = grid[start:stop].points()
            vectors[start:stop] = self.map_points(points) - points

        map_chunks(work, grid.shape[0], POINTS_PER_CHUNK * grid.shape[0] // grid.size)
        return vectors

    def jacobians(self, points: np.ndarray, step_mm: float = 1e-2) -> np.ndarray:
        """The (..., n, n) derivative at each point, by central differences: rows are outputs, columns inputs."""
        steps = np.eye(self.ndim) * step_mm
        around = np.asarray(points, float)[..., None, :]
        return np.swapaxes(self.map_points(around + steps) - self.map_points(around - steps), -1, -2) / (2 * step_mm)

    @overload
    def then(self: "LinearTransform", other: "LinearTransform") -> "LinearTransform": ...  # type: ignore[misc]
    @overload
    def then(self, other: "Transform") -> "Transform": ...
    def then(self, other: "Transform") -> "Transform":
        """The transform that sends a point through this one and then through `other`."""
        if other.ndim != self.ndim:
            raise InputError(f"a {self.ndim}D transform cannot be composed with a {other.ndim}D one")
        parts: list[Transform] = []
        for part in self.parts + other.parts:
            if parts and isinstance(parts[-1], LinearTransform) and isinstance(part, LinearTransform):
                parts[-1] = LinearTransform(part.matrix @ parts[-1].matrix)
            else:
                parts.append(part)
        return parts[0] if len(parts) == 1 else CompositeTransform(parts)

    def save(self, path: StrPath) -> None:
        """Write an ITK transform file: .h5, .tfm or .txt, or .mat for a linear transform."""
        import SimpleITK as sitk

        suffixes = (".h5", ".tfm", ".txt") + (".mat",) * isinstance(self, LinearTransform)
        if Path(path).suffix not in suffixes:
            raise InputError(f"{path} cannot hold this transform; end its name with {', '.join(suffixes)}")
        converted = self.to_sitk()
        parts = [converted.GetNthTransform(n) for n in range(len(self.parts))] if len(self.parts) > 1 else [converted]
        numbers = sum(part.GetNumberOfParameters() for part in parts)
        with atomic_for_itk(path, 8 * numbers + (1 << 16)) as scratch, ITK_TRANSFORMS:
            sitk.WriteTransform(converted, str(scratch))


class LinearTransform(Transform):
    """A rigid or affine transform, held as an (n + 1, n + 1) matrix."""

    def __init__(self, matrix: np.ndarray) -> None:
        self.matrix = np.array(matrix, float)
        if self.matrix.shape not in ((3, 3), (4, 4)) or not np.isfinite(self.matrix).all():
            raise InputError("a linear transform needs a finite 3×3 (2D) or 4×4 (3D) matrix")
        self.ndim = len(self.matrix) - 1

    @classmethod
    def identity(cls, ndim: int) -> "LinearTransform":
        return cls(np.eye(ndim + 1))

    @classmethod
    def affine(
        cls, linear: np.ndarray, shift_mm: np.ndarray | float = 0.0, centre_mm: np.ndarray | float = 0.0
    ) -> "LinearTransform":
        """x ↦ linear (x − centre) + centre + shift."""
        matrix = np.eye(len(linear) + 1)
        matrix[:-1, :-1] = linear
        matrix[:-1, -1] = shift_mm + (np.eye(len(linear)) - linear) @ np.broadcast_to(centre_mm, len(linear))
        return cls(matrix)

    @classmethod
    def rigid(
        cls, radians: np.ndarray | float, shift_mm: np.ndarray | float = 0.0, centre_mm: np.ndarray | float = 0.0
    ) -> "LinearTransform":
        """A turn about `centre_mm`, then a shift. `radians` is an angle in 2D and a rotation vector in 3D."""
        if np.size(radians) == 1:
            return cls.affine(Rotation.from_rotvec(np.append([0, 0], radians)).as_matrix()[:2, :2], shift_mm, centre_mm)
        return cls.affine(Rotation.from_rotvec(radians).as_matrix(), shift_mm, centre_mm)

    def map_chunk(self, points: np.ndarray) -> np.ndarray:
        return apply_affine(self.matrix, points)

    def inverse(self) -> "LinearTransform":
        if np.linalg.matrix_rank(self.matrix[:-1, :-1]) < self.ndim:
            raise InputError("the transform flattens space, so it has no inverse")
        return LinearTransform(np.linalg.inv(self.matrix))

    def to_sitk(self) -> Any:
        import SimpleITK as sitk

        return sitk.AffineTransform(self.matrix[:-1, :-1].ravel().tolist(), self.matrix[:-1, -1].tolist())


class CompositeTransform(Transform):
    """Transforms that a point goes through one after another, first to last."""

    def __init__(self, parts: Sequence[Transform]) -> None:
        self._parts = tuple(simple for part in parts for simple in part.parts)
        self.ndim = self._parts[0].ndim

    @property
    def parts(self) -> tuple[Transform, ...]:
        return self._parts

    def map_chunk(self, points: np.ndarray) -> np.ndarray:
        for part in self._parts:
            points = part.map_chunk(points)
        return points

    def inverse(self) -> "CompositeTransform":
        return CompositeTransform([part.inverse() for part in reversed(self._parts)])

    def to_sitk(self) -> Any:
        import SimpleITK as sitk

        # ITK applies the last transform of its list first.
        return sitk.CompositeTransform([part.to_sitk() for part in reversed(self._parts)])
