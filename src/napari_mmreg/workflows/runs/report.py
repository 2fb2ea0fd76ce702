"""One self-contained HTML page about a run."""

import base64
import io
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import PIL.Image

from napari_mmreg import overlays
from napari_mmreg.errors import InputError
from napari_mmreg.evaluation import TITLES
from napari_mmreg.evaluation.figures import thinning
from napari_mmreg.files import StrPath, atomic
from napari_mmreg.geometry import Grid, Image, LinearTransform, resample
from napari_mmreg.io.source import size_text
from napari_mmreg.overlays import Legend, Overlaid
from napari_mmreg.overlays.planes import resized
from napari_mmreg.parallel import job
from napari_mmreg.registration import uncertainty
from napari_mmreg.similarity import NAMES
from napari_mmreg.workflows.pages import write_page
from napari_mmreg.workflows.runs.cases import Case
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


def write_report(run: Run, path: StrPath) -> None:
    """Write the pictures, figures, settings, versions and review of a run. Files appear by name, without folders."""
    case, result = run.case, run.result
    with job():
        pictures = _pictures(run)
    inputs = {side.capitalize(): _described(getattr(case, side)) for side in ("fixed", "moving")}
    for name in ("fixed_mask", "moving_mask", "initial", "fixed_landmarks"):
        if getattr(case, name) is not None:
            inputs[name.replace("fixed_landmarks", "landmarks").replace("_", " ").capitalize()] = "used"
    settings = {name: _setting_text(value) for name, value in result.settings} | {"seconds": f"{result.seconds:.1f}"}
    box = overlays.aligned_grid(case.fixed.grid)
    write_page(
        "report.html",
        path,
        run=run,
        titles=TITLES,
        before=run.before.summary(),
        after=run.after.summary(),
        pictures=pictures,
        widths_mm=dict(zip(overlays.PLANES, (box.spacing_mm * box.shape)[[-1, -1, -2]].round().tolist(), strict=True)),
        tables=[inputs, settings, run.versions],
    )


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
        scratch.write_bytes(_jpeg(np.hstack(padded)))


def _described(image: Image) -> str:
    spacing = " × ".join(f"{step:.3g}" for step in image.grid.spacing_mm[::-1])
    return ", ".join(
        filter(None, [image.name, image.modality, f"{size_text(image.grid.shape)} voxels of {spacing} mm"])
    )


def _setting_text(value: Any) -> str:
    return "automatic" if value is None else ", ".join(map(str, value)) if isinstance(value, tuple) else str(value)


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


def _pictures(run: Run) -> dict[str, list[_Strip]]:
    from matplotlib import colormaps, colors

    after = Overlaid.of(run.case.fixed, run.case.moving, run.result.transform)
    before, shape = replace(after, transform=LinearTransform.identity(after.fixed.ndim)), overlays.without_pose(after)
    blocks = _blocks(run.case, 420 if after.fixed.ndim == 3 else 640)

    def strip(title: str, hint: str, draw: Callable[[Grid], np.ndarray]) -> _Strip:
        planes = []
        for plane, block in blocks.items():
            address = (
                "data:image/jpeg;base64,"
                + base64.b64encode(_jpeg(overlays.upright(draw(block), block, plane))).decode()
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

    pictures = {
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
    with suppress(InputError):  # the images do not overlap
        name = run.result.settings.similarity
        doubt_mm = uncertainty(after.fixed, after.moving, after.transform, similarity=name if name in NAMES else "auto")
        legend = overlays.uncertainty_legend(doubt_mm.array[np.isfinite(doubt_mm.array)])
        pictures["Uncertainty"] = [coloured(legend, lambda _, block: resample(doubt_mm, block, fill=np.nan).array)]
    return pictures


def _jpeg(picture: np.ndarray) -> bytes:
    stream = io.BytesIO()
    PIL.Image.fromarray(picture).save(stream, "JPEG", quality=88, subsampling=0)
    return stream.getvalue()
