"""One modality's segmenter: the boosted cascade, the MRF's weights, and which classes are in one piece."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from napari_mmreg.features.context import Layout
from napari_mmreg.features.smoothing import smooth
from napari_mmreg.learning.augment import UNKNOWN, Labelled
from napari_mmreg.learning.boosting import Trees
from napari_mmreg.learning.cascade import Round, run_cascade, to_bytes
from napari_mmreg.learning.cascade_training import CascadeTraining, plan_rounds
from napari_mmreg.learning.strokes import StrokeLearner
from napari_mmreg.mrf.smoothing import SURE, Graph, Weights, most_likely, neighbourhood, smooth_labels
from napari_mmreg.mrf.training import train_weights
from napari_mmreg.parallel import Progress, map_items

MAX_CLASSES = 32
MAX_CIRCLES = 6
_MRF_NODES = 120_000
_REGULARISATION = 500  # μ, against a loss that is summed over those nodes
_CROP = 16
_MISSED = 0.75  # the Dice below which a class was not found, which no smoothing can mend
_HAND_SET = 8.0  # λ, shared among a voxel's edges


@dataclass(frozen=True, eq=False)
class Segmenter:
    """Scans are `tissue_levels`, (z, y, x), at the spacing that it was trained on."""

    rounds: Sequence[tuple[Round, Trees]]
    weights: Weights
    connected: np.ndarray
    """For each class, whether the training scans had it in one piece."""

    def probabilities(self, levels: np.ndarray) -> np.ndarray:
        """Boosting alone: float32 (class, z, y, x)."""
        return run_cascade(self.rounds, to_bytes(levels))

    def confidence(self, levels: np.ndarray) -> float:
        """How sure the first round is of the classes where it finds them. In another modality, it is unsure."""
        found = run_cascade(self.rounds[:1], to_bytes(levels))
        return float(np.mean(np.square(found).sum((1, 2, 3)) / found.sum((1, 2, 3))))

    def labels(self, levels: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        """The MRF's uint8 classes."""
        return smooth_labels(probabilities, to_bytes(levels), self.weights)

    def without_strays(self, probabilities: np.ndarray) -> np.ndarray:
        """In place: a connected class all but loses its probability in and around its lesser pieces."""
        labels = most_likely(probabilities)
        boxes = ndimage.find_objects(labels + np.uint8(1), len(probabilities))

        def suppress(label: int) -> None:
            box = tuple(slice(max(axis.start - 2, 0), axis.stop + 2) for axis in boxes[label])
            pieces, sizes = _pieces(labels[box] == label)
            strays = np.append(False, sizes < 0.5 * sizes.max())
            if strays.any():
                near = smooth(strays[pieces], 1.0) > 0.02
                near &= strays[pieces] | (pieces == 0)
                probabilities[label][box][near] *= 1e-3

        map_items(suppress, [label for label in np.flatnonzero(self.connected).tolist() if boxes[label]])
        probabilities /= probabilities.sum(0)
        return probabilities

    def to_arrays(self) -> dict[str, np.ndarray]:
        arrays = {
            "levels": np.array([(this.factor, this.gabor) for this, _ in self.rounds]),
            "connected": self.connected,
        }
        for index, (this, trees) in enumerate(self.rounds):
            arrays |= {f"{name}_{index}": array for name, array in {"probes": this.probes, **trees._asdict()}.items()}
        return arrays | self.weights._asdict()

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], ndim: int, classes: int) -> "Segmenter":
        """Raises ValueError or KeyError unless the arrays fit together, since kernels check no index."""
        weights, rounds, before = Weights(arrays["unary"], arrays["pairwise"]), [], 1024
        fits = weights.unary.shape == arrays["connected"].shape == (classes,) and 2 <= classes <= MAX_CLASSES
        fits &= weights.pairwise.shape[1:] == (classes, classes) and 1 <= len(weights.pairwise) <= MAX_CIRCLES
        for index, (factor, gabor) in enumerate(arrays["levels"].astype(int).tolist()):
            layout, probes = Layout(ndim, bool(gabor), classes if index else 0), arrays[f"probes_{index}"]
            trees = Trees(*(arrays[f"{name}_{index}"] for name in Trees._fields))
            count, size = trees.features.shape
            fits = (
                fits
                and factor >= 1
                and before % factor == 0
                and [array.dtype for array in (probes, *trees)] == [np.int32, np.int32, np.uint8, np.float32]
                and probes.shape[1:] == (2, 4)
                and 0 <= probes[:, 0, 0].min() <= probes[:, :, 0].max() < layout.maps
                and -1024 < probes.min() <= probes.max() < 1024
                and size.bit_count() == 1
                and (trees.thresholds.shape, trees.leaves.shape) == ((count, size), (count, size, classes))
                and 0 <= trees.features.min() <= trees.features.max() < len(probes) + layout.summaries
            )
            rounds.append((Round(factor, bool(gabor), probes), trees))
            before = factor
        if not fits or before != 1:
            raise ValueError("its classifier's parts do not fit together")
        return cls(rounds, weights, arrays["connected"].astype(bool))


def _pieces(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The connected pieces, numbered from 1, and their sizes."""
    pieces, count = ndimage.label(mask)
    return pieces, np.bincount(pieces[mask], minlength=count + 1)[1:]


def _connected(scans: Sequence[Labelled], label: int) -> bool:
    """Whether nearly every complete scan has nearly all of the class in one piece."""
    sizes = [_pieces(scan.classes == label)[1] for scan in scans if scan.complete and scan.sizes[label]]
    return bool(sizes) and np.mean([piece.max() > 0.9 * piece.sum() for piece in sizes]) >= 0.8


def hand_set_weights(classes: int, ndim: int, circles: int, strength: float = _HAND_SET) -> Weights:
    return Weights.uniform(classes, circles, strength / len(neighbourhood(ndim, circles)[0]))


def _completed(scan: Labelled, classes: int, background: bool) -> Labelled:
    """Strokes spread over their own scan. If they lack a class, it could be anywhere, and the rest stays unknown."""
    if scan.complete or not scan.sizes[:classes].all():
        return scan
    known = scan.classes != UNKNOWN
    learner = StrokeLearner(scan.levels)
    predict = learner.fit(
        np.array(np.nonzero(known)), scan.classes[known], classes, background=0 if background else None
    )
    guessed = most_likely(predict(np.indices(known.shape, np.int32).reshape(3, -1))).reshape(known.shape)
    return Labelled(scan.levels, np.where(known, scan.classes, guessed))


def _crops(probabilities: np.ndarray, voxels: int, rng: np.random.Generator) -> np.ndarray:
    """A mask of random boxes that hold about that many unsure voxels."""
    shape = np.array(probabilities.shape[1:])
    chosen = rng.random(-(-shape // _CROP)) * np.count_nonzero(probabilities.max(0) < SURE) < voxels
    return chosen[np.ix_(*(np.arange(size) // _CROP for size in shape))]


def _mendable(scan: Labelled, found: np.ndarray, classes: int) -> np.ndarray:
    """The labelled voxels that are not near a class which the classifier missed in this scan."""
    hits, claimed = (np.bincount(part, minlength=classes) for part in (found[found == scan.classes], found.ravel()))
    missed = np.zeros(UNKNOWN + 1, bool)
    missed[:classes] = 2 * hits < _MISSED * (claimed + scan.sizes[:classes])
    return (scan.classes != UNKNOWN) & (smooth(missed[found] | missed[scan.classes], 1.0) < 0.02)


def train_segmenter(
    scans: Sequence[Labelled],
    classes: int,
    *,
    background: bool,
    trees: int,
    depth: int,
    copies: int,
    circles: int,
    seed: int = 0,
    progress: Callable[[Progress], None] = lambda report: None,
) -> tuple[Segmenter, list[np.ndarray], bool]:
    """Also returns each scan's labels by a classifier that did not train on them, and whether it saw none of the scan.

    `background` says whether class 0 is what lies between the organs.
    """
    scans = map_items(lambda scan: _completed(scan, classes, background), scans)
    plans = plan_rounds(scans, trees, copies)
    progress(Progress("Altering the scans", 0))
    training = CascadeTraining(scans, classes, plans[0].copies, seed)
    for number, plan in enumerate(plans):

        def report(fraction: float, number: int = number) -> None:
            progress(
                Progress(f"Boosting, round {number + 1} of {len(plans)}", 0.05 + 0.8 * (number + fraction) / len(plans))
            )

        training.add_round(plan, depth=depth, report=report)

    connected = np.array([label >= background and _connected(scans, label) for label in range(classes)])
    start = hand_set_weights(classes, 2 + (len(scans[0].levels) > 1), circles)
    untrained, complete = Segmenter(training.rounds, start, connected), sum(scan.complete for scan in scans)

    def held_out(index: int) -> tuple[np.ndarray, Graph]:
        scan, found = scans[index], untrained.without_strays(training.held_out(index))
        crops = _crops(found, scan.complete * _MRF_NODES // max(complete, 1), np.random.default_rng([seed, index, 4]))
        labels = most_likely(found)
        return labels, Graph.of(found, to_bytes(scan.levels), circles, crops & _mendable(scan, labels, classes))

    labels, graphs = zip(*map_items(held_out, range(len(scans))), strict=True)
    weights = start
    if complete:  # strokes hold too few boundaries to learn from
        importance = (
            sum(scan.sizes[:classes] for scan in scans) ** -0.5
        )  # small organs count in the Dice as large ones do
        importance[:background] = 0
        weights = train_weights(
            graphs,
            [scan.classes.ravel()[graph.voxels] for scan, graph in zip(scans, graphs, strict=True)],
            Weights(start.unary / 2, start.pairwise / 2),  # on the scale of the margins
            regularisation=_REGULARISATION,
            # Near a Dice of 0.8, a voxel that an organ loses costs 1.2 parts, and one that it wrongly gains 0.8.
            penalties=np.add.outer(1.2 * importance, 0.8 * importance) / importance[background:].mean(),
            report=lambda fraction, loss: progress(Progress("Training the MRF", 0.9 + 0.1 * fraction, loss)),
        )
    return Segmenter(training.rounds, weights, connected), list(labels), training.by_scan
