"""The words in the corner of the canvas, which say what the picture is."""

import textwrap
from collections.abc import Mapping, Sequence

from napari_mmreg import overlays
from napari_mmreg.overlays import Overlaid
from napari_mmreg.viewer.layers.images import modality_name
from napari_mmreg.viewer.state.alignment import Alignment
from napari_mmreg.viewer.state.view import Compare, View

_HOW = {
    Compare.SWIPE: "fixed on the left\nmoving on the right",
    Compare.SPYGLASS: "moving is inside the circle",
    Compare.EDGES: "fixed edges on the\nmoving image",
    Compare.SIDE_BY_SIDE: "fixed on the left\nmoving on the right",
    Compare.SUBTRACTION: "moving less fixed\nbright: moving is higher",
    Compare.FIXED: "fixed image",
    Compare.MOVING: "moving image",
}
_LETTERS = 22  # of a name; the lines are short so as to stay beside the picture


def _short(name: str) -> str:
    name = textwrap.shorten(name, 999)
    return name if len(name) <= _LETTERS else f"{name[: _LETTERS - 1]}…"


def _names(pair: Overlaid, layer_names: Sequence[str]) -> list[str]:
    """By their modalities if those differ; else two go by their roles, and more by their layers."""
    modalities = [modality_name(scan.image.modality) for scan in pair.scans]
    if len({*modalities} - {""}) == len(modalities):
        return modalities
    return ["fixed", "moving"] if len(modalities) == 2 else [*map(_short, layer_names)]


def caption(
    run: Alignment,
    view: View,
    pair: Overlaid,
    layer_names: Sequence[str],
    contours: Mapping[int, str],
    unwarped: Sequence[str],
) -> str:
    """`contours` has the colour of each scan's, and `unwarped` names layers over the picture that do not follow it."""
    state = f"Run {run.number}" if run.number else "Registering" if run.is_live else run.title.capitalize()
    lines, names = ["BEFORE registration" if view.before else state], _names(pair, layer_names)
    if view.compare in (Compare.FUSION, Compare.BOTH):
        lines += [f"{names[index]}: {colour}" for index, colour in overlays.fusion_colours(pair)]
    lines.append(_HOW.get(view.compare, ""))
    if view.compare == Compare.SUBTRACTION and (pair.ct[0], pair.hot[0]) != (pair.ct[1], pair.hot[1]):
        lines.append("of two modalities, which\ndiffer even when aligned")
    lines += [f"{names[index]} contours: {colour}" for index, colour in contours.items() if index < len(names)]
    lines += [f"{_short(name)} is NOT registered" for name in unwarped]
    return "\n".join(filter(None, lines))
