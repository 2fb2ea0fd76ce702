"""Giving the classes of several label maps one set of ids."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count

import numpy as np

from napari_mmreg.errors import InputError
from napari_mmreg.evaluation.overlap import label_counts
from napari_mmreg.io.labels import Colour, Labels
from napari_mmreg.learning.augment import UNKNOWN
from napari_mmreg.learning.segmenter import MAX_CLASSES
from napari_mmreg.similarity.models.model import SIDES
from napari_mmreg.workflows.training.labelled import BACKGROUND


def plain(name: str) -> str:
    return " ".join(name.split())


def joined_ids(named: Mapping[int, str], other: Mapping[int, str], used: Collection[int] = ()) -> dict[int, int]:
    """The shared id for each of another map's classes, given the `named` classes so far and any further ids `used`.

    Names count before ids, since editors number their segments in the order they were drawn. A class with no name or
    a new one keeps its id, unless that would make it one with a class that is known to be another.
    """
    by_name = {plain(name).casefold(): label for label, name in named.items()}
    keys = {label: plain(name).casefold() for label, name in other.items()}
    ids = {label: by_name[key] for label, key in keys.items() if key in by_name}
    spare = (n for n in count(1) if n not in named and n not in used and n not in other)
    for label, key in keys.items():
        if key in by_name:
            ids[label] = by_name[key]
            continue
        taken = label in ids.values() or (label in named and (key or named[label] == BACKGROUND))
        ids[label] = next(spare) if taken else label
        if key:
            by_name[key] = ids[label]
    return ids


@dataclass
class Legend:
    """The classes that a set of label maps share, by their ids in the model. The background's is 0."""

    ids: list[int] = field(default_factory=list)
    names: dict[int, str] = field(default_factory=dict)
    colours: dict[int, Colour] = field(default_factory=dict)

    def add(self, labels: Labels, *, strokes: bool) -> dict[int, int]:
        """Take in a map's classes, and return the shared id for each of its own."""
        present = label_counts(labels.array)
        if not present:
            raise InputError(f"{labels.name} is empty; paint the organs in it, or leave it out")
        if len(present) > MAX_CLASSES:
            raise _too_many(f"{labels.name} has {len(present)} labels")
        own = {label: labels.names.get(label, "") for label in present}
        shared = joined_ids(self.names | {0: BACKGROUND}, own, self.ids) | ({} if strokes else {0: 0})
        for label in present:
            if shared[label] and plain(own[label]):
                self.names.setdefault(shared[label], plain(own[label]))
            if shared[label] and label in labels.colours:
                self.colours.setdefault(shared[label], labels.colours[label])
        self.ids = sorted({*self.ids, *shared.values()}, key=lambda label: (label != 0, label))
        if len(self.ids) > MAX_CLASSES:
            raise _too_many(f"with {labels.name} there are {len(self.ids)} classes")
        return shared

    def title(self, label: int) -> str:
        return self.names.get(label, f"label {label}" if label else f"the {BACKGROUND}")

    def check_sides(self, present: Sequence[set[int]]) -> None:
        """`present` holds the ids that the fixed and the moving side's scans have."""
        if len(self.ids) < 2:
            raise InputError(
                f"only one class, {self.title(self.ids[0])}, is painted; "
                f"paint a second one too, such as a class named {BACKGROUND} around it"
            )
        for side, found in zip(SIDES, present, strict=True):
            if missing := [self.title(label) for label in self.ids if label not in found]:
                raise InputError(
                    f"no {side} image has {' or '.join(missing)}; paint it in one, or remove it on the other side"
                )


def _too_many(what: str) -> InputError:
    return InputError(f"{what}, and the limit is {MAX_CLASSES} with the background; merge or remove some")


def to_classes(ids: np.ndarray, shared: dict[int, int], legend: Legend) -> np.ndarray:
    """A map's ids as uint8 class numbers, given what `Legend.add` returned for it."""
    classes = np.full(ids.shape, UNKNOWN, np.uint8)
    for own, label in shared.items():
        classes[ids == own] = legend.ids.index(label)
    return classes
