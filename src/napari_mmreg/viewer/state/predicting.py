"""Measuring a labels layer and learning from its strokes, as work for a thread."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, TypeVar

from napari import layers
from napari.components import ViewerModel

from napari_mmreg import overlays, parallel
from napari_mmreg.errors import InputError
from napari_mmreg.geometry import Grid, Image
from napari_mmreg.io.labels import Labels
from napari_mmreg.parallel import Progress
from napari_mmreg.viewer import kernels
from napari_mmreg.viewer.layers.images import GUIDED, PREDICTED, snapshot
from napari_mmreg.viewer.layers.world import layer_matrix
from napari_mmreg.viewer.state.alignment import Alignment
from napari_mmreg.viewer.state.classes import Classes
from napari_mmreg.viewer.state.workspace import SIDES, Workspace
from napari_mmreg.workflows.training import painting
from napari_mmreg.workflows.training.labelled import as_labels, background_id
from napari_mmreg.workflows.training.painting import Painter, segment_strokes
from napari_mmreg.workflows.training.prediction import Prediction, volumes_ml

Made = TypeVar("Made")


@dataclass(frozen=True, eq=False)
class Findings:
    prediction: Prediction | None = None
    grid: Grid | None = None
    """The scan's, aligned, to draw the prediction on."""
    refusal: str = ""
    """Why there is no prediction."""
    painted: dict[int, float] = field(default_factory=dict)
    predicted: dict[int, float] = field(default_factory=dict)
    unit: str = "ml"


def read_labels(viewer: ViewerModel, layer: layers.Labels, *, repeated: bool = False) -> Callable[[], Labels]:
    """`snapshot`, with whether the product made them."""
    read, predicted = snapshot(viewer, layer, repeated=repeated), layer.metadata.get(GUIDED) == PREDICTED
    return lambda: replace(labels := as_labels(read().image), predicted=predicted or labels.predicted)


def read_whole(workspace: Workspace, image: layers.Layer, layer: layers.Labels) -> Callable[[], Labels]:
    """`read_labels`, with the structures that the scan keeps in other layers because they overlap this one's."""
    readers = [read_labels(workspace.viewer, one) for one in (layer, *workspace.study.scan(image).beside(layer))]
    read_scan = snapshot(workspace.viewer, image)
    return lambda: Labels.of_layers([read() for read in readers], read_scan().image.grid if readers[1:] else None)


def read_labelled(workspace: Workspace, image: layers.Layer) -> Callable[[], tuple[Image, Labels]]:
    """`snapshot` for a scan and what Segment shows as its labels: strokes, labels, or a proposal as corrected."""
    classes = workspace.part(Classes)
    layer = classes.labels_of(image)
    assert layer is not None
    read_scan, read = snapshot(workspace.viewer, image), read_whole(workspace, image, layer)
    proposal = classes.proposals.get(layer)

    def both() -> tuple[Image, Labels]:
        scan, labels = read_scan().image, read()
        return scan, labels if proposal is None else Painter(scan).predict(labels, proposal).under(labels)

    return both


def with_outlines(workspace: Workspace) -> Callable[[Alignment], Alignment]:
    """For a worker to give a run the chosen pair's outlines: each scan's strokes, spread, or else its labels."""
    pair, classes = [workspace.roles[side] for side in SIDES], workspace.part(Classes)
    owned, painted = workspace.owned(pair, "labels"), {}
    for side, image in zip(SIDES, pair, strict=True):
        if image is None:
            raise InputError(f"No {side} image is chosen; choose it in Register.")
        if (layer := classes.labels_of(image)) is not None and classes.holds_strokes(layer):
            painted[side] = read_labelled(workspace, image)
        elif workspace.study.scan(image).labels is None:
            raise InputError(f"{image.name} has no outlines; choose it under Image in Segment, and paint its organs.")

    def read(run: Alignment) -> Alignment:
        found = owned(run)
        for side, read_painted in painted.items():
            scan, labels = read_painted()
            found[f"{side}_labels"] = labels if background_id(labels) is None else segment_strokes(scan, labels)
        return replace(run, outlines={f"{side}_outlines": found[f"{side}_labels"] for side in SIDES})

    return read


def _once(make: Callable[[], Made]) -> Callable[[], Made]:
    """For workers to share. It is not cancelled, or strokes in quick succession would never let it finish."""
    lock, cached = threading.Lock(), cache(make)

    def get() -> Made:
        with lock, parallel.job(threading.Event()):
            return cached()

    return get


class Predictor:
    """Keeps a scan's features, until its layer is moved or shows other data."""

    def __init__(self) -> None:
        self._prepared: tuple[Any, Callable[[], tuple[Painter, Grid]]] | None = None

    def _painter(self, viewer: ViewerModel, image: layers.Layer) -> Callable[[], tuple[Painter, Grid]]:
        leading = viewer.dims.point[: max(image.ndim - 3, 0)]
        key = image.unique_id, id(image.data), layer_matrix(viewer, image).tobytes(), leading
        if self._prepared is None or self._prepared[0] != key:
            read = snapshot(viewer, image)
            self._prepared = key, _once(lambda: (Painter(scan := read().image), overlays.aligned_grid(scan.grid)))
        return self._prepared[1]

    def work(
        self,
        viewer: ViewerModel,
        image: layers.Layer,
        layer: layers.Labels,
        proposal: Prediction | None,
        *,
        predict: bool,
    ) -> Callable[[Callable[[Progress], None]], Findings]:
        """Note the labels, and return the function for a worker."""
        read, prepare = read_labels(viewer, layer, repeated=True), self._painter(viewer, image)

        def work(report: Callable[[Progress], None]) -> Findings:
            labels, found = read(), Findings()
            if predict:
                kernels.wait_until_compiled(report, painting)
                painter, grid = prepare()
                try:
                    prediction = painter.predict(labels, proposal)
                    found = Findings(prediction, grid, predicted=prediction.volumes_ml())
                except InputError as error:
                    found = Findings(refusal=str(error))
            return replace(found, painted=volumes_ml(labels), unit="ml" if labels.ndim == 3 else "cm²")

        return work
