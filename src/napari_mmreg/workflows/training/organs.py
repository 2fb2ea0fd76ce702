"""Training a metric for each organ, and the classifier that blends them, on aligned pairs with labels."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np
from pydantic import Field

from napari_mmreg.errors import InputError
from napari_mmreg.evaluation.overlap import label_counts, numbered_like
from napari_mmreg.files import StrPath
from napari_mmreg.geometry import Image, resample
from napari_mmreg.io import Labels, read_labels, read_table
from napari_mmreg.io.identity import digest
from napari_mmreg.io.labels import is_clinical
from napari_mmreg.parallel import Progress, within
from napari_mmreg.similarity.models.model import SIDES, Model
from napari_mmreg.similarity.models.organs import MAX_ORGANS, OrganModel, prefixed
from napari_mmreg.similarity.models.segmentation import SegmentationModel
from napari_mmreg.workflows.training import segmentation
from napari_mmreg.workflows.training.job import TrainingJob
from napari_mmreg.workflows.training.labelled import as_labels, check_dimensions
from napari_mmreg.workflows.training.methods import Method
from napari_mmreg.workflows.training.pair_settings import MaxMarginSettings, samples_field
from napari_mmreg.workflows.training.pairs import metric_arrays
from napari_mmreg.workflows.training.samples import Sampled
from napari_mmreg.workflows.training.training_set import MIN_SAMPLES, TrainingSet, as_example

COLUMNS = (*SIDES, "labels")
_CLASSIFIER: dict[str, Any] = {"trees": 40, "copies": 12, "unpainted": "background"}  # enough to choose among metrics
_CLASSIFIER_SHARE = 0.4  # of the time


class OrganSettings(MaxMarginSettings):
    organs: int = Field(
        default=5,
        ge=1,
        le=MAX_ORGANS - 1,
        description="How many of the largest labels get a metric of their own. The others share the background's.",
    )
    samples: int = samples_field(60_000)


def _read(table: StrPath) -> list[tuple[StrPath, ...]]:
    return [tuple(row.file(column) for column in COLUMNS) for row in read_table(table, COLUMNS)]


def _labels(example: Any) -> Labels:
    if not isinstance(example, tuple | list) or [isinstance(p, Image | str | PathLike) for p in example] != [True] * 3:
        raise InputError("organs learns from (fixed, moving, labels) examples, whose labels outline both scans")
    if isinstance(example[2], Image):
        return as_labels(example[2])
    like = as_example(example[:2]).fixed if is_clinical(example[2]) else None
    return as_labels(read_labels(example[2], like=like))


def _largest(maps: Sequence[Labels], count: int) -> list[Labels]:
    """The maps with only the `count` labels that cover most."""
    sizes: dict[int, int] = {}
    for labels in maps:
        for label, size in label_counts(labels.array).items():
            sizes[label] = sizes.get(label, 0) + size
    kept = sorted(sizes, key=lambda label: -sizes[label])[:count]
    return [replace(labels, array=labels.array * np.isin(labels.array, kept), names={}) for labels in maps]


def _within_organ(pairs: Sequence[Sampled], ids: Sequence[np.ndarray], label: int) -> list[Sampled]:
    """The pairs with their samples kept to one class; as they are if it is too small to learn from."""
    inside = [replace(p, centres=p.centres[at[p.centres] == label]) for p, at in zip(pairs, ids, strict=False)]
    return [pair for pair in inside if len(pair.centres) > MIN_SAMPLES / 10] or list(pairs)


def _classifier(
    examples: Sequence[Any], maps: Sequence[Labels], data: TrainingSet, seed: int, progress: Callable[[Progress], None]
) -> SegmentationModel:
    """It sees none of the pairs that are held out whole."""
    labelled = []
    for index, labels in list(zip(data.used, maps, strict=True))[: len(data.pairs)]:
        check_dimensions(labels, as_example(examples[index][:2]).fixed)
        labelled += [(scan, labels, side) for scan, side in zip(examples[index], SIDES, strict=False)]
    settings = segmentation.SegmentationSettings(**_CLASSIFIER, spacing_mm=data.spacing_mm, seed=seed)
    return segmentation.fit(labelled, settings, progress, validate=False)


def _fit(examples: Sequence[Any], settings: OrganSettings, progress: Callable[[Progress], None]) -> Model:
    given = [_labels(example) for example in examples]
    given = [Labels.of(numbered_like(given[0], labels)) for labels in given]
    job = TrainingJob.of([example[:2] for example in examples], settings, progress)
    data, maps = job.data, _largest([given[index] for index in job.data.used], settings.organs)

    def classifying(report: Progress) -> None:
        job.report(report.stage, report.fraction)

    classifier = _classifier(examples, maps, data, settings.seed, within(classifying, 0, _CLASSIFIER_SHARE))
    ids = [resample(labels, grid, labels=True).array.ravel() for labels, grid in zip(maps, data.grids, strict=True)]
    info, arrays = data.model_parts("organs", classifier=classifier.info.model_dump(mode="json"))
    arrays |= prefixed("classifier", classifier.arrays)
    classes = classifier.parameters.ids
    bounds = np.linspace(_CLASSIFIER_SHARE, 1, len(classes) + 1).tolist()
    for index, label in enumerate(classes):
        pairs = _within_organ(data.pairs, ids, label)
        held_out = _within_organ(data.held_out, ids[-len(data.held_out) :], label)

        def report(fraction: float, error: float, index: int = index, label: int = label) -> None:
            done = bounds[index] + fraction * (bounds[index + 1] - bounds[index])
            job.report(f"held-out equal error rate of label {label} (%)", done, error)

        triplets = job.training(settings.samples, pairs), job.validation(held_out)
        arrays |= prefixed(f"organ{index}", metric_arrays(*triplets, settings, report, boosted=True))
    model = OrganModel(info, arrays).with_info(labels_seen=tuple(digest(labels.array) for labels in given))
    return model.with_info(**job.validated(model, settings.smoothness))


ORGANS = Method(
    "A linear metric for each organ, and a classifier that blends them. It needs aligned pairs with labels.",
    OrganSettings,
    COLUMNS,
    _read,
    _fit,
)
