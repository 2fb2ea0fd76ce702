"""Training the cascade, so that each round learns from mistakes like those it will meet.

Every round is boosted once per fold, without that fold's voxels. The next round, and the MRF's weights, learn from
what each voxel's own fold predicts for it. A new scan gets the mean score of all the folds.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from napari_mmreg.features.context import Context, Layout, Level, draw_probes
from napari_mmreg.learning.augment import UNKNOWN, Labelled, altered
from napari_mmreg.learning.boosting import Trees, gentleboost
from napari_mmreg.learning.cascade import Round, classify, to_bytes
from napari_mmreg.parallel import map_items

_FOLDS = 4
_PROBES = 200
_TOTAL_RATE = 30  # more trees take smaller steps
_BLOCK = 8  # voxels along the side of a crop, where folds are crops
_COARSEST_EXTENT = 28


class Effort(NamedTuple):
    """How much work training does."""

    trees: int
    copies: int
    samples: int
    folds: int

    @classmethod
    def suited(cls, scans: int, trees: int | None = None, copies: int | None = None) -> "Effort":
        """Few scans have little to teach, however much they are altered. Eight or more get the full effort."""
        share = min(scans / 8, 1)
        trees, copies = trees or round(150 * share**0.6), round(120 * share**0.85) if copies is None else copies
        return cls(trees, copies, round(400_000 * share**0.85), _FOLDS if scans > 2 else 2)


@dataclass(frozen=True)
class Plan:
    """One round's size."""

    level: Level
    copies: int
    trees: int
    reach: float
    """Of its probes, in its own voxels."""


def plan_rounds(scans: Sequence[Labelled], effort: Effort) -> list[Plan]:
    """Two rounds that find the classes, one that shapes them and one that fits them to the scan's edges."""
    halvings = max(round(np.log2(np.median([max(scan.classes.shape) for scan in scans]) / _COARSEST_EXTENT)), 0)
    fine = Level(tinted=scans[0].levels.ndim == 4)
    coarse = fine._replace(factor=1 << halvings, gabor=True, placed=True)
    middle = fine._replace(factor=1 << (halvings + 1) // 2, placed=True)
    trees = effort.trees
    few, some, many = (max(effort.copies // share, len(scans)) for share in (4, 2, 1))
    finding = [Plan(coarse, many, trees, 8), Plan(coarse, many, trees, 7)]
    return [*finding, Plan(middle, some, trees, 10), Plan(fine, few, -(-trees // 2), 8)]


@dataclass(frozen=True)
class _Copy:
    """uint8 (z, y, x) arrays. `intensity` may have tints too."""

    intensity: np.ndarray
    classes: np.ndarray
    folds: np.ndarray

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Up to about `count` labelled voxels, (3, count) in random order. Small classes get more than their share."""
        classes = self.classes.ravel()
        sizes = np.bincount(classes, minlength=UNKNOWN + 1)
        shares = sizes**0.75 * (np.arange(UNKNOWN + 1) != UNKNOWN)
        chances = (count * shares / (shares.sum() * sizes + 1)).astype(np.float32)
        drawn = np.flatnonzero(rng.random(len(classes), np.float32) < chances[classes])
        return np.array(np.unravel_index(rng.permutation(drawn), self.classes.shape))


class CascadeTraining:
    """Add the rounds one by one, coarse to fine, with no more copies than the round before."""

    def __init__(self, scans: Sequence[Labelled], classes: int, effort: Effort, seed: int) -> None:
        self.classes, self.seed, self._samples = classes, seed, effort.samples
        copies = max(effort.copies, len(scans))
        self.rounds: list[tuple[Round, Trees]] = []
        folds = min(effort.folds, len(scans))
        has_class = [np.any([scan.sizes[:classes] for scan in scans[fold::folds]], 0) for fold in range(folds)]
        self.by_scan = bool(np.all(np.sum(has_class, 0) > 1))
        """Whether folds are whole scans. If that would hide a class from a fold's classifier, they are small crops."""
        self.folds = folds if self.by_scan else effort.folds

        def copy(index: int) -> _Copy:
            scan, shown = scans[index % len(scans)], None
            if index < len(scans):
                intensity, labels = to_bytes(scan.levels), scan.classes
            else:
                intensity, shown = altered(scan, np.random.default_rng([seed, index]))
                labels = scan.classes.take(shown)
            if self.by_scan:
                return _Copy(intensity, labels, np.broadcast_to(np.uint8(index % len(scans) % folds), labels.shape))
            z, y, x = np.ix_(*map(np.arange, scan.classes.shape))
            crops = ((z // _BLOCK + y // _BLOCK + x // _BLOCK) % self.folds).astype(np.uint8)
            return _Copy(intensity, labels, crops if shown is None else crops.take(shown))

        self._copies = map_items(copy, range(copies))
        self._found: list[np.ndarray | None] = [None] * copies  # by the round before the latest
        self._factor = 1
        self._latest: list[Trees] = []

    def held_out(self, index: int) -> np.ndarray:
        """The latest round's (class, z, y, x) probabilities for a copy. The first copies are the scans themselves."""
        this = self.rounds[-1][0]
        context = Context(self._copies[index].intensity, this.level)
        features, where, found = this.begin(context, self._found[index], self._factor)
        folds = self._copies[index].folds[(slice(None, None, this.level.factor),) * 3]
        for fold, trees in enumerate(self._latest):
            found = classify(features, trees, where & (folds == fold), found)
        assert found is not None
        return found

    def add_round(self, plan: Plan, *, depth: int, report: Callable[[float], None]) -> None:
        """`report` gets the fraction of this round that is done."""
        number, copies = len(self.rounds), range(plan.copies)
        del self._copies[plan.copies :]
        if number:
            self._found = map_items(lambda index: self.held_out(index).astype(np.float16), copies)
            self._factor = self.rounds[-1][0].level.factor
        report(0.2)
        layout = Layout(2 + (len(self._copies[0].intensity) > 1), plan.level, self.classes if number else 0)
        rng = np.random.default_rng([self.seed, number, 1])
        this = Round(plan.level, draw_probes(layout, _PROBES, plan.reach, rng))
        wanted, factor = self._samples // plan.copies, plan.level.factor

        def draw(index: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            copy, rng = self._copies[index], np.random.default_rng([self.seed, number, 2, index])
            features, where, _ = this.begin(Context(copy.intensity, plan.level), self._found[index], self._factor)
            voxels = copy.draw(3 * wanted, rng)
            # A few settled voxels too, so that a class that is never in doubt is still known.
            kept = np.flatnonzero(where[*voxels // factor] | (rng.random(voxels.shape[1]) < 0.05))[:wanted]
            voxels = voxels[:, kept]
            return features.at(voxels // factor), copy.classes[*voxels], copy.folds[*voxels]

        samples, labels, folds = map(np.concatenate, zip(*map_items(draw, copies), strict=True))
        report(0.5)

        def fit(fold: int) -> Trees:
            used = folds != fold
            used |= ~np.isin(labels, labels[used])  # a dab that lies wholly in this fold
            rate = min(_TOTAL_RATE / plan.trees, 0.7)
            seed = int(np.random.default_rng([self.seed, number, 3, fold]).integers(1 << 32))
            return gentleboost(
                samples[used], labels[used], self.classes, trees=plan.trees, depth=depth, rate=rate, seed=seed
            )

        self._latest = map_items(fit, range(self.folds))
        self.rounds.append((this, Trees.joined(self._latest, 1 / self.folds)))
        report(1.0)
