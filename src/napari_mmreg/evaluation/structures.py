"""What a transform does to each outlined structure."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from napari_mmreg.evaluation.figures import Figures
from napari_mmreg.evaluation.overlap import compare_labels, label_names, numbered_like
from napari_mmreg.geometry import Grid, Image, Transform, sample
from napari_mmreg.io.labels import Labels
from napari_mmreg.parallel import job

COLUMNS = {
    "volume_before": "Volume before",
    "volume_after": "Volume after",
    "volume_change": "Change (%)",
    "dice": "Dice",
    "mean_surface_mm": "Mean surface distance (mm)",
    "surface_mm": "95% surface distance (mm)",
    "jacobian": "Mean Jacobian",
    "bound_mm": "Error bound (mm)",
}
"""What to call each figure of a `Structure`."""

_POINTS = 2000  # for each structure


@dataclass(frozen=True)
class Structure:
    """A figure is None where the labels do not allow it: overlap needs both scans', and volumes the moving one's."""

    label: int
    """Its id in the fixed labels, if it is there."""
    name: str
    volume_before: float | None = None
    """In the moving labels: millilitres or, in 2D, square millimetres."""
    volume_after: float | None = None
    """Once they are warped. It is integrated from the transform, so the fixed scan's voxels and extent do not count."""
    dice: float | None = None
    mean_surface_mm: float | None = None
    surface_mm: float | None = None
    jacobian: float | None = None
    """The mean determinant within it: moving volume over fixed volume."""
    bound_mm: float | None = None
    """The mean of the error bound within it; None if that is unknown in most of it."""

    @property
    def volume_change(self) -> float | None:
        """In percent."""
        return 100 * (self.volume_after / self.volume_before - 1) if self.volume_before and self.volume_after else None


def volume_unit(ndim: int) -> str:
    return "ml" if ndim == 3 else "mm²"


def structures(
    transform: Transform,
    fixed_labels: Image | None,
    moving_labels: Image | None,
    bound: Image | None = None,
    *,
    known: Figures | None = None,
) -> list[Structure]:
    """The figures of every structure in either label map. `bound` is the map that `uncertainty` gives.

    Overlap and distances are taken from `known`, if `evaluate` has already given them for the same arguments.
    """
    with job():
        if fixed_labels is not None and moving_labels is not None:
            moving_labels = numbered_like(fixed_labels, moving_labels)
        found: dict[int, dict[str, Any]] = {}
        for label, (_, points) in _samples(fixed_labels).items():
            found[label] = {"jacobian": float(_determinants(transform, points).mean()), "at": points}
        in_moving, back = _samples(moving_labels), moving_labels and transform.inverse()
        shared = sorted(found.keys() & in_moving.keys())
        for label, (volume, points) in in_moving.items():
            landed = (back or transform).map_points(points)
            growth = float(np.mean(1 / np.maximum(np.abs(_determinants(transform, landed)), 1e-3)))
            measured = {"volume_before": volume, "volume_after": volume * growth, "jacobian": 1 / growth}
            found[label] = {"at": landed} | found.get(label, {}) | measured
        if fixed_labels is not None and moving_labels is not None and shared:
            if known and known.mean_surface_mm and sorted(known.dice) == shared:
                compared = {key: getattr(known, key) for key in ("dice", "mean_surface_mm", "surface_mm")}
            else:
                compared = compare_labels(transform, fixed_labels, moving_labels, shared)
            for key, values in compared.items():
                for label, value in values.items():
                    found[label][key] = value
        for figures in found.values():
            points = figures.pop("at")
            bounds = sample(bound, points, labels=True, fill=np.nan) if bound else np.array([np.nan])
            if np.isfinite(bounds).mean() >= 0.5:
                figures["bound_mm"] = float(np.mean(bounds[np.isfinite(bounds)]))
    names = label_names(sorted(found), fixed_labels, moving_labels)
    return [Structure(label, name, **found[label]) for label, name in names.items()]


def structure_text(value: float | None, key: str) -> str:
    """A figure of a `Structure` as people read it."""
    forms = {"volume_change": "+z.1f", "dice": ".3f", "jacobian": ".2f"}
    return "–" if value is None else format(value, forms.get(key, ".3g" if abs(value) < 1 else ",.1f"))


def column_title(key: str, ndim: int) -> str:
    return COLUMNS[key] + f" ({volume_unit(ndim)})" * (key in ("volume_before", "volume_after"))


def _determinants(transform: Transform, points: np.ndarray) -> np.ndarray:
    return np.linalg.det(transform.jacobians(points))


def _samples(labels: Image | None) -> dict[int, tuple[float, np.ndarray]]:
    """Each label's volume, and world points spread evenly through it."""
    if labels is None:
        return {}
    grid: Grid = labels.grid
    voxel = abs(float(np.linalg.det(grid.affine))) / (1000 if grid.ndim == 3 else 1)
    samples = {}
    for label, box, mask in Labels.of(labels).regions().pieces():
        inside = np.flatnonzero(mask)
        chosen = inside[np.linspace(0, len(inside) - 1, min(len(inside), _POINTS)).astype(int)]
        samples[label] = len(inside) * voxel, grid[box].to_world(np.transpose(np.unravel_index(chosen, mask.shape)))
    return samples
