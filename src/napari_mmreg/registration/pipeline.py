"""The engine's entry: two images in, and a result with its verdict out."""

import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from napari_mmreg.errors import InputError
from napari_mmreg.geometry import Image, LinearTransform, Transform
from napari_mmreg.parallel import job, within
from napari_mmreg.registration.context import Context
from napari_mmreg.registration.course import Outcome, align
from napari_mmreg.registration.full_resolution.stage import finer_voxels_mm, finish
from napari_mmreg.registration.inputs import check_inputs, checked_landmarks, extent
from napari_mmreg.registration.result import RegistrationProgress, Result
from napari_mmreg.registration.settings import RegistrationSettings
from napari_mmreg.registration.verdict import verdict_on
from napari_mmreg.similarity import Similarity, named
from napari_mmreg.similarity.classic import Classic
from napari_mmreg.similarity.pair import Pair


def register(
    fixed: Image,
    moving: Image,
    *,
    similarity: str | Similarity = "auto",
    fixed_mask: Image | None = None,
    moving_mask: Image | None = None,
    initial: Transform | None = None,
    landmarks: tuple[np.ndarray, np.ndarray] | None = None,
    progress: Callable[[RegistrationProgress], None] | None = None,
    cancel: threading.Event | None = None,
    **options: Any,
) -> Result:
    """Find the transform from points of `fixed` to the matching points of `moving`.

    Parameters
    ----------
    similarity
        One of `similarity.NAMES`, or a trained model. "adaptive" learns from the pair, and its result has a `model`.
    fixed_mask, moving_mask
        Images on any grid. Only where they are not 0 do the scans count.
    initial
        The alignment to start from, which the result includes. By default, that of the headers.
    landmarks
        Matching fixed and moving points, each (count, n) in world millimetres, which the result should join.
    progress
        Called on this thread with the transform so far, up to 20 times a second.
    cancel
        Setting it, from any thread, makes the call raise `Cancelled`.
    options
        Fields of `RegistrationSettings`: `situation`, `stages`, `smoothness`, `seed`, ...
    """
    started = time.perf_counter()
    similarity = named(similarity) if isinstance(similarity, str) else similarity
    settings = RegistrationSettings(similarity=similarity.name, **options)
    if similarity.name == "adaptive" and isinstance(similarity, Classic):
        raise InputError("similarity='adaptive' trains a model, which the engine alone cannot; use mmreg.register")
    check_inputs(fixed=fixed, moving=moving, fixed_mask=fixed_mask, moving_mask=moving_mask, initial=initial)
    landmarks = None if landmarks is None else checked_landmarks(landmarks, fixed.grid)
    if initial is None and fixed.calibrated != moving.calibrated:  # pixels against millimetres
        zoom, centre = extent(moving) / extent(fixed), fixed.grid.centre
        initial = LinearTransform.affine(zoom * np.eye(fixed.ndim), moving.grid.centre - centre, centre)

    with job(cancel):
        pair = Pair(fixed, moving, similarity, fixed_mask=fixed_mask, moving_mask=moving_mask, initial=initial)
        run = Context(pair, settings, landmarks, progress)
        deformation, plan, reason = _align_and_finish(run)
        moved = pair.as_moved(deformation) if deformation else np.copy
        # Without a rigid stage the user vouches for the pose.
        verdict = verdict_on(run, moved, plan.situation, search=not run.posed and "rigid" in plan.stages)
        run.finish(deformation)
    warnings = verdict.reasons or tuple(run.warnings)
    seconds, transform = time.perf_counter() - started, pair.transform(deformation)
    return Result(transform, fixed.grid, settings, seconds, warnings, plan=plan, reason=reason, score=verdict.score)


def _align_and_finish(run: Context) -> Outcome:
    if not finer_voxels_mm(run):
        return align(run)
    given, progress = run.pair.linear, run.progress
    run.progress = progress and within(progress, 0, 0.5)
    outcome = align(run)
    run.progress = progress
    return finish(run, outcome, as_they_lie=run.pair.linear is given, progress=within(progress, 0.5, 1))


def warm_up() -> None:
    """Compile the default run's kernels, or load them from the cache, by registering a tiny pair."""
    noise = np.random.default_rng(0).random((24, 24, 24), np.float32)
    image = Image(np.where(noise < 0.001, np.nan, noise), np.eye(4))
    register(image, image, situation="same-person", initial=LinearTransform.rigid(np.full(3, 0.2), centre_mm=12)).warp(
        image
    )
