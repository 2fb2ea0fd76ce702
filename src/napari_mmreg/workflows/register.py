"""The public `register`: the engine, with the similarities that need more than one pass or more than two images."""

from typing import Any

from napari_mmreg import registration
from napari_mmreg.errors import InputError
from napari_mmreg.evaluation.overlap import numbered_like
from napari_mmreg.geometry import Image
from napari_mmreg.parallel import job
from napari_mmreg.registration import Result
from napari_mmreg.similarity import Similarity, named
from napari_mmreg.similarity.labels import LabelOverlap
from napari_mmreg.similarity.models.model import Model
from napari_mmreg.similarity.outlines import Outlined
from napari_mmreg.workflows.adaptive import ADAPTIVE, register_adaptively
from napari_mmreg.workflows.fallback import register_with
from napari_mmreg.workflows.guides import minding_guides
from napari_mmreg.workflows.training.labelled import background_id, check_dimensions
from napari_mmreg.workflows.training.painting import segment_strokes


@minding_guides
def register(
    fixed: Image,
    moving: Image,
    *,
    similarity: str | Similarity = "auto",
    outlines: tuple[Image, Image] | None = None,
    **options: Any,
) -> Result:
    if outlines is not None:
        with job(options.get("cancel")):
            similarity = _guided(
                named(similarity) if isinstance(similarity, str) else similarity, (fixed, moving), outlines
            )
    if isinstance(similarity, Model):
        return register_with(fixed, moving, similarity, **options)
    if isinstance(similarity, str) and similarity.lower() == ADAPTIVE:
        return register_adaptively(fixed, moving, **options)
    return registration.register(fixed, moving, similarity=similarity, **options)


register.__doc__ = (registration.register.__doc__ or "").replace(
    "fixed_mask, moving_mask\n",
    """outlines
        The fixed and the moving scan's labels, on any grids. Organs that both have are brought together, by name or
        else by number. Labels with a class named "background" are strokes, and go through `segment_strokes` first.
    fixed_mask, moving_mask\n""",
)


def _guided(similarity: Similarity, scans: tuple[Image, Image], outlines: Any) -> Similarity:
    if not isinstance(outlines, tuple | list) or [isinstance(part, Image) for part in outlines] != [True, True]:
        raise InputError("outlines are the fixed and the moving scan's labels; give both, as read_labels returns them")
    if isinstance(similarity, Model) or similarity.name == ADAPTIVE:
        raise InputError(f"outlines take the place of learning, so they do not go with {similarity.name}; use auto")

    def complete(scan: Image, labels: Image) -> Image:
        check_dimensions(labels, scan)
        return labels if background_id(labels) is None else segment_strokes(scan, labels)

    fixed, moving = map(complete, scans, outlines)
    moving = numbered_like(fixed, moving)
    return LabelOverlap(fixed, moving) if isinstance(similarity, LabelOverlap) else Outlined(similarity, fixed, moving)
