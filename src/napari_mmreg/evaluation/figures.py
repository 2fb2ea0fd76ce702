"""All the figures of one transform."""

from dataclasses import asdict, dataclass, field

import numpy as np

from napari_mmreg.errors import InputError
from napari_mmreg.evaluation.deformation import Deformation, measure_deformation
from napari_mmreg.evaluation.landmarks import landmark_errors
from napari_mmreg.evaluation.overlap import compare_labels, label_names, numbered_like
from napari_mmreg.geometry import Grid, Image, Transform, resample, sample
from napari_mmreg.io.labels import Labels
from napari_mmreg.parallel import job

TITLES = {
    "dice": "Mean Dice",
    "surface_mm": "Mean 95% surface distance (mm)",
    "landmark_mm": "Mean landmark error (mm)",
    "landmark_max_mm": "Largest landmark error (mm)",
    "nmi": "Normalised mutual information",
    "overlap": "Share of the fixed image covered",
    "jacobian_min": "Least Jacobian determinant",
    "jacobian_max": "Greatest Jacobian determinant",
    "folded_voxels": "Folded voxels",
    "harmonic_energy": "Harmonic energy",
    "nonrigid_energy": "Harmonic energy without the rotation",
}
"""What to call each key of `Figures.summary`."""

_MEASURED_BY = {
    **dict.fromkeys(("dice", "surface_mm", "mean_surface_mm"), "labels"),
    **dict.fromkeys(("landmark_mm", "landmark_max_mm"), "points"),
}
_AGREEMENT_VOXELS = 100_000
_BINS = 32


@dataclass(frozen=True)
class Figures:
    deformation: Deformation
    dice: dict[int, float] = field(default_factory=dict)
    """For each label that both segmentations have."""
    surface_mm: dict[int, float] = field(default_factory=dict)
    """The 95% surface distance of each such label, unless it was warped out of view."""
    names: dict[int, str] = field(default_factory=dict)
    landmark_mm: tuple[float, ...] = ()
    """For each pair of points, from the mapped fixed point to the moving one."""
    nmi: float | None = None
    """Of the images where they overlap, from 1 (unrelated) to 2."""
    overlap: float | None = None
    mean_surface_mm: dict[int, float] = field(default_factory=dict)
    guided: dict[str, str] = field(default_factory=dict)
    """Why the "labels" or the "points" are no independent check, where they are none."""

    def mark(self, key: str) -> str:
        """An asterisk for a figure that is no independent check; `caveats` explains it."""
        return "*" * (_MEASURED_BY.get(key) in self.guided)

    def caveat(self, kind: str) -> str:
        return f"* The {kind} are no independent check: {self.guided[kind]}."

    def caveats(self) -> list[str]:
        return [self.caveat(kind) for kind in self.guided]

    def summary(self) -> dict[str, float]:
        """One number for each figure that was measured, in the order of `TITLES`."""
        lists = {
            "dice": [*self.dice.values()],
            "surface_mm": [*self.surface_mm.values()],
            "landmark_mm": self.landmark_mm,
        }
        values = {key: float(np.mean(values)) for key, values in lists.items() if values}
        others = {"landmark_max_mm": max(self.landmark_mm, default=None), "nmi": self.nmi, "overlap": self.overlap}
        return values | {key: value for key, value in others.items() if value is not None} | asdict(self.deformation)


def evaluate(
    transform: Transform,
    grid: Grid,
    *,
    fixed_labels: Image | None = None,
    moving_labels: Image | None = None,
    fixed_points: np.ndarray | None = None,
    moving_points: np.ndarray | None = None,
    images: tuple[Image, Image] | None = None,
    mask: Image | None = None,
) -> Figures:
    """Score a fixed-to-moving transform; for the figures before registration, score the identity.

    The deformation is measured on `grid`, which is usually the fixed image's, within `mask` if there is one. Labels
    are compared on the fixed labels' own grid. `images` is (fixed, moving).
    """
    if transform.ndim != grid.ndim:
        raise InputError(f"the transform is {transform.ndim}D and the fixed image {grid.ndim}D; they must agree")
    for kind, pair in (("labels", (fixed_labels, moving_labels)), ("points", (fixed_points, moving_points))):
        if (pair[0] is None) != (pair[1] is None):
            raise InputError(f"there are {kind} for only one of the images; give both the fixed and the moving {kind}")
    with job():
        measured: dict = {}
        if fixed_points is not None and moving_points is not None:
            measured["landmark_mm"] = tuple(landmark_errors(transform, fixed_points, moving_points).tolist())
        if fixed_labels is not None and moving_labels is not None:
            measured |= _label_figures(transform, fixed_labels, moving_labels)
        if images is not None:
            measured |= _agreement(transform, *images)
        inside = None if mask is None else resample(mask.as_mask(), grid, labels=True).array
        if mask is not None and not np.any(inside):
            raise InputError(f"{mask.name} covers none of the fixed image; choose a mask that does")
        return Figures(measure_deformation(transform, grid, inside), **measured)


def _label_figures(transform: Transform, fixed: Image, moving: Image) -> dict:
    moving = numbered_like(fixed, moving)
    ids = sorted({*Labels.of(fixed).ids()} & {*Labels.of(moving).ids()})
    if not ids:
        raise InputError(f"{fixed.name} and {moving.name} share no label; give each structure the same id or name")
    return {**compare_labels(transform, fixed, moving, ids), "names": label_names(ids, fixed, moving)}


def _agreement(transform: Transform, fixed: Image, moving: Image) -> dict:
    key = thinning(fixed.grid, _AGREEMENT_VOXELS)
    warped = sample(moving.grey(), transform.map_points(fixed.grid[key].points()), fill=np.nan)
    pairs = np.stack([fixed.grey().array[key].ravel(), warped.ravel()])
    pairs = pairs[:, np.isfinite(pairs).all(axis=0)]
    if not pairs.size:
        return {"overlap": 0.0}
    low, high = np.percentile(pairs, [0.5, 99.5], axis=1, keepdims=True)
    joint = np.histogramdd(np.clip(pairs, low, high).T, bins=_BINS)[0] / pairs.shape[1]
    first, second, both = (-np.sum(p[p > 0] * np.log(p[p > 0])) for p in (joint.sum(0), joint.sum(1), joint))
    return {"overlap": pairs.shape[1] / warped.size, "nmi": float((first + second) / both) if both > 0 else 1.0}


def thinning(grid: Grid, voxels: int) -> tuple[slice, ...]:
    """Slices that keep at most about `voxels` of the grid, skipping first along its finest axes."""
    steps, shape = np.ones(grid.ndim, int), np.array(grid.shape)
    while np.prod(shape / steps) > voxels:
        steps[np.argmin(np.where(shape > 2 * steps, grid.spacing_mm * steps, np.inf))] += 1
    return tuple(slice(None, None, int(step)) for step in steps)


def figure_text(value: float | None) -> str:
    """A figure as people read it; a dash for one that was not measured."""
    if value is None:
        return "–"
    return f"{value:,}" if isinstance(value, int) else f"{value:.3f}" if abs(value) < 10 else f"{value:.1f}"
