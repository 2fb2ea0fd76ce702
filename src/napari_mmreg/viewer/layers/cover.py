"""Hiding the user's layers while an overlay stands in for them."""

from napari import layers

from napari_mmreg.viewer.state.workspace import Workspace, is_input

COVERED = "mmreg covered"
"""A key of `layer.metadata`: the layer is hidden only for now, so a saved workspace should have it visible."""


class Cover:
    """An unwarped scan or its labels, seen over or around the registered picture, would be taken for a part of it."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._beneath: list[layers.Layer] = []

    def put_on(self, *, anew: bool = False) -> None:
        """An image that was added, or a layer that the user has shown again, is left unless it goes on `anew`."""
        anew |= not self._beneath
        inputs = filter(is_input, self._workspace.viewer.layers)
        self._change([layer for layer in inputs if self._is_replaced(layer, anew)], anew)

    def lift(self) -> None:
        self._change([], False)

    def unwarped(self, layer: layers.Layer) -> bool:
        """Whether a layer belongs to another scan than the fixed one on display."""
        owner, run = self._workspace.study.owner_of(layer), self._workspace.shown
        return owner is not None and run is not None and owner.layer is not run.fixed.layer()

    def _is_replaced(self, layer: layers.Layer, anew: bool) -> bool:
        """All images and their labels are, but for the fixed scan's mask and what is being painted on it."""
        if isinstance(layer, layers.Image):
            return anew or layer in self._beneath
        owner = self._workspace.study.owner_of(layer)
        return self.unwarped(layer) or bool(owner and layer in owner.label_layers and layer.mode == "pan_zoom")

    def _change(self, wanted: list[layers.Layer], anew: bool) -> None:
        before, self._beneath = self._beneath, wanted
        for layer in before:
            if layer not in wanted and layer.metadata.pop(COVERED, False):
                layer.visible = True
        for layer in wanted:
            if layer.visible and (anew or layer not in before):
                layer.metadata[COVERED], layer.visible = True, False
