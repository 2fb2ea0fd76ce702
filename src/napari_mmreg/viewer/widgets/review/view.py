"""Review's View tab."""

from typing import Any

from napari.components import ViewerModel

from napari_mmreg.errors import InputError
from napari_mmreg.geometry import Image
from napari_mmreg.overlays import least_certain_places
from napari_mmreg.viewer import kernels
from napari_mmreg.viewer.layers.orientation import Orientation
from napari_mmreg.viewer.state.measuring import error_bound
from napari_mmreg.viewer.state.view import Compare, Map
from napari_mmreg.viewer.widgets.controls import form, heading, listen, row
from napari_mmreg.viewer.widgets.exporting import finished_run
from napari_mmreg.viewer.widgets.panel import column
from napari_mmreg.viewer.widgets.review.tab import Tab
from napari_mmreg.viewer.widgets.runner import Job
from napari_mmreg.viewer.widgets.view_controls import (
    ColourBar,
    ViewButtons,
    ViewChoice,
    ViewSlider,
    ViewSwitch,
    blend_slider,
    plane_buttons,
)

FLICKER_KEY = "W"


class ViewTab(Tab):
    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer)
        display, view = self.display, self.display.view
        self.views = ViewButtons(display, *Compare)
        self.colour_bar = ColourBar(lambda: display.legend, display.drawn)
        for button in self.views.buttons.values():
            button.clicked.connect(lambda: self.attempt(self._show_something))
        tip = f"Show the images as they lay. Click on the picture, then tap {FLICKER_KEY} to flicker."
        self.before = ViewSwitch(display, "before", f"Before (key {FLICKER_KEY})", tip)
        self.lines = ViewChoice(display, "lines", "Draw the deformation over the images.")
        self.map = ViewChoice(display, "map", "Colour the images by what the registration did, or how sure it is.")
        tip = "Off, lines and movement show only the change of shape, not how the patient was positioned."
        self.with_pose = ViewSwitch(display, "with_pose", "Include the overall shift and turn", tip)
        tip = "Centre the view where the match is most doubtful. Click again for the next such place."
        self.least_certain_button = self.button("Go to the least certain place", tip, self._go_to_least_certain)
        self._visited = 0
        self.contours = ViewSwitch(display, "contours", "Contours", "Draw the scans' labels as outlines.")
        tip = "Also fuse the further scans that are registered to the same fixed one."
        self.others = ViewSwitch(display, "others", "Other scans", tip)
        self.colours = ViewChoice(display, "colours", "How the fusion tells the two scans apart.")
        tip = "More and smaller squares in the checkerboard, and a smaller spyglass."
        self._blend = form({"Blend": row(blend_slider(display), self.colours)})
        self._tiles = form({"Tiles": ViewSlider(display, "tiles", (2, 32), tip)})
        self.lay_out(
            column(
                plane_buttons(self.workspace.part(Orientation)),
                self.views,
                self._blend,
                self._tiles,
                row(self.before, self.contours, self.others),
                heading("Deformation and error"),
                row(self.lines, self.map),
                ColourBar(lambda: display.arrows_legend, display.drawn),
                self.colour_bar,
                self.with_pose,
                self.least_certain_button,
            )
        )

        def flicker(_: Any) -> None:
            view.before = not view.before

        self.viewer.bind_key(FLICKER_KEY, flicker, overwrite=True)
        listen(self, view.events.map, self._on_map)
        listen(self, view.events.compare, self._offer_sliders)
        listen(self, self.workspace.shown_changed, self._on_shown)
        self._offer_sliders()
        self._on_shown()

    def _offer_sliders(self) -> None:
        compare = self.display.view.compare
        self._blend.setVisible(compare in (Compare.FUSION, Compare.BOTH))
        self._tiles.setVisible(compare in (Compare.CHECKERBOARD, Compare.BOTH, Compare.SPYGLASS))

    def _show_something(self) -> None:
        if self.workspace.shown is None and self.display.view.compare != Compare.OFF:
            self.show_unregistered()

    def _on_map(self) -> None:
        view = self.display.view
        if view.map != Map.OFF:
            view.compare = view.grey
        if view.map == Map.UNCERTAINTY and not self.display.uncertainty:
            self.attempt(self._estimate)

    def _on_shown(self) -> None:
        run = self.workspace.shown
        if run and run.number and self.display.view.map == Map.UNCERTAINTY and not self.display.uncertainty:
            self.attempt(self._estimate)

    def _estimate(self, *, go: bool = False) -> None:
        run = finished_run(self)

        def done(map_mm: Image) -> None:
            self._visited = 0
            self.display.set_uncertainty(run.transform, map_mm)
            if go and self.display.uncertainty:
                self._go_to_least_certain()

        def work(job: Job) -> Image:
            kernels.wait_until_compiled(job.report)
            return error_bound(run)

        self.runner.start("Estimating the error bound", work, done)

    def _go_to_least_certain(self) -> None:
        self.display.view.map = Map.UNCERTAINTY
        map_mm, pair = self.display.uncertainty, self.workspace.pair
        if map_mm is None or pair is None:
            self._estimate(go=True)
            return
        places, bounds_mm = least_certain_places(map_mm, pair)
        if not len(places):
            raise InputError("No place is less certain than another.")
        index, self._visited = self._visited % len(places), self._visited + 1
        self.workspace.part(Orientation).point_at(places[index])
        place, orientation = places[index], self.workspace.part(Orientation)
        at = orientation.position_text(place) if len(place) == 3 else f"x {place[0]:.0f}, y {place[1]:.0f}"
        self.runner.say(f"Doubtful place {index + 1} of {len(places)}: within {bounds_mm[index]:.1f} mm, at {at}.")
