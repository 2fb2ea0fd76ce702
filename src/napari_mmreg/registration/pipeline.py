"""The stages of a registration, one after another."""

import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from napari_mmreg.errors import InputError
from napari_mmreg.geometry import Image, Transform
from napari_mmreg.parallel import job
from napari_mmreg.registration.folding import faded_out, unfolded
from napari_mmreg.registration.lattice import Lattice
from napari_mmreg.registration.linear import LinearFit
from napari_mmreg.registration.objective import Matching
from napari_mmreg.registration.refine import Refinement, Stiffness
from napari_mmreg.registration.result import RegistrationProgress, Result
from napari_mmreg.registration.search import search
from napari_mmreg.registration.settings import RegistrationSettings
from napari_mmreg.similarity import Similarity, named
from napari_mmreg.similarity.pair import Pair
from napari_mmreg.tune import P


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
    """Find the transform from fixed points to moving points."""
    started = time.perf_counter()
    similarity = named(similarity) if isinstance(similarity, str) else similarity
    settings = RegistrationSettings(similarity=similarity.name, **options)
    if fixed.ndim != moving.ndim:
        raise InputError(f"{fixed.name} is {fixed.ndim}D but {moving.name} is {moving.ndim}D")
    rng = np.random.default_rng(settings.seed)
    log = P("log", [])

    def report(stage: str, fraction: float, cost: float, first: Callable[[], Transform]) -> None:
        if progress:
            progress(RegistrationProgress(stage, fraction, cost, pair.transform(first())))

    with job(cancel):
        pair = Pair(fixed, moving, similarity, fixed_mask=fixed_mask, moving_mask=moving_mask, initial=initial)
        top = max(0, round(np.log2(np.prod(pair.shape) / 12000) / pair.ndim))
        for stage in settings.stages:
            if stage == "deformable":
                continue
            for level in range(top + P("ltop", 0), P("llow", 0) if "deformable" in settings.stages else -1, -1):
                strained = np.eye(3)
                strained[3 - pair.ndim :, 3 - pair.ndim :] = pair.linear.matrix[:-1, :-1][::-1, ::-1]
                fit = LinearFit([Matching(pair, level, P("ln", 16000), rng)], pair.ndim, 2**level, rigid=stage == "rigid", strained=strained, stiffness=P("lstiff", 0.1))
                for _ in fit.rounds(P("lr", 5), 6, 0.02):
                    report(stage, 0.1, fit.value, lambda: pair.in_world(fit.matrix))
                pair.linear = pair.in_world(fit.matrix).then(pair.linear)
        transform = pair.transform()
        if "deformable" in settings.stages:
            k = settings.smoothness * similarity.smoothness
            lattice = Lattice.at_rest(pair.shape, 16, pair.ndim)
            plan = P("plan", [("s", 2, 16, 3), ("r", 2, 16, 12000, 2, 6), ("r", 1, 8, 40000, 2, 6), ("r", 0, 4, 150000, 2, 8)])
            for index, (kind, level, spacing, *rest) in enumerate(plan):
                stiffness = Stiffness(k * P("a", 0.3) * P("al", 1.0) ** level, k * P("b", 1.0) * P("bl", 1.0) ** level)
                if kind == "s":
                    matching = Matching(pair, level, P("sn", 20000), rng)
                    lattice = search(pair, lattice.respaced(min(spacing, lattice.spacing)), matching, None, step=2**level, radius=rest[0], spacing=spacing, stretch=stiffness.stretch * P("sa", 1.0), solver=settings.solver)
                else:
                    matching = Matching(pair, level, rest[0], rng)
                    fit = Refinement(lattice.respaced(spacing), [matching], stiffness, 2**level)
                    for _ in fit.rounds(*rest[1:]):
                        report("deformable", (index + 1) / len(plan), fit.value, lambda: fit.lattice.in_world(pair.fixed.grid))
                    lattice = fit.lattice
                log.append([round(term.rho, 2) for term in matching.terms])
            transform = pair.transform(faded_out(lattice).in_world(pair.fixed.grid))
    return Result(transform, fixed.grid, settings, time.perf_counter() - started)


def warm_up() -> None:
    """Compile the kernels, or load them from the cache, by registering a tiny pair."""
    noise = np.random.default_rng(0).random((24, 24, 24), np.float32)
    register(Image(noise, np.eye(4)), Image(noise, np.eye(4)))
