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
from napari_mmreg.geometry import Grid
from napari_mmreg.parallel import Progress
from napari_mmreg.viewer import kernels
from napari_mmreg.viewer.layers.images import snapshot
from napari_mmreg.viewer.layers.world import layer_matrix
from napari_mmreg.workflows.training import painting
from napari_mmreg.workflows.training.labelled import as_labels
from napari_mmreg.workflows.training.painting import Painter
from napari_mmreg.workflows.training.prediction import Prediction, volumes_ml

Made = TypeVar("Made")
Report = Callable[[Progress], None]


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
        self, viewer: ViewerModel, image: layers.Layer, layer: layers.Labels, *, predict: bool
    ) -> Callable[[Report], Findings]:
        """Note the labels, and return the function for a worker."""
        read, prepare = snapshot(viewer, layer, repeated=True), self._painter(viewer, image)

        def work(report: Report) -> Findings:
            labels, found = as_labels(read().image), Findings()
            if predict:
                kernels.wait_until_compiled(report, painting)
                painter, grid = prepare()
                try:
                    prediction = painter.predict(labels)
                    found = Findings(prediction, grid, predicted=prediction.volumes_ml())
                except InputError as error:
                    found = Findings(refusal=str(error))
            return replace(found, painted=volumes_ml(labels), unit="ml" if labels.ndim == 3 else "cm²")

        return work
