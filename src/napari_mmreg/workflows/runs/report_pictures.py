"""A run's pictures: those of its report, and its preview."""

import base64
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from napari_mmreg import overlays
from napari_mmreg.evaluation.figures import thinning
from napari_mmreg.files import StrPath, atomic
from napari_mmreg.geometry import Grid, Image, LinearTransform, resample
from napari_mmreg.overlays import Legend, Overlaid
from napari_mmreg.overlays.planes import resized
from napari_mmreg.workflows.runs.cases import Case
from napari_mmreg.workflows.runs.destinations import MARKS
from napari_mmreg.workflows.runs.facts import jpeg
from napari_mmreg.workflows.runs.record import PREVIEW
from napari_mmreg.workflows.runs.run import Run

Overlay = Callable[[Overlaid, Grid], np.ndarray]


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
    blocks = _blocks(run.case, 176)
    planes = [overlays.upright(overlays.fusion(pair, block), block, plane) for plane, block in blocks.items()]
    height = max(map(len, planes))
    padded = [
        np.pad(plane, (((height - len(plane)) // 2, (height - len(plane) + 1) // 2), (0, 0), (0, 0)))
        for plane in planes
    ]
    with atomic(path) as scratch:
        scratch.write_bytes(jpeg(np.hstack(padded), MARKS[PREVIEW]))


def _blocks(case: Case, pixels: int) -> dict[str, Grid]:
    """Slices with square pixels, through the middle of what is masked or labelled, or else of the fixed image."""
    grid, focus = case.fixed.grid, case.fixed_mask or case.fixed_labels
    point = None
    if focus is not None:
        key = thinning(focus.grid, 500_000)
        inside = np.argwhere(focus.grey().array[key])
        point = focus.grid[key].to_world(inside.mean(axis=0)) if len(inside) else None
    blocks = {}
    for plane in overlays.PLANES if grid.ndim == 3 else ["axial"]:
        block = overlays.plane_through(grid, plane, point)
        extent = block.spacing_mm * block.shape
        shape = np.where(np.array(block.shape) > 1, np.maximum(np.rint(extent * pixels / extent.max()), 2), 1)
        blocks[plane] = resized(block, shape.astype(int))
    return blocks


def pictures(run: Run, bound: Image | None) -> dict[str, list[_Strip]]:
    from matplotlib import colormaps, colors

    after = Overlaid.of(run.case.fixed, run.case.moving, run.result.transform)
    before, shape = replace(after, transform=LinearTransform.identity(after.fixed.ndim)), overlays.without_pose(after)
    blocks = _blocks(run.case, 420 if after.fixed.ndim == 3 else 640)

    def strip(title: str, hint: str, draw: Callable[[Grid], np.ndarray]) -> _Strip:
        planes = []
        for plane, block in blocks.items():
            address = (
                "data:image/jpeg;base64," + base64.b64encode(jpeg(overlays.upright(draw(block), block, plane))).decode()
            )
            rows, columns = (axis for axis in range(3) if axis != overlays.PLANES[plane])
            planes.append((plane, address, overlays.marks(rows, columns, rows_up=rows == 0) if block.ndim == 3 else {}))
        return _Strip(title, hint, planes)

    def plain(title: str, hint: str, overlay: Overlay, pair: Overlaid) -> _Strip:
        return strip(title, hint, lambda block: overlay(pair, block))

    def over_warped(block: Grid, rgba: np.ndarray) -> np.ndarray:
        opacity = rgba[..., 3:] / 255
        return (overlays.moving_alone(after, block) * (1 - opacity) + rgba[..., :3] * opacity).astype(np.uint8)

    def lines(title: str, hint: str, overlay: Overlay) -> _Strip:
        return strip(title, hint, lambda block: over_warped(block, overlay(shape, block)))

    def coloured(legend: Legend, overlay: Overlay) -> _Strip:
        colormap, scale = colormaps[legend.colormap], colors.Normalize(*legend.limits)
        made = strip(
            legend.title, "", lambda block: over_warped(block, colormap(scale(overlay(shape, block)), 0.75, True))
        )
        return replace(made, words=legend.words, colours=tuple(map(colors.to_hex, colormap(np.linspace(0, 1, 11)))))

    drawn = {
        "Before and after": [
            plain("Colour fusion, before", "Fixed is green and moving is magenta.", overlays.fusion, before),
            plain("Colour fusion, after", "", overlays.fusion, after),
            plain("Checkerboard, before", "Outlines should run on across the squares.", overlays.checkerboard, before),
            plain("Checkerboard, after", "", overlays.checkerboard, after),
            plain("Edges, before", "The fixed image's edges over the moving image.", overlays.edges, before),
            plain("Edges, after", "", overlays.edges, after),
            plain("Fixed image", "", overlays.fixed_alone, after),
            plain("Warped moving image", "", overlays.moving_alone, after),
        ],
        "The deformation, without the overall shift and turn": [
            lines("Deformed grid", "A square grid, warped with the moving image.", overlays.deformed_grid),
            lines("Arrows", "From where tissue lay to where it lies now.", overlays.arrows),
            coloured(overlays.magnitude_legend(shape), overlays.magnitude),
            coloured(overlays.jacobian_legend(), overlays.jacobian),
        ],
    }
    if bound is not None:
        legend = overlays.uncertainty_legend(bound.array[np.isfinite(bound.array)])
        drawn["Uncertainty"] = [coloured(legend, lambda _, block: resample(bound, block, fill=np.nan).array)]
    return drawn
