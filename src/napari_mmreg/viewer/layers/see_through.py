"""Before any run, the moving image's own layer is drawn see-through over the fixed one's."""

from napari import layers

from napari_mmreg.viewer.layers.cover import COVERED
from napari_mmreg.viewer.layers.images import SEE_THROUGH, grey_of
from napari_mmreg.viewer.state.workspace import SIDES, Workspace


def _is_see_through(layer: layers.Layer) -> bool:
    return (
        isinstance(layer, layers.Image)
        and layer.opacity == SEE_THROUGH["opacity"]
        and (layer.rgb or layer.colormap.name == SEE_THROUGH["colormap"])
    )


class SeeThrough:
    """The look passes to whichever scan is moving. Layers that the user has styled otherwise are left alone."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        workspace.pair_changed.connect(self._follow)

    def _follow(self) -> None:
        if any(_is_see_through(scan.layer) for scan in self._workspace.study.known):
            self.show_pair()

    def show_pair(self) -> None:
        """Show the chosen two, and hide the other scans."""
        workspace = self._workspace
        fixed, moving = (workspace.roles[side] for side in SIDES)
        if not isinstance(fixed, layers.Image) or not isinstance(moving, layers.Image):
            return
        is_covered = any(COVERED in scan.layer.metadata for scan in workspace.study.scans)
        for layer in (scan.layer for scan in workspace.study.scans if isinstance(scan.layer, layers.Image)):
            if layer is not moving and _is_see_through(layer):
                layer.colormap, layer.opacity = grey_of(layer), 1
            if is_covered and not layer.visible:  # so that the pair shows when the overlay goes
                layer.metadata.pop(COVERED, None)
                layer.metadata.update({COVERED: True} if layer in (fixed, moving) else {})
            elif layer.visible != (layer in (fixed, moving)):
                layer.visible = not layer.visible
        if moving.colormap.name == grey_of(moving) and moving.opacity == 1:
            moving.colormap, moving.opacity = SEE_THROUGH["colormap"], SEE_THROUGH["opacity"]
        listed = workspace.viewer.layers
        moving.blending = "translucent"
        fixed.blending = (
            "additive" if listed.index(fixed) > listed.index(moving) else "translucent"
        )  # or it would hide it
