"""The comparison in napari's 3D mode, which draws no colour volumes: each scan is a projection in its own colour."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from napari.utils.colormaps import Colormap

from napari_mmreg import overlays
from napari_mmreg.overlays import Overlaid
from napari_mmreg.overlays.pair import Drawn
from napari_mmreg.viewer.layers.overlay_layer import OverlayLayer
from napari_mmreg.viewer.state.workspace import Workspace

_FAT_TO_BONE = (-200, 1200)  # in a soft-tissue window, every ray through a CT would be white
_TINTS = {"grey": (0.7, 0.7, 0.7), "green": (0, 1, 0), "magenta": (1, 0, 1), "hot": (1, 0.3, 0)}


def _white(scan: Drawn) -> float:
    """The brightness that is drawn in full: such that anatomy is equally bright in any scan, and uptake adds to it."""
    return 1.5 if scan.is_hot else 1 if scan.is_ct else float(np.clip(scan.tone / 0.55, 0.5, 1.7))


class Volumes:
    def __init__(self, workspace: Workspace, deleted: Callable[[], object]) -> None:
        self.overlays = [
            OverlayLayer(workspace, 0, deleted, interpolation2d="linear", interpolation3d="linear") for _ in range(2)
        ]

    def remove(self) -> None:
        for overlay in self.overlays:
            overlay.remove()

    def draw(self, pair: Overlaid, sides: Sequence[int]) -> None:
        """Show the fixed scan (0), the moving one (1), or both."""
        colours = dict(overlays.fusion_colours(replace(pair, others=())))
        for side, (overlay, name) in enumerate(zip(self.overlays, ("Fixed in 3D", "Moving in 3D"), strict=True)):
            if side not in sides:
                overlay.remove()
                continue
            scan = pair.scans[side]
            scan = replace(scan, window=_FAT_TO_BONE) if scan.is_ct else scan
            overlay.draw(name, overlays.aligned_grid(pair.fixed.grid), scan.brightness)
            assert overlay.layer is not None
            colour = colours[side] if len(sides) > 1 else "grey"
            overlay.layer.colormap = Colormap(np.array([(0, 0, 0), _TINTS[colour]], float), name=f"mmreg {colour}")
            overlay.layer.contrast_limits = 0, _white(scan)
            overlay.layer.blending, overlay.layer.attenuation = "additive", 0.5
            overlay.layer.rendering = "mip" if scan.is_ct or scan.is_hot else "attenuated_mip"
