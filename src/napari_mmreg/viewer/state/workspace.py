"""What the widgets of one viewer share. It knows nothing of Qt: widgets show it and forward clicks."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, TypeVar

import numpy as np
from napari import layers
from napari.components import ViewerModel
from psygnal import Signal

from napari_mmreg.errors import InputError
from napari_mmreg.overlays import Overlaid
from napari_mmreg.similarity import Similarity
from napari_mmreg.viewer.layers.images import LABELS_OF, OVERLAY, Input, snapshot
from napari_mmreg.viewer.state.alignment import Alignment
from napari_mmreg.workflows.runs.cases import Case

SIDES = ("fixed", "moving")
ROLES = (*SIDES, "fixed_mask", "moving_mask", "fixed_labels", "moving_labels")
Use = Literal["constraint", "start", "check"]
Part = TypeVar("Part")

_workspaces: dict[int, "Workspace"] = {}


@dataclass(frozen=True, eq=False)
class PointPair:
    """The same place in the two images, in LPS millimetres."""

    fixed: np.ndarray
    moving: np.ndarray
    use: Use = "constraint"


def workspace_of(viewer: ViewerModel) -> "Workspace":
    """The viewer's one workspace."""
    viewer = getattr(viewer, "__wrapped__", viewer)  # napari hands each widget a proxy of its own
    if id(viewer) not in _workspaces:
        _workspaces[id(viewer)] = Workspace(viewer)
        weakref.finalize(viewer, _workspaces.pop, id(viewer))
    return _workspaces[id(viewer)]


def is_input(layer: layers.Layer) -> bool:
    return isinstance(layer, layers.Image | layers.Labels) and OVERLAY not in layer.metadata


def _announce_undoing(layer: layers.Labels) -> None:
    """Make the layer's `undo` and `redo` end in a paint event, as every other edit does; napari's only redraw it."""

    def announced(edit: Callable[[layers.Labels], None]) -> None:
        redrawn: list[object] = []
        note = layer.events.set_data.connect(lambda event: redrawn.append(event))
        edit(layer)
        layer.events.set_data.disconnect(note)
        if redrawn or not layer.visible:
            layer.events.paint(value=[])

    layer.undo, layer.redo = partial(announced, type(layer).undo), partial(announced, type(layer).redo)


class Workspace:
    """Which layer has which role, the trained models, the matching points, the runs, and the run on display."""

    layers_changed = Signal()
    """A layer was added, removed or renamed, or a role went to another."""
    models_changed = Signal()
    points_changed = Signal()
    runs_changed = Signal()
    shown_changed = Signal()
    """Another alignment is on display; during a run, several times a second."""
    smoothness_picked = Signal()
    """The user picked `smoothness` from a curve."""
    lost = Signal()
    """A layer that had a role was deleted; `last_loss` has the role, and a sentence that says so."""

    def __init__(self, viewer: ViewerModel) -> None:
        self._viewer = weakref.ref(viewer)
        self.roles: dict[str, layers.Layer | None] = dict.fromkeys(ROLES)
        self.models: dict[str, Similarity] = {}
        self.runs: list[Alignment] = []
        self.shown: Alignment | None = None
        """A finished run, one under way, or the images as they lie."""
        self.pair: Overlaid | None = None
        """The shown run's images and transform, ready to draw."""
        self.smoothness: float | None = None
        self.last_loss = "", ""
        self._last_number = 0
        self._points: dict[tuple[Any, ...], tuple[PointPair, ...]] = {}
        self._parts: dict[Any, Any] = {}
        viewer.layers.events.inserted.connect(self._on_inserted)
        viewer.layers.events.removed.connect(self._on_removed)
        for layer in viewer.layers:
            self._adopt(layer)

    @property
    def viewer(self) -> ViewerModel:
        viewer = self._viewer()
        assert viewer is not None, "a workspace ends with its viewer"
        return viewer

    def part(self, kind: Callable[["Workspace"], Part]) -> Part:
        """This workspace's one instance of a class, for state that several widgets share."""
        if kind not in self._parts:
            self._parts[kind] = kind(self)
        return self._parts[kind]

    def _adopt(self, layer: layers.Layer) -> None:
        layer.events.name.connect(self._on_renamed)
        if isinstance(layer, layers.Labels):
            _announce_undoing(layer)
        free = [side for side in SIDES if self.roles[side] is None]
        if free and isinstance(layer, layers.Image) and is_input(layer):
            self.assign(free[0], layer)
        for side in SIDES:
            if (image := self.roles[side]) is not None and layer.metadata.get(LABELS_OF) == image.name:
                self.assign(f"{side}_labels", layer)

    def _on_inserted(self, event: Any) -> None:
        self._adopt(event.value)
        self.layers_changed.emit()

    def _on_renamed(self, _: Any) -> None:
        self.layers_changed.emit()

    def _on_removed(self, event: Any) -> None:
        event.value.events.name.disconnect(self._on_renamed)
        for role in [role for role, layer in self.roles.items() if layer is event.value]:
            self.roles[role] = None
            if not role.endswith("labels"):  # which are only measured, by a tab that asks for them
                name = role.replace("_", " ")
                self.last_loss = role, f"{event.value.name} was deleted; choose another layer as {name}."
                self.lost.emit()
            self.points_changed.emit()
        self.layers_changed.emit()

    def assign(self, role: str, layer: layers.Layer | None) -> None:
        """Give a layer a role. Making the moving image the fixed one, or the reverse, swaps the two."""
        if self.roles[role] is layer:
            return
        if role in SIDES:
            other = SIDES[role == "fixed"]
            if layer is not None and self.roles[other] is layer:
                swapped = tuple(PointPair(pair.moving, pair.fixed, pair.use) for pair in self.points)
                for kind in ("", "_mask", "_labels"):
                    self.roles[role + kind], self.roles[other + kind] = (
                        self.roles[other + kind],
                        self.roles[role + kind],
                    )
                self._points[self._key()] = swapped
            else:
                self.roles |= {role: layer, f"{role}_mask": None, f"{role}_labels": None}
            if self.shown and not self.is_current(self.shown):
                self.show(None)
            self.points_changed.emit()
        self.roles[role] = layer
        self.layers_changed.emit()

    def snapshot(self, role: str) -> Callable[[], Input]:
        """`layers.snapshot` of the layer with this role."""
        layer = self.roles[role]
        if layer is None:
            raise InputError(f"No {role} image is chosen; open one with the Load widget, then choose it as {role}.")
        return snapshot(self.viewer, layer)

    def unregistered(self) -> Callable[[], Alignment]:
        """The same for the fixed and the moving image, as they lie."""
        fixed, moving = self.snapshot("fixed"), self.snapshot("moving")
        return lambda: Alignment.unregistered(fixed(), moving())

    def optional(self, *roles: str) -> Callable[[], dict[str, Input]]:
        """`snapshot` for those of the roles that a layer has."""
        readers = {role: self.snapshot(role) for role in roles if self.roles[role] is not None}
        return lambda: {role: read() for role, read in readers.items()}

    def measurable(self, run: Alignment) -> Callable[[], Case]:
        """`snapshot` for a run's case, with the labels and check points if they are of its images."""
        current = self.is_current(run)
        labels = self.optional(*("fixed_labels", "moving_labels") * current)
        points = (
            dict(zip(("fixed_points", "moving_points"), self.points_for("check") or (), strict=False))
            if current
            else {}
        )
        return lambda: run.case(**points, **{role: run.beside(role, scan) for role, scan in labels().items()})

    def is_current(self, run: Alignment) -> bool:
        """Whether a run's images are the ones chosen as fixed and moving."""
        return all(self.roles[side] is getattr(run, side).layer() is not None for side in SIDES)

    def add_model(self, name: str, model: Similarity) -> None:
        """Offer a model as a similarity. It replaces one of the same name."""
        self.models[name] = model
        self.models_changed.emit()

    def _key(self) -> tuple[Any, ...]:
        return tuple(getattr(self.roles[side], "unique_id", None) for side in SIDES)

    @property
    def points(self) -> tuple[PointPair, ...]:
        """The matching points of the images now chosen as fixed and moving."""
        return self._points.get(self._key(), ())

    @points.setter
    def points(self, pairs: tuple[PointPair, ...]) -> None:
        self._points[self._key()] = pairs
        self.points_changed.emit()

    def points_for(self, *uses: Use) -> tuple[np.ndarray, np.ndarray] | None:
        """The fixed and the moving points with one of these uses, or None if there are none."""
        pairs = [pair for pair in self.points if pair.use in uses]
        return (np.array([pair.fixed for pair in pairs]), np.array([pair.moving for pair in pairs])) if pairs else None

    def pairing(self) -> Callable[[Alignment], Overlaid]:
        """`Alignment.pair` for any thread. It spares the copying of voxels that are on display now."""
        shown, pair = self.shown, self.pair
        return lambda run: pair if shown and pair and run.has_voxels_of(shown) else run.pair()

    def show(self, run: Alignment | None, pair: Overlaid | None = None) -> None:
        """Display a run. A worker that has `run.pair()` at hand saves this thread from making it."""
        if run and not pair:
            pair = self.pairing()(run)
        self.shown, self.pair = run, replace(pair, transform=run.transform) if run and pair else None
        self.shown_changed.emit()

    def add_run(self, run: Alignment, pair: Overlaid | None = None, *, show: bool = True) -> Alignment:
        """Number a finished run, list it and show it."""
        self._last_number += 1
        run = replace(run, number=self._last_number)
        self.runs.append(run)
        if show:
            self.show(run, pair)
        self.runs_changed.emit()
        return run

    def update_run(self, run: Alignment) -> None:
        """Put a changed run in the place of the one with its number."""
        self.runs = [run if other.number == run.number else other for other in self.runs]
        if self.shown and self.shown.number == run.number:
            self.show(run)
        self.runs_changed.emit()

    def restore_run(self, run: Alignment) -> None:
        """Show a run, and choose its images again where their layers remain."""
        for side in SIDES:
            if (layer := getattr(run, side).layer()) is not None and layer in self.viewer.layers:
                self.assign(side, layer)
        self.show(run)

    def delete_run(self, run: Alignment) -> None:
        self.runs = [other for other in self.runs if other.number != run.number]
        if self.shown and self.shown.number == run.number:
            self.show(next((other for other in reversed(self.runs) if self.is_current(other)), None))
        self.runs_changed.emit()
