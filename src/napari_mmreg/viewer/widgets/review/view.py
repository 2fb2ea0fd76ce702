"""Review's View tab."""

from typing import Any

import numpy as np
from napari.components import ViewerModel

from napari_mmreg.errors import InputError
from napari_mmreg.geometry import Image
from napari_mmreg.overlays import least_certain_places
from napari_mmreg.registration import uncertainty
from napari_mmreg.viewer import kernels
from napari_mmreg.viewer.layers.orientation import Orientation, write_on_canvas
from napari_mmreg.viewer.layers.world import go_to
from napari_mmreg.viewer.state.view import Compare, Map
from napari_mmreg.viewer.widgets.controls import form, heading, listen, row, text_label
from napari_mmreg.viewer.widgets.exporting import finished_run
from napari_mmreg.viewer.widgets.panel import column
from napari_mmreg.viewer.widgets.review.tab import Tab
from napari_mmreg.viewer.widgets.runner import Job
from napari_mmreg.viewer.widgets.view_controls import (
    ColourBar,
    ViewButtons,
    ViewChoice,
    ViewSwitch,
    plane_buttons,
    tile_slider,
)

FLICKER_KEY = "W"


class ViewTab(Tab):
    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer)
        display, view = self.display, self.display.view
        self.views, self.colour_bar, self.warnings = ViewButtons(display, *Compare), ColourBar(display), text_label()
        for button in self.views.buttons.values():
            button.clicked.connect(lambda: self.attempt(self._show_something))
        tip = f"Show the images as they lay. Click on the picture, then tap {FLICKER_KEY} to flicker."
        self.before = ViewSwitch(display, "before", f"Before registration (key {FLICKER_KEY})", tip)
        self.lines = ViewChoice(display, "lines", "Draw the deformation over the images.")
        self.map = ViewChoice(display, "map", "Colour the images by what the registration did, or how sure it is.")
        tip = "Off, lines and movement show only the change of shape, not how the patient was positioned."
        self.with_pose = ViewSwitch(display, "with_pose", "Include the overall shift and turn", tip)
        tip = "Centre the view where the match is most doubtful. Click again for the next such place."
        self.doubt_button = self.button("Go to the least certain place", tip, self._go_to_doubt)
        self._visited, self._centre = 0, None
        self.lay_out(
            column(
                self.warnings,
                plane_buttons(self.workspace.part(Orientation)),
                heading("Compare the images"),
                self.views,
                form({"Tiles": tile_slider(display)}),
                self.before,
                heading("Deformation"),
                row(self.lines, self.map),
                self.with_pose,
                self.colour_bar,
                self.doubt_button,
            )
        )

        def flicker(_: Any) -> None:
            view.before = not view.before

        self.viewer.bind_key(FLICKER_KEY, flicker, overwrite=True)
        listen(self, view.events.map, self._on_map)
        for signal in (self.viewer.scene.camera.events.center, display.drawn):
            listen(self, signal, self._mark)
        listen(self, self.workspace.shown_changed, self._on_shown)
        self._on_shown()

    def _mark(self) -> None:
        """A cross in the middle of the canvas, for as long as the doubtful place is there."""
        there = self._centre is not None and np.allclose(
            self.viewer.scene.camera.center[-2:], self._centre[-2:], atol=0.1
        )
        text = "+" * bool(there and self.display.view.map == Map.UNCERTAINTY and self.display.legend)
        write_on_canvas(self.viewer, "middle_center", text, font_size=22, color="cyan", box=False)

    def _show_something(self) -> None:
        if self.workspace.shown is None and self.display.view.compare != Compare.OFF:
            self.show_unregistered()

    def _on_map(self) -> None:
        view = self.display.view
        if view.map != Map.OFF:
            view.make_grey()
        if view.map == Map.UNCERTAINTY and not self.display.uncertainty:
            self.attempt(self._estimate)

    def _on_shown(self) -> None:
        run = self.workspace.shown
        self.warnings.setText("\n".join(f"⚠ {warning}" for warning in run.warnings) if run else "")
        self.warnings.setVisible(bool(run and run.warnings))
        if run and run.number and self.display.view.map == Map.UNCERTAINTY and not self.display.uncertainty:
            self.attempt(self._estimate)

    def _estimate(self, *, go: bool = False) -> None:
        run = finished_run(self)

        def done(map_mm: Image) -> None:
            self._visited = 0
            self.display.set_uncertainty(run.transform, map_mm)
            if go and self.display.uncertainty:
                self._go_to_doubt()

        def work(job: Job) -> Image:
            kernels.wait_until_compiled(job.report)
            return uncertainty(run.fixed.image, run.moving.image, run.transform, similarity=run.similarity)

        self.runner.start("Estimating the uncertainty", work, done)

    def _go_to_doubt(self) -> None:
        self.display.view.map = Map.UNCERTAINTY
        map_mm, pair = self.display.uncertainty, self.workspace.pair
        if map_mm is None or pair is None:
            self._estimate(go=True)
            return
        places, doubts_mm = least_certain_places(map_mm, pair)
        if not len(places):
            raise InputError("No place is less certain than another.")
        index, self._visited = self._visited % len(places), self._visited + 1
        go_to(self.viewer, places[index])
        self._centre = self.viewer.scene.camera.center
        self._mark()
        at = ", ".join(f"{x:.0f}" for x in np.round(places[index]) + 0)
        self.runner.say(f"Doubtful place {index + 1} of {len(places)}: about {doubts_mm[index]:.1f} mm, at ({at}) LPS.")
