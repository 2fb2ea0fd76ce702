"""Hiding the user's layers while an overlay stands in for them."""

from collections.abc import Sequence

from napari import layers

COVERED = "mmreg covered"
"""A key of `layer.metadata`: the layer is hidden only for now, so a saved workspace should have it visible."""


class Cover:
    """An unwarped scan or its labels, seen over or around the registered picture, would be taken for a part of it."""

    def __init__(self) -> None:
        self._beneath: list[layers.Layer] = []

    @property
    def is_lifted(self) -> bool:
        return not self._beneath

    def holds(self, layer: layers.Layer) -> bool:
        return layer in self._beneath

    def put_over(self, wanted: Sequence[layers.Layer], *, anew: bool = False) -> None:
        """Hide these, and give back the rest. One that the user has shown again is left, unless they go `anew`."""
        before, self._beneath = self._beneath, list(wanted)
        for layer in before:
            if layer not in wanted and layer.metadata.pop(COVERED, False):
                layer.visible = True
        for layer in wanted:
            if layer.visible and (anew or layer not in before):
                layer.metadata[COVERED], layer.visible = True, False
