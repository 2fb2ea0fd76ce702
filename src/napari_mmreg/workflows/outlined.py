"""Registering by outlines. The engine judges the pose and the need to bend by intensities; here the outlines do too."""

import time
from dataclasses import replace
from typing import Any

import numpy as np

from napari_mmreg import registration
from napari_mmreg.errors import InputError
from napari_mmreg.evaluation.figures import thinning
from napari_mmreg.evaluation.overlap import numbered_like
from napari_mmreg.geometry import Image, LinearTransform, Transform, resample
from napari_mmreg.io import Labels
from napari_mmreg.parallel import job
from napari_mmreg.registration import RegistrationSettings, Result
from napari_mmreg.registration.linear.start import fitted_pose
from napari_mmreg.similarity import Similarity, named
from napari_mmreg.similarity.labels import LabelOverlap
from napari_mmreg.similarity.models.model import Model
from napari_mmreg.similarity.outlines import Outlined
from napari_mmreg.workflows.adaptive import ADAPTIVE
from napari_mmreg.workflows.training.labelled import background_id, check_dimensions
from napari_mmreg.workflows.training.painting import segment_strokes

_VOXELS, _MOST = 300_000, 64  # that the organs are compared at, and how many of them
_POSED, _MATCHED = 0.3, 0.8  # the Dice from which outlines need no search for the pose, and no bending
_FLAT = 0.15  # organs whose spread across their line is a smaller share of that along it fix no turn about it


def register_outlined(
    fixed: Image, moving: Image, outlines: Any, similarity: str | Similarity, **options: Any
) -> Result:
    """`options` are those of `register`."""
    started, similarity = time.perf_counter(), named(similarity) if isinstance(similarity, str) else similarity
    if not isinstance(outlines, tuple | list) or [isinstance(part, Image) for part in outlines] != [True, True]:
        raise InputError("outlines are the fixed and the moving scan's labels; give both, as read_labels returns them")
    if isinstance(similarity, Model) or similarity.name == ADAPTIVE:
        raise InputError(f"outlines take the place of learning, so they do not go with {similarity.name}; use auto")
    given = {name: options[name] for name in RegistrationSettings.model_fields if name in options}
    asked = RegistrationSettings(similarity=similarity.name, **given)
    with job(options.get("cancel")):
        ours, theirs = map(_complete, (fixed, moving), outlines)
        predicted, theirs = Labels.of(ours).predicted or Labels.of(theirs).predicted, numbered_like(ours, theirs)
        if isinstance(similarity, LabelOverlap):
            similarity = LabelOverlap(ours, theirs)
        else:
            similarity = Outlined(similarity, ours, theirs, predicted=predicted)
        organs = _Organs(ours, theirs)
        similarity.needs_bending = organs.differ  # type: ignore[method-assign]
        unposed = options.get("initial") is None and options.get("landmarks") is None
        if unposed and organs.shared and asked.stages != ("deformable",):
            pose = max(organs.poses(), key=organs.overlap)
            options |= {"initial": pose, "global_search": False} if organs.overlap(pose) > _POSED else {}
        result = registration.register(fixed, moving, similarity=similarity, **options)
    return replace(result, settings=asked, seconds=time.perf_counter() - started)


def _complete(scan: Image, labels: Image) -> Image:
    check_dimensions(labels, scan)
    return labels if background_id(labels) is None else segment_strokes(scan, labels)


class _Organs:
    """Two label maps, at few voxels."""

    def __init__(self, *maps: Image) -> None:
        self._maps = [resample(x, x.grid[thinning(x.grid, _VOXELS)], labels=True) for x in maps]
        shared = np.intersect1d(self._maps[0].array, self._maps[1].array)
        self.shared = shared[shared != 0][:_MOST].tolist() if not any(x.has_channels for x in maps) else []

    def poses(self) -> list[LinearTransform]:
        """As they lie, with their middles together and, if the organs fix a turn, with each one's centre."""
        fixed, moving = (
            x.grid.to_world(np.array([np.argwhere(x.array == label).mean(0) for label in self.shared]))
            for x in self._maps
        )
        n, spreads = fixed.shape[1], np.linalg.svd(fixed - fixed.mean(0), compute_uv=False)
        poses = [LinearTransform.identity(n), fitted_pose(fixed.mean(0)[None], moving.mean(0)[None])]
        return [*poses, fitted_pose(fixed, moving)] if np.sum(spreads > _FLAT * spreads[0]) >= n - 1 else poses

    def differ(self, linear: Transform) -> bool:
        return self.overlap(linear) < _MATCHED

    def overlap(self, transform: Transform) -> float:
        """The shared organs' mean Dice."""
        fixed, moving = self._maps
        warped = resample(moving, fixed.grid, transform, labels=True).array
        masks = ((fixed.array == label, warped == label) for label in self.shared)
        return float(np.mean([2 * np.sum(a & b) / (a.sum() + b.sum()) for a, b in masks] or [1]))
