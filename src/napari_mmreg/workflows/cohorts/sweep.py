"""Comparing similarities at equal regularity, as in Michel 2013, sections 4.5, 5.6 and 6.4."""

import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from napari_mmreg.errors import InputError
from napari_mmreg.files import StrPath
from napari_mmreg.geometry import LinearTransform
from napari_mmreg.io import read_image
from napari_mmreg.parallel import Progress, job
from napari_mmreg.registration import RegistrationSettings, Result
from napari_mmreg.similarity import Similarity
from napari_mmreg.similarity.models.model import Model
from napari_mmreg.workflows.runs.cases import Case, CaseFiles, read_cases, similarity_from
from napari_mmreg.workflows.runs.truth import KnownPair, deformed

SMOOTHNESS = (0.1, 0.3, 1.0, 3.0, 10.0)
MEASURES = {
    "dice_gain": "Gain in mean Dice",
    "landmark_mm": "Mean landmark error (mm)",
    "difference": "Mean absolute difference",
    "nmi_gain": "Gain in normalised mutual information",
}
"""What a sweep can measure, the most telling first."""
UNIMODAL = "unimodal"
"""In place of a similarity: register the reference by SSD, which is the best that a multimodal one can hope for."""


@dataclass(frozen=True)
class SweepPoint:
    """One registration of a sweep."""

    pair: int
    """Its number among the pairs, from 1."""
    similarity: str
    smoothness: float
    energy: float
    """The harmonic energy without the rotation: the thesis aligns its pairs rigidly beforehand."""
    measures: dict[str, float]
    """Those of `MEASURES` that the pair allows."""
    seconds: float
    synthetic: bool = False
    """Whether the pair was taken as aligned, and given a known deformation."""
    before: dict[str, float] = field(default_factory=dict)
    """The errors among the measures, with no registration."""
    no_check: tuple[str, ...] = ()
    """Those of its measures that rest on labels or points which guided it."""


def sweep_pair(
    trial: Case | KnownPair,
    similarity: str | Similarity = "auto",
    smoothness: Sequence[float] = SMOOTHNESS,
    **options: Any,
) -> Iterator[tuple[SweepPoint, Result]]:
    """Register one pair as it is at each smoothness, and yield each point of its curve with its result.

    `options` go to `register`, `cancel` and `progress` among them.
    """
    trial = KnownPair(trial) if isinstance(trial, Case) else trial
    case, name = trial.case, similarity if isinstance(similarity, str) else similarity.name
    before, registered = case.evaluate().summary() | trial.difference(LinearTransform.identity(case.fixed.ndim)), case
    errors = {key: before[key] for key in MEASURES if key in before}
    if similarity == UNIMODAL:
        if trial.reference is None:
            raise InputError(
                f"'{UNIMODAL}' needs the subject of {case.moving.name} in the fixed modality; add a column 'reference'"
            )
        registered, similarity = replace(case, moving=trial.reference), "ssd"
    if isinstance(similarity, Model):  # its own curve is wanted, and not that of auto
        similarity = similarity.insisting()
    for value in smoothness:
        result = registered.register(similarity=similarity, smoothness=value, **options)
        figures = case.evaluate(result.transform, result.guides)
        after = figures.summary()
        found = {f"{key}_gain": after[key] - before[key] for key in ("dice", "nmi") if key in after and key in before}
        found |= after | trial.difference(result.transform)
        measures = {key: found[key] for key in MEASURES if key in found}
        synthetic = trial.undeformed is not None
        guided = tuple(key for key in measures if figures.mark(key.removesuffix("_gain")))
        energy = after["nonrigid_energy"]
        yield SweepPoint(1, name, value, energy, measures, result.seconds, synthetic, errors, guided), result


def sweep(
    pairs: StrPath | Sequence[Case | KnownPair],
    similarities: str | Similarity | Sequence[str | Similarity] = "auto",
    smoothness: Sequence[float] = SMOOTHNESS,
    *,
    progress: Callable[[Progress], None] | None = None,
    cancel: threading.Event | None = None,
    **settings: Any,
) -> list[SweepPoint]:
    """Register every pair with every similarity (a name, a model or its file) at every smoothness.

    `pairs` is a table, as for `batch` but with an optional column `reference`, or cases. A pair with no labels, check
    points or reference is taken to be aligned, and is given a known deformation.
    """
    similarities = [similarities] if isinstance(similarities, str | Similarity) else similarities
    smoothness = np.ravel(smoothness).tolist()
    for value in smoothness:
        checked = RegistrationSettings(smoothness=value, **settings)
    if not smoothness or not similarities or not checked.may_deform:
        raise InputError("a sweep needs a similarity, a smoothness, and the deformable stage, on which smoothness acts")
    chosen = [similarity_from(each) if isinstance(each, str) and each != UNIMODAL else each for each in similarities]
    names = [each if isinstance(each, str) else each.name for each in chosen]
    if len(set(names)) < len(names):
        raise InputError(f"two of the similarities share a name ({', '.join(names)}); rename a model's file")
    loaders = (
        _table_loaders(pairs) if isinstance(pairs, str | PathLike) else [lambda given=given: given for given in pairs]
    )
    points: list[SweepPoint] = []
    total = len(loaders) * len(chosen) * len(smoothness)
    with job(cancel):
        for number, load in enumerate(loaders, 1):
            trial = given if isinstance(given := load(), KnownPair) else KnownPair(given)
            if not trial.has_truth:
                trial = deformed(trial.case, np.random.default_rng([checked.seed, number]))
            for similarity in chosen:
                for point, _ in sweep_pair(trial, similarity, smoothness, **settings):
                    points.append(replace(point, pair=number))
                    if progress:
                        stage = f"pair {number} of {len(loaders)}, {point.similarity}, smoothness {point.smoothness:g}"
                        progress(Progress(stage, len(points) / total))
    return points


def _table_loaders(table: StrPath) -> list[Callable[[], Case | KnownPair]]:
    """A loader for each row, so that one pair at a time is in memory. Files and headers are checked before any work."""

    def load(files: CaseFiles, reference: Path | None) -> KnownPair:
        case = files.load()
        for note in case.notes:
            warnings.warn(note, stacklevel=1)
        return KnownPair(case, read_image(reference) if reference else None)

    loaders: list[Callable[[], Case | KnownPair]] = []
    for row in read_cases(table):
        files, reference = CaseFiles.from_row(row), row.path("reference")
        for path in [*files.paths().values(), reference]:
            if path and not path.exists():
                raise InputError(f"{row.where} names {path}, which does not exist; paths are relative to the table")
        for side in ("fixed", "moving"):
            files.source(side)
        loaders.append(partial(load, files, reference))
    return loaders
