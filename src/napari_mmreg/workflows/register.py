"""The public `register`: the engine, with the similarities that need more than one pass or more than two images."""

from typing import Any

from napari_mmreg import registration
from napari_mmreg.geometry import Image
from napari_mmreg.registration import Result
from napari_mmreg.similarity import Similarity
from napari_mmreg.similarity.models.model import Model
from napari_mmreg.workflows.adaptive import ADAPTIVE, register_adaptively
from napari_mmreg.workflows.fallback import register_with
from napari_mmreg.workflows.guides import minding_guides
from napari_mmreg.workflows.outlined import register_outlined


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
        return register_outlined(fixed, moving, outlines, similarity, **options)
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
