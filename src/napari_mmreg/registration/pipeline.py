"""The stages of a registration, one after another."""

import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from skimage.transform import EuclideanTransform

from napari_mmreg.errors import InputError
from napari_mmreg.geometry import Grid, Image, LinearTransform, Transform
from napari_mmreg.parallel import job
from napari_mmreg.preparation.intensity import blurrier_side
from napari_mmreg.registration.bspline.stage import deform
from napari_mmreg.registration.context import Context
from napari_mmreg.registration.cosine.stage import fit_cosine_grids
from napari_mmreg.registration.linear.pose import find_pose
from napari_mmreg.registration.objective import overlap_share
from napari_mmreg.registration.plan import Plan
from napari_mmreg.registration.result import RegistrationProgress, Result
from napari_mmreg.registration.settings import STAGES, RegistrationSettings, Situation
from napari_mmreg.registration.verdict import judge
from napari_mmreg.similarity import Similarity, named
from napari_mmreg.similarity.pair import Pair

_NO_OVERLAP = 0.01
_POLISH_POINTS = 240_000
_WORTHWHILE_GAIN = 1.3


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
        Fields of `RegistrationSettings`: `stages`, `smoothness`, `seed`, ...
    """
    started = time.perf_counter()
    similarity = named(similarity) if isinstance(similarity, str) else similarity
    asked = RegistrationSettings(similarity=similarity.name, **options)
    stages = asked.stages or STAGES[: 3 if asked.may_deform else 1]
    settings = asked.model_copy(update={"stages": stages})
    _check_alike(fixed=fixed, moving=moving, fixed_mask=fixed_mask, moving_mask=moving_mask, initial=initial)
    landmarks = None if landmarks is None else checked_landmarks(landmarks, fixed.grid)

    with job(cancel):
        pair = Pair(fixed, moving, similarity, fixed_mask=fixed_mask, moving_mask=moving_mask, initial=initial)
        run = Context(pair, settings, landmarks, progress, stage=stages[0])
        deformation: Transform | None = None
        _start(run)
        for run.stage in stages:
            if run.stage == "deformable":
                _drop_faint_pose(run)
                deformation = fit_cosine_grids(run) if settings.deformation == "cosine" else deform(run)
            elif run.stage == "affine" or "affine" not in stages:
                # Between people of different size a rigid fit strays, and an affine one does its work anyway.
                _refine_linear(run)
            run.report(1.0, lambda: deformation)  # noqa: B023  (it is called at once)
        transform = pair.transform(deformation)
        verdict = judge(fixed, moving, transform, fixed_mask=fixed_mask, moving_mask=moving_mask)
    situation: Situation = "rigid" if stages == ("rigid",) else "same-person"
    plan = Plan(
        situation=situation if asked.situation == "auto" else asked.situation,
        stages=stages,
        voxel_mm=pair.grid.spacing_mm[0],
    )
    seconds, warnings = time.perf_counter() - started, (*run.warnings, *verdict.reasons)
    return Result(
        transform,
        fixed.grid,
        asked,
        seconds,
        warnings,
        plan=plan,
        score=verdict.score,
        reason="It follows from the stages.",
    )


def _check_alike(**given: Any) -> None:
    fixed = given["fixed"]
    for role, other in given.items():
        kind, reader = (Transform, "read_transform") if role == "initial" else (Image, "read_image")
        if other is None and role not in ("fixed", "moving"):
            continue
        if not isinstance(other, kind):
            raise InputError(f"{role} is a {type(other).__name__}; give the {kind.__name__} that {reader} returns")
        if other.ndim != fixed.ndim:
            name = getattr(other, "name", "the initial transform")
            raise InputError(f"{fixed.name} is {fixed.ndim}D but {name} is {other.ndim}D; they must be alike")


def checked_landmarks(landmarks: tuple[np.ndarray, np.ndarray], grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """The fixed and moving points as arrays, or a refusal."""
    fixed, moving = (np.atleast_2d(np.asarray(points, float)) for points in landmarks)
    if len(fixed) != len(moving):
        raise InputError(f"there are {len(fixed)} fixed landmarks but {len(moving)} moving ones; each needs a partner")
    if not fixed.size or not all(
        side.shape[1:] == (grid.ndim,) and np.isfinite(side).all() for side in (fixed, moving)
    ):
        raise InputError(f"landmarks must be one or more points of {grid.ndim} finite coordinates each")
    outside = np.abs(grid.to_index(fixed) - (np.array(grid.shape) - 1) / 2) > np.array(grid.shape) / 2 + 1
    if outside.any():
        raise InputError(
            f"fixed landmark {outside.any(1).argmax() + 1} lies outside the fixed image; points are in LPS mm"
        )
    return fixed, moving


def _start(run: Context) -> None:
    """Bring the scans close enough for local optimisers: by the landmarks if they fix a pose, or else by the swarm."""
    pair, posed = run.pair, False
    if run.landmarks and run.stage != "deformable":
        fixed, targets = run.landmarks[0], pair.transform().inverse().map_points(run.landmarks[1])
        spreads = np.linalg.svd(fixed - fixed.mean(0), compute_uv=False)
        posed = bool(np.sum(spreads > 5 * pair.grid.spacing_mm[0]) >= pair.ndim - 1)
        fitted = posed and EuclideanTransform.from_estimate(fixed, targets)
        shifted = LinearTransform.affine(np.eye(pair.ndim), (targets - fixed).mean(0))
        pair.linear = (LinearTransform(fitted.params) if fitted else shifted).then(pair.linear)
    if run.stage == "rigid" and run.settings.global_search and not posed:
        find_pose(run)
    overlap = overlap_share(pair, run.top)
    if overlap < _NO_OVERLAP and run.stage != "deformable":
        pair.linear = pair.centred()
        overlap = overlap_share(pair, run.top)
    if overlap < _NO_OVERLAP:
        names = f"{pair.fixed.volume.name} and {pair.moving.volume.name}"
        raise InputError(f"{names} do not overlap; add the rigid stage, or give an initial transform")
    run.home = pair.linear


def _refine_linear(run: Context) -> None:
    """Coarse to fine. Only the last stage needs the finest levels."""
    pair, last = run.pair, run.stage == (run.settings.stages or STAGES)[-1]
    levels = range(run.top, -1 if last else max(run.top - 2, -1), -1)
    for index, level in enumerate(levels):
        precise = last and level == 0
        fit = run.linear_fit(
            pair, level, _POLISH_POINTS if precise else 6000, rigid=run.stage == "rigid", polish=precise
        )
        for _ in fit.rounds(5, 6, 0.005 if precise else 0.02):
            run.report(0.4 + 0.6 * index / len(levels), partial(pair.in_world, fit.matrix))
        pair.linear = pair.in_world(fit.matrix).then(pair.linear)


def _drop_faint_pose(run: Context) -> None:
    """Against a much blurrier scan, such as PET, a linear fit can slide along a limb for next to no gain.

    The pose that it started from is then the safer base for the deformation.
    """
    pair, fitted = run.pair, run.pair.linear
    if fitted is not run.home and blurrier_side(pair.fixed.volume, pair.moving.volume) and not run.landmarks:
        gained, pair.linear = run.evidence(pair), run.home
        pair.linear = fitted if gained > _WORTHWHILE_GAIN * run.evidence(pair) else run.home


def warm_up() -> None:
    """Compile the default run's kernels, or load them from the cache, by registering a tiny pair."""
    noise = np.random.default_rng(0).random((24, 24, 24), np.float32)
    image = Image(np.where(noise < 0.001, np.nan, noise), np.eye(4))
    register(image, image, initial=LinearTransform.rigid(np.full(3, 0.2), centre_mm=12)).warp(image)
