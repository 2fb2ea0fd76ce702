"""A prediction as a layer that cannot be painted on: its labels, or one class's probability."""

from collections.abc import Callable, Mapping

import numpy as np
from napari import layers
from napari.utils.colormaps import ensure_colormap

from napari_mmreg.geometry import Grid
from napari_mmreg.io.labels import Colour
from napari_mmreg.viewer.layers.overlay_layer import OverlayLayer
from napari_mmreg.viewer.state.workspace import Workspace
from napari_mmreg.workflows.training.prediction import Prediction


class PredictionLayer:
    """`deleted` is called if the user deletes the layer."""

    def __init__(self, workspace: Workspace, deleted: Callable[[], object]) -> None:
        self._labels = OverlayLayer(workspace, 4, deleted, opacity=0.35)
        self._probability = OverlayLayer(workspace, 0, deleted, opacity=0.6)
        self._probability.colour_with(ensure_colormap("inferno"), (0, 1))

    def remove(self) -> None:
        self._labels.remove()
        self._probability.remove()

    def show_labels(
        self, prediction: Prediction, grid: Grid, colours: Mapping[int, Colour], below: layers.Layer
    ) -> None:
        rgba = {label: np.rint(255 * np.append(colours[label], 1)) for label in prediction.ids if label in colours}

        def render(block: Grid) -> np.ndarray:
            labels, picture = prediction.labels(block), np.zeros((*block.shape, 4), np.uint8)
            for label, colour in rgba.items():
                picture[labels == label] = colour
            return picture

        self._probability.remove()
        self._labels.draw("Prediction", grid, render, below=below)

    def show_probability(self, prediction: Prediction, grid: Grid, label: int, below: layers.Layer) -> None:
        """A class that the prediction lacks has none."""

        def render(block: Grid) -> np.ndarray:
            return prediction.probabilities(block)[np.equal(prediction.ids, label)].sum(0)

        self._labels.remove()
        self._probability.draw("Probability", grid, render, below=below)
