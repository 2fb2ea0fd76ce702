"""The methods that learn a similarity from aligned pairs (Michel 2013, chapters 4 and 5)."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from napari_mmreg.features.normalisation import unit_range
from napari_mmreg.learning.experts import fit_experts
from napari_mmreg.learning.hashing import fit_hash
from napari_mmreg.learning.max_margin import Triplets, fit_metric
from napari_mmreg.learning.statistics import affine, whitening
from napari_mmreg.parallel import Progress
from napari_mmreg.similarity.models.histogram import HistogramModel, joint_histogram
from napari_mmreg.similarity.models.learned import HashingModel, MaxMarginModel, layer_arrays
from napari_mmreg.similarity.models.model import SIDES, Model, trained_side
from napari_mmreg.similarity.models.regression import Candidates, RegressionModel
from napari_mmreg.workflows.adaptive import train_unaligned
from napari_mmreg.workflows.training import pair_settings as options
from napari_mmreg.workflows.training.job import ERROR_RATE, TrainingJob, error_rate
from napari_mmreg.workflows.training.methods import Method
from napari_mmreg.workflows.training.networks import learn_distance, learn_embedding
from napari_mmreg.workflows.training.training_set import read_pairs

_COMPONENTS = 14  # of the features, that the experts see
_EM_ROUNDS = 30
_GAMMAS = (0.0, 1.0, 3.0, 10.0)
_METRIC_ROUNDS = 8
_KNEE = 0.25  # the quantile of the vectors' lengths from which they are shortened


def _learn_regression(job: TrainingJob, settings: options.RegressionSettings) -> Model:
    data, source = job.data, trained_side(settings.simulate, swapped=True)
    drawn = [(pair, pair.draw(-(-settings.samples // len(data.pairs)), data.rng)) for pair in data.pairs]
    x = np.concatenate([getattr(pair, source).at(voxels) for pair, voxels in drawn])
    own, y = (
        unit_range(np.concatenate([pair.normalised[side][tuple(voxels.T)] for pair, voxels in drawn]))
        for side in (source, settings.simulate)
    )
    components = _telling_components(x, own, y)
    rounds = fit_experts(affine(x, components), y, own, experts=settings.experts, rounds=_EM_ROUNDS, seed=settings.seed)
    for done, (experts, likelihood) in enumerate(rounds, 1):  # noqa: B007
        job.report("log-likelihood", done / _EM_ROUNDS, likelihood)
    pair = data.held_out[0]
    candidates = Candidates.of(getattr(pair, source), components, experts)
    truth = unit_range(pair.normalised[settings.simulate]).ravel()[pair.centres]
    gamma = min(_GAMMAS, key=lambda gamma: np.abs(candidates.chosen(gamma).ravel()[pair.centres] - truth).mean())
    info, arrays = data.model_parts("regression", source=source, gamma=gamma, compare=settings.compare)
    return RegressionModel(info, {**arrays, "components": components, **experts._asdict()})


def _telling_components(x: np.ndarray, own: np.ndarray, y: np.ndarray) -> np.ndarray:
    """A layer to a few white components: the voxel's intensity, the best linear guess of y, and principal ones."""
    white = whitening(x)
    guesses = affine(x, white).T @ np.column_stack([own - own.mean(), y - y.mean()])
    return np.asarray(
        white @ np.linalg.qr(np.column_stack([guesses, np.eye(len(guesses))]))[0][:, :_COMPONENTS], np.float32
    )


def _learn_hashing(job: TrainingJob, settings: options.HashingSettings) -> Model:
    triplets, validation = job.training(settings.samples), job.validation()
    info, arrays = job.data.model_parts("hashing")
    fixed, moving = np.vstack([triplets.fixed] * 2), np.vstack(triplets[1:])
    matching = np.arange(len(fixed)) < len(triplets.fixed)
    for found in fit_hash(fixed, moving, matching, bits=settings.bits, seed=settings.seed):
        model = HashingModel(info, {**arrays, **layer_arrays([found.fixed], [found.moving]), "alphas": found.alphas})
        job.report(ERROR_RATE, len(found.alphas) / settings.bits, error_rate(model.describe, validation))
    return model


def metric_arrays(
    training: Triplets,
    validation: Triplets,
    settings: options.MaxMarginSettings,
    report: Callable[[float, float], None],
    *,
    boosted: bool,
) -> dict[str, np.ndarray]:
    """A `MaxMarginModel`'s own arrays. `report` is given the share that is done, and the equal error rate."""
    rounds = fit_metric(
        training, validation, boosted=boosted, rank=settings.rank, rounds=_METRIC_ROUNDS, seed=settings.seed
    )
    for done, metric in enumerate(rounds, 1):
        report(done / _METRIC_ROUNDS, 100 * metric.error_rate)
    vectors = affine(validation.fixed, metric.fixed)
    reach = np.quantile(np.abs(vectors), 0.995) + 1e-9  # channels are packed from −1 to 1
    arrays = layer_arrays([metric.fixed / reach], [metric.moving / reach])
    if settings.saturate:
        arrays["knee"] = np.quantile(np.linalg.norm(vectors, axis=1), [_KNEE]) / reach + 1e-6
    return arrays


def _learn_metric(job: TrainingJob, settings: options.MaxMarginSettings, *, method: str) -> Model:
    info, arrays = job.data.model_parts(method)
    triplets, report = (job.training(settings.samples), job.validation()), partial(job.report, ERROR_RATE)
    return MaxMarginModel(info, arrays | metric_arrays(*triplets, settings, report, boosted=method == "bmm"))


def _learn_histogram(job: TrainingJob, settings: options.HistogramSettings) -> Model:
    joints = [joint_histogram(*(unit_range(p.normalised[side][p.usable]) for side in SIDES)) for p in job.data.pairs]
    blend = {"mi": settings.mutual_information} if settings.mutual_information else {}
    info, arrays = job.data.model_parts("histogram", divergence=settings.divergence, blend=blend)
    return HistogramModel(info, {**arrays, "joint": np.mean(joints, 0)})


def _method(summary: str, kind: type[options.PairSettings], learn: Callable[[TrainingJob, Any], Model]) -> Method:
    def fit(examples: Sequence[Any], settings: options.PairSettings, progress: Callable[[Progress], None]) -> Model:
        job = TrainingJob.of(examples, settings, progress)
        model = learn(job, settings)
        return model.with_info(**job.validated(model, settings.smoothness))

    return Method(summary, kind, SIDES, read_pairs, fit)


def _fit_embedding(
    examples: Sequence[Any], settings: options.EmbeddingSettings, progress: Callable[[Progress], None]
) -> Model:
    if settings.unaligned:
        return train_unaligned(examples, settings, progress)
    return learn_embedding(TrainingJob.of(examples, settings, progress), settings)


EMBEDDING = Method(
    "A small network per modality. The most accurate method for pairs of scans.",
    options.EmbeddingSettings,
    SIDES,
    read_pairs,
    _fit_embedding,
)
REGRESSION = _method(
    "Simulates one modality from the other, with a mixture of experts.", options.RegressionSettings, _learn_regression
)
HASHING = _method("Boosted binary codes, compared by Hamming distance.", options.HashingSettings, _learn_hashing)
LMCA = _method(
    "A linear metric with a large margin, by gradient descent.",
    options.MaxMarginSettings,
    partial(_learn_metric, method="lmca"),
)
BMM = _method(
    "A linear metric with a large margin, by boosting.", options.MaxMarginSettings, partial(_learn_metric, method="bmm")
)
DISTANCE = Method(
    "A small network per modality, which predicts how far a point lies from its true match.",
    options.DistanceSettings,
    SIDES,
    read_pairs,
    lambda examples, settings, progress: learn_distance(TrainingJob.of(examples, settings, progress), settings),
)
HISTOGRAM = _method(
    "The distance from the training pairs' joint histogram: the baseline.", options.HistogramSettings, _learn_histogram
)
