"""What the widgets of one viewer share. It knows nothing of Qt: widgets show it and forward clicks."""

import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
from napari import layers
from napari.components import ViewerModel
from psygnal import Signal

from napari_mmreg.errors import InputError
from napari_mmreg.geometry import Image
from napari_mmreg.io import Labels
from napari_mmreg.overlays import Overlaid
from napari_mmreg.similarity import Similarity
from napari_mmreg.viewer.layers.images import CARRIED, GUIDED, LABELS_OF, OVERLAY, PREDICTED, Input, origin_of, snapshot
from napari_mmreg.viewer.state.alignment import Alignment
from napari_mmreg.viewer.state.study import PointPair, Study, Use, names_of, positions
from napari_mmreg.workflows.runs.cases import SIDES, Case

ROLES = (*SIDES, "fixed_mask", "moving_mask", "fixed_labels", "moving_labels")
_WHY_GUIDED = {PREDICTED: "a model predicted them", "trained on": "a model was trained on them"}
Part = TypeVar("Part")

_workspaces: dict[int, "Workspace"] = {}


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
    """The study, the pair of its scans that is chosen, the trained models, the runs, and the run on display."""

    layers_changed = Signal()
    """A layer was added, removed or renamed, or its part in the study changed."""
    pair_changed = Signal()
    """Other scans are chosen as fixed and moving."""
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
        self.study = Study()
        self._chosen: dict[str, layers.Layer | None] = dict.fromkeys(SIDES)
        self.models: dict[str, Similarity] = {}
        self.runs: list[Alignment] = []
        self.shown: Alignment | None = None
        """A finished run, one under way, or the images as they lie."""
        self.pair: Overlaid | None = None
        """The shown run's images and transform, ready to draw."""
        self.smoothness: float | None = None
        self.last_loss = "", ""
        self._last_number = 0
        self._drawn: dict[layers.Layer, tuple[Alignment, Overlaid]] = {}
        """The last run of each moving scan, with its images ready to draw."""
        self._parts: dict[Any, Any] = {}
        self.study.changed.connect(self._on_changed)
        viewer.layers.events.inserted.connect(self._on_inserted)
        viewer.layers.events.removed.connect(self._on_removed)
        for layer in viewer.layers:
            self._adopt(layer)

    @property
    def viewer(self) -> ViewerModel:
        viewer = self._viewer()
        assert viewer is not None, "a workspace ends with its viewer"
        return viewer

    @property
    def roles(self) -> dict[str, layers.Layer | None]:
        """The chosen pair, with the masks and labels that its scans own. `assign` changes them."""
        found = dict(self._chosen)
        for role in ROLES[len(SIDES) :]:
            side, _, kind = role.partition("_")
            found[role] = None if (layer := found[side]) is None else getattr(self.study.scan(layer), kind)
        return found

    def part(self, kind: Callable[["Workspace"], Part]) -> Part:
        """This workspace's one instance of a class, for state that several widgets share."""
        if kind not in self._parts:
            self._parts[kind] = kind(self)
        return self._parts[kind]

    def _adopt(self, layer: layers.Layer) -> None:
        layer.events.name.connect(self._on_changed)
        if isinstance(layer, layers.Labels):
            _announce_undoing(layer)
        if isinstance(layer, layers.Image) and is_input(layer):
            self.study.update(layer, left_out=CARRIED in layer.metadata)
            if free := [side for side in SIDES if self._chosen[side] is None and layer not in self._chosen.values()]:
                self.assign(free[0], layer)
        if (name := layer.metadata.pop(LABELS_OF, None)) is not None:
            for scan in reversed(self.study.known):  # the newest, since a reader adds labels right after their image
                if name in (
                    scan.layer.name,
                    (origin := origin_of(scan.layer)) and origin.image.name,
                    origin and origin.source,
                ):
                    self.give_labels(scan.layer, layer)
                    break

    def _on_inserted(self, event: Any) -> None:
        self._adopt(event.value)
        self.layers_changed.emit()

    def _on_changed(self, _: Any = None) -> None:
        self.layers_changed.emit()

    def _on_removed(self, event: Any) -> None:
        gone = event.value
        gone.events.name.disconnect(self._on_changed)
        lost = [role for role, layer in self.roles.items() if layer is gone]
        self._chosen = {side: None if layer is gone else layer for side, layer in self._chosen.items()}
        self.study.forget(gone)
        self._drawn.pop(gone, None)
        if self.study.reference is None:
            self.study.set_reference(self._chosen["fixed"])
        for role in lost:
            if not role.endswith("labels"):  # which are only measured, by a tab that asks for them
                name = role.replace("_", " ")
                self.last_loss = role, f"{gone.name} was deleted; choose another layer as {name}."
                self.lost.emit()
            self.points_changed.emit()
        self.layers_changed.emit()

    def assign(self, role: str, layer: layers.Layer | None) -> None:
        """Give a layer a role. Making the moving image the fixed one, or the reverse, swaps the two.

        The fixed image becomes the study's reference, unless it is a link in another scan's chain.
        """
        side, _, kind = role.partition("_")
        if kind:
            if (image := self._chosen[side]) is not None and kind == "labels":
                self.give_labels(image, layer)
            elif image is not None:
                self.study.update(image, mask=layer)
            elif layer is not None:
                self.layers_changed.emit()  # so that the control shows that nothing was chosen
            return
        other, before = SIDES[side == "fixed"], dict(self._chosen)
        swap = {other: before[side]} if layer is not None and before[other] is layer else {}
        self.choose(*(before | swap | {side: layer}).values())
        fixed = self._chosen["fixed"]
        is_link = any(scan.through is fixed for scan in self.study.known) and self.study.reference is not None
        if fixed is not None and fixed is not before["fixed"] and not is_link:
            self.study.set_reference(fixed)

    def give_labels(self, image: layers.Layer, labels: layers.Labels | None) -> None:
        """Make a layer a scan's labels, together with the other layers that the same file gave."""
        if labels in self.study.scan(image).label_layers:
            return
        source = labels is not None and (origin := origin_of(labels)) and origin.source
        same = [x for x in self.viewer.layers if source and (other := origin_of(x)) and other.source is source]
        first, *beneath = [x for x in same if isinstance(x, layers.Labels)] or [labels]
        self.study.update(image, labels=first, beneath=tuple(beneath))

    def choose(self, fixed: layers.Layer | None, moving: layers.Layer | None, *, run_follows: bool = False) -> None:
        """Work on this pair of scans, each with its own labels, mask and points. The reference stays.

        If a `run_follows` at once, the display waits for it: napari takes a second to remove and add its layers.
        """
        if (chosen := {"fixed": fixed, "moving": moving}) == self._chosen:
            return
        self._chosen = chosen
        if self.study.reference is None:
            self.study.set_reference(fixed)
        if self.shown and not self.is_current(self.shown) and not run_follows:
            self.show(None)
        self.pair_changed.emit()
        self.points_changed.emit()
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

    def layers_of(self, run: Alignment) -> list[layers.Layer | None]:
        """A run's fixed and moving layer; None for one that was deleted."""
        both = (getattr(run, side).layer() for side in SIDES)
        return [layer if layer is not None and layer in self.viewer.layers else None for layer in both]

    def owned(self, pair: Sequence[layers.Layer | None], kind: str) -> Callable[[Alignment], dict[str, Image]]:
        """`snapshot` for the "labels" or the "mask" of a fixed and a moving scan, by role, beside a run on the two."""
        readers = {}
        for side, layer in zip(SIDES, pair, strict=True):
            if layer is not None and getattr(scan := self.study.scan(layer), kind) is not None:
                parts = scan.label_layers if kind == "labels" else (scan.mask,)
                readers[f"{side}_{kind}"] = [snapshot(self.viewer, part) for part in parts]

        def whole(run: Alignment, role: str) -> Image:
            parts: list[Any] = [run.beside(role, read()) for read in readers[role]]
            return Labels.of_layers(parts, getattr(run, role.partition("_")[0]).image.grid) if parts[1:] else parts[0]

        return lambda run: {role: whole(run, role) for role in readers}

    def measurable(self, run: Alignment) -> Callable[[], Case]:
        """`snapshot` for a run's case, with its scans' labels and check points."""
        fixed, moving = pair = self.layers_of(run)
        labels = self.owned(pair, "labels")
        pairs = () if fixed is None or moving is None else self.study.points(fixed, moving)
        points: dict[str, Any] = dict(
            zip(("fixed_points", "moving_points"), positions(pairs, "check") or (), strict=False)
        )
        points["point_names"] = names_of(pairs, "check")
        if run.landmarks and np.array_equal(run.landmarks, positions(pairs, "constraint") or ()):
            points["landmark_names"] = names_of(pairs, "constraint")
        outlining = (own for layer in pair if layer is not None for own in self.study.scan(layer).label_layers)
        how = next(filter(None, (own.metadata.get(GUIDED) for own in outlining)), None)
        guided = {"labels": _WHY_GUIDED.get(how, how)} if how else {}
        return lambda: run.case(**points, **labels(run), guided=guided)

    def is_current(self, run: Alignment) -> bool:
        """Whether a run's images are the ones chosen as fixed and moving."""
        return all(self._chosen[side] is getattr(run, side).layer() is not None for side in SIDES)

    def add_model(self, name: str, model: Similarity) -> None:
        """Offer a model as a similarity. It replaces one of the same name."""
        self.models[name] = model
        self.models_changed.emit()

    @property
    def points(self) -> tuple[PointPair, ...]:
        """The matching points of the images now chosen as fixed and moving."""
        fixed, moving = self._chosen.values()
        return () if fixed is None or moving is None else self.study.points(fixed, moving)

    @points.setter
    def points(self, pairs: tuple[PointPair, ...]) -> None:
        fixed, moving = self._chosen.values()
        if fixed is not None and moving is not None:
            self.study.set_points(fixed, moving, pairs)
        self.points_changed.emit()

    def points_for(self, *uses: Use) -> tuple[np.ndarray, np.ndarray] | None:
        """The chosen pair's `positions`."""
        return positions(self.points, *uses)

    def pairing(self) -> Callable[[Alignment], Overlaid]:
        """`Alignment.pair` for any thread. It spares the copying of voxels that were drawn before."""
        known = [*self._drawn.values(), *([(self.shown, self.pair)] if self.shown and self.pair else [])]

        def pair_of(run: Alignment) -> Overlaid:
            if (pair := next((pair for other, pair in known if run.has_voxels_of(other)), None)) is None:
                same = (pair.fixed for other, pair in known if run.fixed.has_voxels_of(other.fixed))
                pair = run.pair()
                pair = replace(pair, fixed=next(same, pair.fixed))
            return replace(pair, transform=run.transform)

        return pair_of

    def drawable(self, run: Alignment, pair: Overlaid | None = None) -> Overlaid:
        """`Alignment.pair`, kept for the next time. A worker that has it at hand saves this thread from making it."""
        pair = pair or self.pairing()(run)
        if (layer := self.layers_of(run)[1]) is not None:
            self._drawn[layer] = run, pair
        return pair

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
        if pair:
            self.drawable(run, pair)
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

    def take_verdicts(self, judged: Sequence[Alignment]) -> None:
        """From `Alignment.judged`, for those runs that still have the transform that was judged."""
        found = {run.transform: run for run in judged}
        for run in self.runs:
            if done := found.get(run.transform):
                self.update_run(replace(run, warnings=done.warnings, findings=done.findings))

    def restore_run(self, run: Alignment) -> None:
        """Show a run, and choose its images again where their layers remain."""
        remaining = zip(self.layers_of(run), self._chosen.values(), strict=True)
        fixed, moving = (chosen if layer is None else layer for layer, chosen in remaining)
        self.choose(fixed, None if moving is fixed else moving, run_follows=True)
        self.show(run)

    def delete_run(self, run: Alignment) -> None:
        self.runs = [other for other in self.runs if other.number != run.number]
        if self.shown and self.shown.number == run.number:
            self.show(next((other for other in reversed(self.runs) if self.is_current(other)), None))
        self.runs_changed.emit()
