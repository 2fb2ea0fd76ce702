"""A reference scan and any number of others, each with what belongs to it. It knows nothing of Qt."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from napari import layers
from psygnal import Signal

from napari_mmreg.errors import InputError

Use = Literal["constraint", "start", "check"]
OWNED = ("labels", "strokes", "mask")
"""The fields of a `Scan` that hold a layer which lies with it."""


@dataclass(frozen=True, eq=False)
class PointPair:
    """The same place in two images, in LPS millimetres."""

    fixed: np.ndarray
    moving: np.ndarray
    use: Use = "constraint"
    name: str = ""

    @cached_property
    def swapped(self) -> "PointPair":
        """Always the same object, since pairs are told apart by identity."""
        return replace(self, fixed=self.moving, moving=self.fixed)


def positions(pairs: Iterable[PointPair], *uses: Use) -> tuple[np.ndarray, np.ndarray] | None:
    """The fixed and the moving points with one of these uses, or None if there are none."""
    kept = [pair for pair in pairs if pair.use in uses]
    return (np.array([pair.fixed for pair in kept]), np.array([pair.moving for pair in kept])) if kept else None


def names_of(pairs: Iterable[PointPair], *uses: Use) -> tuple[str, ...]:
    """To go with `positions`. Empty if none of them has a name."""
    names = [pair.name for pair in pairs if pair.use in uses]
    return tuple(name or str(number) for number, name in enumerate(names, 1)) if any(names) else ()


@dataclass(eq=False)
class Scan:
    """Change it through `Study.update`, which tells the widgets."""

    layer: layers.Layer
    labels: layers.Labels | None = None
    """Complete outlines, in which unpainted means background. Figures are measured by them."""
    beneath: tuple[layers.Labels, ...] = ()
    """Further layers of `labels`, with other ids, where structures overlap."""
    strokes: layers.Labels | None = None
    """Painting under way, in which unpainted means unknown."""
    mask: layers.Layer | None = None
    side: str | None = None
    """Which of a model's two modalities the user says it is: "fixed" or "moving"."""
    through: layers.Layer | None = None
    """The scan that it is aligned to on its way to the reference, as a PET to its CT; None for the reference itself."""
    left_out: bool = False
    """Whether registering and exporting the whole study pass it over."""
    matches: dict[layers.Layer, tuple[PointPair, ...]] = field(default_factory=dict)
    """Its matching points with each other scan, which is their fixed side. Only one scan of the two holds them."""

    @property
    def label_layers(self) -> tuple[layers.Labels, ...]:
        return () if self.labels is None else (self.labels, *self.beneath)

    def beside(self, layer: layers.Labels) -> tuple[layers.Labels, ...]:
        """The other layers of its labels, if this is one of them."""
        return tuple(other for other in self.label_layers if other is not layer) if layer in self.label_layers else ()

    @property
    def owned(self) -> list[layers.Layer]:
        return [layer for layer in (*self.label_layers, self.strokes, self.mask) if layer is not None]

    @property
    def window(self) -> tuple[float, float] | None:
        """The layer keeps it, so that napari's own slider sets it too."""
        limits = self.layer.contrast_limits if isinstance(self.layer, layers.Image) else None
        return (float(limits[0]), float(limits[1])) if limits else None


class Study:
    """The only record of which layer belongs to which scan."""

    changed = Signal()

    def __init__(self) -> None:
        self.reference: layers.Layer | None = None
        self._scans: dict[layers.Layer, Scan] = {}

    def scan(self, layer: layers.Layer) -> Scan:
        """What belongs to a layer. Any layer can be a scan, since label maps are registered too."""
        return self._scans.get(layer) or Scan(layer)

    def _kept(self, layer: layers.Layer) -> Scan:
        return self._scans.setdefault(layer, Scan(layer))

    @property
    def known(self) -> list[Scan]:
        return list(self._scans.values())

    @property
    def scans(self) -> list[Scan]:
        """The reference, then the other images that are not just some scan's mask."""
        others = [
            scan
            for layer, scan in self._scans.items()
            if layer is not self.reference and isinstance(layer, layers.Image) and self.owner_of(layer) is None
        ]
        return others if self.reference is None else [self.scan(self.reference), *others]

    def owner_of(self, layer: layers.Layer) -> Scan | None:
        """The scan that has this layer as its labels, strokes or mask."""
        owners = (scan for scan in self._scans.values() if layer in scan.owned)
        return next((scan for scan in owners if scan.layer is not layer), None)

    def update(self, layer: layers.Layer, **changes: Any) -> None:
        """Set fields of the layer's `Scan`."""
        if (through := changes.get("through")) is not None and layer in self.chain(through):
            raise InputError(f"{through.name} is itself aligned through {layer.name}; choose another scan.")
        scan = self._kept(layer)
        if changes.get("labels", scan.labels) is not scan.labels:
            changes = {"beneath": ()} | changes
        if any(getattr(scan, name) != value for name, value in changes.items()):
            for name, value in changes.items():
                setattr(scan, name, value)
            self.changed.emit()

    def set_reference(self, layer: layers.Layer | None) -> None:
        if layer is self.reference:
            return
        self.reference = layer
        if layer is not None:
            scan = self._kept(layer)
            scan.through, scan.left_out = None, False
        self.changed.emit()

    def chain(self, layer: layers.Layer) -> list[layers.Layer]:
        """The layer, then each scan that it is aligned through, and last the reference."""
        found = [layer]
        while (target := self.target_of(found[-1])) is not None:
            found.append(target)
        return found

    def target_of(self, layer: layers.Layer) -> layers.Layer | None:
        """The scan that this one is registered to; None for the reference."""
        through = self.scan(layer).through
        return None if layer is self.reference else self.reference if through is None else through

    def points(self, fixed: layers.Layer, moving: layers.Layer) -> tuple[PointPair, ...]:
        other_way = self.scan(fixed).matches.get(moving, ())
        return self.scan(moving).matches.get(fixed) or tuple(pair.swapped for pair in other_way)

    def set_points(self, fixed: layers.Layer, moving: layers.Layer, pairs: Iterable[PointPair]) -> None:
        self.scan(fixed).matches.pop(moving, None)
        self._kept(moving).matches[fixed] = tuple(pairs)

    def forget(self, layer: layers.Layer) -> None:
        """Drop a deleted layer, wherever it had a part."""
        self._scans.pop(layer, None)
        if self.reference is layer:
            self.reference = None
        for scan in self._scans.values():
            scan.matches.pop(layer, None)
            kept = tuple(own for own in scan.label_layers if own is not layer)
            scan.labels, scan.beneath = next(iter(kept), None), kept[1:]
            for name in (*OWNED, "through"):
                if getattr(scan, name) is layer:
                    setattr(scan, name, None)
