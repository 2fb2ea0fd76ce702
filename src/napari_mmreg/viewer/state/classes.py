"""The classes that all of a viewer's scans are labelled with."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np
from matplotlib import colormaps
from napari import layers
from psygnal import Signal

from napari_mmreg.errors import InputError
from napari_mmreg.evaluation.overlap import label_counts
from napari_mmreg.geometry import Grid
from napari_mmreg.io.labels import Colour, Labels
from napari_mmreg.learning.segmenter import MAX_CLASSES
from napari_mmreg.viewer.layers.images import SEE_THROUGH, label_style
from napari_mmreg.viewer.state.workspace import SIDES, Workspace, is_input
from napari_mmreg.workflows.training.labelled import BACKGROUND, are_strokes
from napari_mmreg.workflows.training.legend import joined_ids, plain
from napari_mmreg.workflows.training.prediction import Prediction

BACKGROUND_ID = 254  # not 255, which binary masks use
_BRUSHES_ACROSS = 32
_PALETTE = colormaps["tab10"]([3, 2, 0, 8, 4, 1, 9, 6, 5])[:, :3].tolist()  # without its grey


def _placeholder(label: int) -> str:
    return f"class {label}"


class Classes:
    """A layer of strokes has the background among its classes. In complete labels, the background is unpainted."""

    changed = Signal()
    painted = Signal()
    """A stroke ended in `last_painted`."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self.names: dict[int, str] = {BACKGROUND_ID: BACKGROUND}
        self.colours: dict[int, Colour] = {BACKGROUND_ID: (0.75, 0.75, 0.75)}
        self._layers: dict[layers.Labels, bool] = {}  # whether each holds strokes
        self.last_painted: layers.Labels | None = None
        self.proposals: dict[layers.Labels, Prediction] = {}
        """What a model proposed, by the layer of strokes that corrects it."""
        self._pair = {side: workspace.roles[side] for side in SIDES}
        workspace.viewer.layers.events.removed.connect(self._on_removed)
        workspace.pair_changed.connect(self._keep_sides)
        self.add()

    def _on_removed(self, event: Any) -> None:
        kept = self._workspace.viewer.layers
        self._layers = {layer: strokes for layer, strokes in self._layers.items() if layer in kept}
        self.proposals = {layer: proposal for layer, proposal in self.proposals.items() if layer in kept}
        if self.last_painted is event.value:
            self.last_painted = None
        self._pair = {
            side: image if image is not None and image in kept else None for side, image in self._pair.items()
        }

    def _keep_sides(self) -> None:
        """A labelled scan that leaves the chosen pair keeps the side that it had there."""
        before, self._pair = self._pair, {side: self._workspace.roles[side] for side in SIDES}
        for side, image in before.items():
            if self.labels_of(image) is not None and self.side_of(image) is None:
                self.set_side(image, side)

    def _on_painted(self, event: Any) -> None:
        self.last_painted = event.source
        self.painted.emit()

    def add(self, label: int | None = None) -> int:
        """A new class, with a placeholder for a name."""
        if len(self.names) >= MAX_CLASSES:
            raise InputError(f"There are {MAX_CLASSES} classes, which is the limit; merge or remove some.")
        label = label or next(n for n in count(1) if n not in self.names)
        self.names[label], self.colours[label] = _placeholder(label), tuple(_PALETTE[(label - 1) % len(_PALETTE)])
        self._restyle()
        return label

    def rename(self, label: int, name: str) -> None:
        name = plain(name) or _placeholder(label)
        if self._named(name) not in (None, label):
            raise InputError(f"Another class is called {name}; choose another name.")
        self.names[label] = name
        self._restyle()

    def recolour(self, label: int, colour: Colour) -> None:
        self.colours[label] = colour
        self._restyle()

    def remove(self, label: int) -> None:
        if label == BACKGROUND_ID:
            raise InputError("The background cannot be removed.")
        for layer in self._layers:
            if (np.asarray(layer.data) == label).any():
                raise InputError(f"{self.names[label]} is painted in {layer.name}; erase it there first.")
        del self.names[label], self.colours[label]
        self._restyle()

    def _named(self, name: str) -> int | None:
        return next((label for label, known in self.names.items() if known.casefold() == name.casefold()), None)

    def legend(self, *, strokes: bool) -> tuple[dict[int, str], dict[int, Colour]]:
        ids = [label for label in self.names if strokes or label != BACKGROUND_ID]
        return {label: self.names[label] for label in ids}, {label: self.colours[label] for label in ids}

    def _restyle(self) -> None:
        for layer, strokes in self._layers.items():
            style = label_style(Labels(np.zeros((1, 1)), np.eye(3), "", None, *self.legend(strokes=strokes)))
            layer.features, layer.colormap = style.get("features", {}), style.get("colormap", layer.colormap)
        self.changed.emit()

    def blank(self, grid: Grid, name: str) -> Labels:
        """Empty strokes."""
        return Labels(np.zeros(grid.shape, np.uint8), grid.affine, name, None, *self.legend(strokes=True))

    def merge(self, name: str, names: Mapping[int, str], colours: Mapping[int, Colour]) -> dict[int, int]:
        """Take in the classes of other labels, of which some may have "" as a name. Returns the id here of each."""
        named = {label: known for label, known in self.names.items() if known != _placeholder(label)}
        names = {label: "" if own == _placeholder(label) else plain(own) for label, own in names.items()}
        ids = joined_ids(named, names, self.names)
        if len({*self.names, *ids.values()}) > MAX_CLASSES:
            raise InputError(f"{name} has {len(names)} labels, and there can be {MAX_CLASSES} classes; merge some.")
        for own, label in ids.items():
            if label not in self.names:
                self.add(label)
            if names[own] and label not in named:
                self.names[label], self.colours[label] = names[own], colours.get(own, self.colours[label])
        self._restyle()
        return ids

    def attach(self, image: layers.Layer, layer: layers.Labels | None, *, strokes: bool | None = None) -> None:
        """Make `layer` the one that outlines `image`. A layer that is new here must say whether it holds strokes."""
        study = self._workspace.study
        if layer is None:
            labels = study.scan(image).labels
            study.update(image, strokes=None, labels=None if labels in self._layers else labels)
        else:
            layer.events.paint.connect(self._on_painted)
            if layer not in self._layers:
                layer.brush_size = max(max(layer.data.shape) // _BRUSHES_ACROSS, 1)
            self._layers[layer] = self._layers[layer] if strokes is None else strokes
            if self._layers[layer]:
                study.update(image, strokes=layer)
            else:
                study.update(image, strokes=None, labels=layer, beneath=study.scan(image).beside(layer))
        self._restyle()

    def show_alone(self, image: layers.Layer) -> None:
        """Show a scan plainly, with its labels, and hide the other scans with theirs."""
        if {"colormap": image.colormap.name, "opacity": image.opacity} == SEE_THROUGH:
            image.colormap, image.opacity = "gray", 1
        for scan in self._workspace.viewer.layers:
            if isinstance(scan, layers.Image) and is_input(scan):
                others = () if scan is image else self._workspace.study.scan(scan).label_layers
                for layer in (scan, self.labels_of(scan), *others):
                    if layer is not None and layer.visible != (scan is image):
                        layer.visible = scan is image

    def pick(self, layer: layers.Labels, label: int) -> None:
        """Load the brush with a class, in a layer that is widened if its type cannot hold the number."""
        if label > np.iinfo(layer.data.dtype).max:
            layer.data = layer.data.astype(np.promote_types(layer.data.dtype, np.min_scalar_type(label)))
        layer.selected_label = 0 if label == BACKGROUND_ID and not self.holds_strokes(layer) else label
        self._workspace.viewer.layers.selection.active = layer

    def knows(self, layer: layers.Layer) -> bool:
        return layer in self._layers

    def holds_strokes(self, layer: layers.Labels) -> bool:
        return self._layers[layer]

    def labels_of(self, image: layers.Layer | None) -> layers.Labels | None:
        """The scan's strokes or, without any, its labels, if they are numbered by these classes."""
        scan = None if image is None else self._workspace.study.scan(image)
        return next((layer for layer in (scan.strokes, scan.labels) if layer in self._layers), None) if scan else None

    def labelled(self) -> list[tuple[layers.Layer, layers.Labels]]:
        images = (scan.layer for scan in self._workspace.study.known)
        return [(image, own) for image in images if (own := self.labels_of(image)) is not None]

    def side_of(self, image: layers.Layer) -> str | None:
        """What the user said, else the image's role."""
        by_role = next((side for side in SIDES if self._workspace.roles[side] is image), None)
        return self._workspace.study.scan(image).side or by_role

    def set_side(self, image: layers.Layer, side: str) -> None:
        self._workspace.study.update(image, side=side)


class Survey:
    """What a worker finds out about labels before they join the classes."""

    def __init__(self, labels: Labels) -> None:
        self.labels, self.ids = labels, list(label_counts(labels.array))
        self.strokes = not self.ids or are_strokes(labels)

    def merged_into(self, classes: Classes) -> dict[int, int]:
        names = {label: self.labels.names.get(label, "") for label in sorted({*self.ids, *self.labels.names} - {0})}
        return classes.merge(self.labels.name, names, self.labels.colours)

    def renumbered(self, ids: dict[int, int]) -> Labels:
        """A copy with the ids from `Classes.merge`, in a type that holds the background's."""
        old = self.labels.array
        array = np.zeros(old.shape, np.result_type(*map(np.min_scalar_type, [BACKGROUND_ID, *ids.values()])))
        for label in self.ids:
            array[old == label] = ids[label]
        return replace(self.labels, array=array, names={}, colours={})
