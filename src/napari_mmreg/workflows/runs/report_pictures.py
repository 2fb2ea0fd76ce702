"""A run's pictures: those of its report, and its preview."""

import base64
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import ndimage

from napari_mmreg import overlays
from napari_mmreg.evaluation.figures import thinning
from napari_mmreg.files import StrPath, atomic
from napari_mmreg.geometry import Grid, Image, LinearTransform
from napari_mmreg.io import Labels
from napari_mmreg.overlays import Legend, Overlaid
from napari_mmreg.overlays.planes import resized
from napari_mmreg.workflows.runs.destinations import MARKS
from napari_mmreg.workflows.runs.facts import jpeg
from napari_mmreg.workflows.runs.record import PREVIEW
from napari_mmreg.workflows.runs.run import Run

Draw = Callable[[Grid], np.ndarray]

_OUTLINES_HINT = "The fixed scan's are green and the moving scan's magenta; white where they coincide."
_MID_GREY = 128  # under a legend's bar, as the anatomy is under its map
_RIGID_ENERGY = 1e-8


@dataclass(frozen=True)
class _Strip:
    """One overlay in every plane."""

    title: str
    hint: str
    planes: list[tuple[str, str, dict[str, str]]]
    """Each plane's name, picture and anatomical letters."""
    words: tuple[str, ...] = ()
    colours: tuple[str, ...] = ()


def write_preview(run: Run, path: StrPath) -> None:
    """Write a small JPEG of the colour fusion after registration, with the planes side by side."""
    pair = Overlaid.of(run.case.fixed, run.case.moving, run.result.transform)
    blocks = _blocks(run, 176)
    planes = [overlays.upright(overlays.fusion(pair, block), block, plane) for plane, block in blocks.items()]
    height = max(map(len, planes))
    padded = [
        np.pad(plane, (((height - len(plane)) // 2, (height - len(plane) + 1) // 2), (0, 0), (0, 0)))
        for plane in planes
    ]
    with atomic(path) as scratch:
        scratch.write_bytes(jpeg(np.hstack(padded), MARKS[PREVIEW]))


def _focus(run: Run) -> np.ndarray | None:
    """The middle of the fixed mask, or of that structure which lies amid the others."""
    case = run.case
    if (marked := (case.fixed_mask and case.fixed_mask.as_mask()) or case.fixed_labels or case.moving_labels) is None:
        return None
    key = thinning(marked.grid, 500_000)
    values = marked.array[key]
    if not values.any():
        return None
    centres = marked.grid[key].to_world(ndimage.center_of_mass(values != 0, values, np.unique(values[values != 0])))
    point = centres[np.linalg.norm(centres - centres.mean(0), axis=1).argmin()]
    if marked is case.moving_labels and not case.fixed_labels:
        point = run.result.warp_points(point)
    return case.fixed.grid.to_world(np.clip(case.fixed.grid.to_index(point), 0, np.subtract(case.fixed.grid.shape, 1)))


def _blocks(run: Run, pixels: int) -> dict[str, Grid]:
    """Slices with square pixels, through the `_focus` or else the middle of the fixed image."""
    grid, point = run.case.fixed.grid, _focus(run)
    blocks = {}
    for plane in overlays.PLANES if grid.ndim == 3 else ["axial"]:
        block = overlays.plane_through(grid, plane, point)
        extent = block.spacing_mm * block.shape
        shape = np.where(np.array(block.shape) > 1, np.maximum(np.rint(extent * pixels / extent.max()), 2), 1)
        blocks[plane] = resized(block, shape.astype(int))
    return blocks


def _laid_over(picture: np.ndarray, *layers: np.ndarray) -> np.ndarray:
    for rgba in layers:
        opacity = rgba[..., 3:] / 255
        picture = picture * (1 - opacity) + rgba[..., :3] * opacity
    return picture.astype(np.uint8)


def _strip(blocks: dict[str, Grid], title: str, hint: str, draw: Draw, legend: Legend | None = None) -> _Strip:
    planes = []
    for plane, block in blocks.items():
        address = (
            "data:image/jpeg;base64," + base64.b64encode(jpeg(overlays.upright(draw(block), block, plane))).decode()
        )
        rows, columns = (axis for axis in range(3) if axis != overlays.PLANES[plane])
        planes.append((plane, address, overlays.marks(rows, columns, rows_up=rows == 0) if block.ndim == 3 else {}))
    if legend is None:
        return _Strip(title, hint, planes)
    bar = _laid_over(np.full((11, 3), _MID_GREY), 255 * legend.colours(np.linspace(0, 1, 11)))
    return _Strip(title, hint, planes, legend.words, tuple(f"#{bytes(colour).hex()}" for colour in bar))


def pictures(run: Run, bound: Image | None) -> dict[str, list[_Strip]]:
    """The report's pictures, under their headings. `bound` is the map of the error bound."""
    case, transform = run.case, run.result.transform
    after = Overlaid.of(case.fixed, case.moving, transform)
    before, shape = replace(after, transform=LinearTransform.identity(transform.ndim)), overlays.without_pose(after)
    strip = partial(_strip, _blocks(run, 420 if transform.ndim == 3 else 640))

    def on_fixed(*layers: Draw) -> Draw:
        return lambda block: _laid_over(overlays.fixed_alone(after, block), *(layer(block) for layer in layers))

    def on_warped(layer: Draw) -> Draw:
        return lambda block: _laid_over(overlays.moving_alone(after, block), layer(block))

    def mapped(legend: Legend, values: Draw) -> Draw:
        return lambda block: legend.rgba(overlays.within_body(after, block, values(block)))

    def outlines(pair: Overlaid, block: Grid) -> np.ndarray:
        sides = ((case.fixed_labels, None), (case.moving_labels, pair.transform))
        drawn = [
            ((layer, mapping), colour)
            for (labels, mapping), colour in zip(sides, overlays.OUTLINE_COLOURS.values(), strict=False)
            for layer in (Labels.of(labels).layers() if labels else [])
        ]
        sets, colours = zip(*drawn, strict=True)
        return on_fixed(lambda block: overlays.contours(sets, block, colours))(block)

    compared = [
        ("Colour fusion", f"{overlays.fusion_caption(after).capitalize()}.", overlays.fusion),
        *[("Outlines", _OUTLINES_HINT, outlines)] * bool(case.moving_labels),
        ("Checkerboard", "Outlines should run on across the squares.", overlays.checkerboard),
        ("Edges", "The fixed image's edges over the moving image.", overlays.edges),
    ]
    sections = {
        "Before and after": [
            *(
                strip(f"{title}, {when}", hint * (pair is before), partial(overlay, pair))
                for title, hint, overlay in compared
                for when, pair in (("before", before), ("after", after))
            ),
            strip("Fixed image", "", partial(overlays.fixed_alone, after)),
            strip("Warped moving image", "", partial(overlays.moving_alone, after)),
        ]
    }
    if bound is not None:
        legend = overlays.uncertainty_legend(bound.array)
        layers = mapped(legend, partial(overlays.uncertainty, bound)), partial(overlays.unknown, bound, after)
        sections["Uncertainty"] = [strip(legend.title, "", on_fixed(*layers), legend)]
    if run.after.deformation.nonrigid_energy > _RIGID_ENERGY:
        maps = (overlays.magnitude_legend(shape), overlays.magnitude), (overlays.jacobian_legend(), overlays.jacobian)
        grid, arrows = (on_warped(partial(overlay, shape)) for overlay in (overlays.deformed_grid, overlays.arrows))
        sections["The deformation, without the overall shift and turn"] = [
            strip("Deformed grid", "A square grid, warped with the moving image.", grid),
            strip("Arrows", "From where tissue lay to where it lies now.", arrows, overlays.arrows_legend(shape)),
            *(strip(key.title, "", on_warped(mapped(key, partial(values, shape))), key) for key, values in maps),
        ]
    return sections
