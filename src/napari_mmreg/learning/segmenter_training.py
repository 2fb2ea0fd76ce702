"""Training one modality's segmenter: the cascade, then the MRF on what it predicts for scans that it has not seen."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from napari_mmreg.features.context import brightness
from napari_mmreg.features.smoothing import smooth
from napari_mmreg.learning.augment import UNKNOWN, Labelled
from napari_mmreg.learning.cascade import to_bytes
from napari_mmreg.learning.cascade_training import CascadeTraining, Effort, plan_rounds
from napari_mmreg.learning.segmenter import Segmenter, pieces_of
from napari_mmreg.learning.strokes import StrokeLearner, Strokes
from napari_mmreg.mrf.smoothing import SURE, Bias, Graph, Weights, doubt_of, most_likely, neighbourhood
from napari_mmreg.mrf.training import train_weights
from napari_mmreg.parallel import Progress, map_items

_MRF_NODES = 120_000
_REGULARISATION = 500  # μ, against a loss that is summed over those nodes
_CROP = 16
_MISSED = 0.75  # the Dice below which a class was not found, which no smoothing can mend
_HAND_SET = 8.0  # λ, shared among a voxel's edges
_SLOPES = (0.0, 10.0, 20.0, 30.0)
_BIAS_SCANS = 4, 16  # the fewest that can choose among them, and the most that are asked


def _connected(scans: Sequence[Labelled], label: int) -> bool:
    """Whether nearly every complete scan has nearly all of the class in one piece."""
    sizes = [pieces_of(scan.classes == label)[1] for scan in scans if scan.complete and scan.sizes[label]]
    return bool(sizes) and np.mean([piece.max() > 0.9 * piece.sum() for piece in sizes]) >= 0.8


def hand_set_weights(classes: int, ndim: int, circles: int, strength: float = _HAND_SET) -> Weights:
    return Weights.uniform(classes, circles, strength / len(neighbourhood(ndim, circles)[0]))


def _completed(scan: Labelled, classes: int, background: bool) -> Labelled:
    """Strokes spread over their own scan. If they lack a class, it could be anywhere, and the rest stays unknown."""
    if scan.complete or not scan.sizes[:classes].all():
        return scan
    known = scan.classes != UNKNOWN
    strokes = Strokes(np.array(np.nonzero(known)), scan.classes[known], classes, 0 if background else None)
    return Labelled(scan.levels, most_likely(StrokeLearner(scan.levels).spread(strokes)))


def _crops(probabilities: np.ndarray, voxels: int, rng: np.random.Generator) -> np.ndarray:
    """A mask of random boxes that hold about that many unsure voxels."""
    shape = np.array(probabilities.shape[1:])
    chosen = rng.random(-(-shape // _CROP)) * np.count_nonzero(probabilities.max(0) < SURE) < voxels
    return chosen[np.ix_(*(np.arange(size) // _CROP for size in shape))]


def _mendable(scan: Labelled, found: np.ndarray, classes: int) -> np.ndarray:
    """The labelled voxels that are not near a class which the classifier missed in this scan."""
    missed = np.zeros(UNKNOWN + 1, bool)
    missed[:classes] = ~(scan.dice(found, classes) >= _MISSED)  # so is one that it found, and that is not there
    return (scan.classes != UNKNOWN) & (smooth(missed[found] | missed[scan.classes], 1.0) < 0.02)


def _penalties(scans: Sequence[Labelled], organs: range) -> np.ndarray:
    """Roughly what giving a voxel of one class another's label costs in Dice. Small organs count as large ones do."""
    importance = np.zeros(organs.stop)
    importance[organs] = sum(scan.sizes[organs] for scan in scans) ** -0.5
    # Near a Dice of 0.8, a voxel that an organ loses costs 1.2 parts, and one that it wrongly gains 0.8.
    return np.add.outer(1.2 * importance, 0.8 * importance) / importance[organs].mean()


class Trained(NamedTuple):
    segmenter: Segmenter
    held_out: list[np.ndarray]
    """Each scan's classes, by a classifier that did not train on them."""
    folds: int | None
    """If that classifier saw none of the scan: how many there were. Scan n was in fold n modulo that."""


def train_segmenter(
    scans: Sequence[Labelled],
    classes: int,
    *,
    background: bool,
    trees: int | None,
    depth: int,
    copies: int | None,
    circles: int,
    seed: int = 0,
    progress: Callable[[Progress], None] = lambda report: None,
) -> Trained:
    """`background` says whether class 0 is what lies between the organs."""
    complete = [index for index, scan in enumerate(scans) if scan.complete]
    scans = map_items(lambda scan: _completed(scan, classes, background), scans)
    effort = Effort.suited(len(scans), trees, copies)
    plans = plan_rounds(scans, effort)
    progress(Progress("Altering the scans", 0))
    training = CascadeTraining(scans, classes, effort, seed)
    for number, plan in enumerate(plans):

        def report(fraction: float, number: int = number) -> None:
            done = (number + fraction) / len(plans)
            progress(Progress(f"Boosting, round {number + 1} of {len(plans)}", 0.05 + 0.75 * done))

        training.add_round(plan, depth=depth, report=report)

    connected = np.array([label >= background and _connected(scans, label) for label in range(classes)])
    start = hand_set_weights(classes, 2 + (len(scans[0].levels) > 1), circles)
    segmenter = Segmenter(training.rounds, start, Bias.none(classes), connected)
    organs = range(background, classes)

    def held_out(index: int) -> np.ndarray:
        return segmenter.without_strays(training.held_out(index))

    def examine(index: int) -> tuple[np.ndarray, np.ndarray, Graph]:
        scan, found, rng = scans[index], held_out(index), np.random.default_rng([seed, index, 4])
        labels, crops = (
            most_likely(found),
            _crops(found, (index in complete) * _MRF_NODES // max(len(complete), 1), rng),
        )
        graph = Graph.of(found, to_bytes(brightness(scan.levels)), circles, crops & _mendable(scan, labels, classes))
        return labels, doubt_of(found), graph

    labels, doubts, graphs = zip(*map_items(examine, range(len(scans))), strict=True)
    if complete:  # strokes hold too few boundaries to learn from
        weights = train_weights(
            graphs,
            [scan.classes.ravel()[graph.voxels] for scan, graph in zip(scans, graphs, strict=True)],
            Weights(start.unary / 2, start.pairwise / 2),  # on the scale of the margins
            regularisation=_REGULARISATION,
            penalties=_penalties(scans, organs),
            report=lambda fraction, loss: progress(Progress("Training the MRF", 0.85 + 0.05 * fraction, loss)),
        )
        segmenter = replace(segmenter, weights=weights)
    if training.by_scan and len(complete) >= _BIAS_SCANS[0]:  # crops would flatter the usual doubt
        progress(Progress("Choosing the MRF's bias", 0.9))
        present = np.array([scan.sizes[:classes] > 0 for scan in scans])
        usual = np.nanmedian(np.where(present, doubts, np.nan), 0)
        tried = [replace(segmenter, bias=Bias(slope * (np.arange(classes) >= background), usual)) for slope in _SLOPES]

        def judge(index: int) -> list[float]:
            scan, found = scans[index], held_out(index)
            return [np.nansum(scan.dice(each.labels(scan.levels, found), classes)[organs]) for each in tried]

        segmenter = tried[np.argmax(np.sum(map_items(judge, complete[:: -(-len(complete) // _BIAS_SCANS[1])]), 0))]
    return Trained(segmenter, list(labels), training.folds if training.by_scan else None)
