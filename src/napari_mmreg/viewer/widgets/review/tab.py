"""What Review's tabs share."""

from collections.abc import Callable

from napari.components import ViewerModel

from napari_mmreg.overlays import Overlaid
from napari_mmreg.viewer.layers.display import Display
from napari_mmreg.viewer.state.alignment import Alignment
from napari_mmreg.viewer.widgets.panel import Panel
from napari_mmreg.viewer.widgets.runner import Job


class Tab(Panel):
    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer)
        self.display = self.workspace.part(Display)

    def show_unregistered(self, then: Callable[[], object] = lambda: None) -> None:
        """Display the chosen images as they lie."""
        read = self.workspace.unregistered()

        def work(job: Job) -> tuple[Alignment, Overlaid]:
            run = read()
            return run, run.pair()

        def done(output: tuple[Alignment, Overlaid]) -> None:
            self.workspace.show(*output)
            then()

        self.runner.start("Reading the images", work, done)

    def with_images(self, then: Callable[[], object]) -> None:
        """Go on once the chosen images are on display, registered or not."""
        if self.workspace.shown and self.workspace.is_current(self.workspace.shown):
            then()
        else:
            self.show_unregistered(then)
