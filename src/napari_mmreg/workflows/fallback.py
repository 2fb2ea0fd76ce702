"""Registering with a trained model, which steps aside for `auto` where it would do harm."""

import time
from dataclasses import replace
from typing import Any

from napari_mmreg import registration
from napari_mmreg.geometry import Image
from napari_mmreg.parallel import job, map_items, within
from napari_mmreg.preparation.scan import to_volume
from napari_mmreg.registration import Result
from napari_mmreg.similarity.models.modalities import sidedness, signature, strangeness
from napari_mmreg.similarity.models.model import Model
from napari_mmreg.similarity.models.verdict import weakness

_FAMILIAR, _FOREIGN = 1.15, 2.2  # of `strangeness`
_ONE_MODALITY = 0.4  # the `sidedness` below which both scans may be of one of the model's modalities
_SUPPORTED = 0.95  # the least share of the score of auto's result that a model's must reach
_NOISE = 0.02  # of a score: against PET, auto gains that much by fitting noise
_UNLIKE = "was trained on scans unlike these"


def register_with(fixed: Image, moving: Image, model: Model, **options: Any) -> Result:
    """`registration.register` with a model, or with `auto` and a note that says why."""
    fitting = all(isinstance(image, Image) and image.ndim == model.info.ndim for image in (fixed, moving))
    if model.info.insists or not fitting:  # the engine refuses what does not fit
        return registration.register(fixed, moving, similarity=model, **options)
    started = time.perf_counter()
    with job(options.get("cancel")):
        result, reason = _safer(fixed, moving, model, options)
    notes = (f"The model {model.name} {reason}, so auto was used in its place.",) if reason else ()
    settings = result.settings.model_copy(update={"similarity": model.name})
    return replace(result, settings=settings, seconds=time.perf_counter() - started, notes=notes + result.notes)


def _safer(fixed: Image, moving: Image, model: Model, options: dict[str, Any]) -> tuple[Result, str | None]:
    """The result and, if it is that of auto, why. On scans that are neither familiar nor foreign, both are tried."""
    progress = options.pop("progress", None)

    def run(similarity: str | Model, start: float = 0, stop: float = 1) -> Result:
        part = progress and within(progress, start, stop)
        return registration.register(fixed, moving, similarity=similarity, progress=part, **options)

    if weak := weakness(model.info):
        return run("auto"), weak[0]
    volumes = map_items(lambda image: to_volume(image, model.spacing_mm), (fixed, moving))
    model = model.with_sides(swapped=model.is_swapped(*volumes))
    volumes = volumes[:: -1 if model.swapped else 1]
    if model.lacks_colour(*volumes):
        return run("auto"), "needs colour, which a scan here lacks"
    signatures = [signature(volume) for volume in volumes]
    del volumes
    strange = strangeness(model.arrays["sides"], *signatures)
    alike = sidedness(model.arrays["sides"], *signatures) < _ONE_MODALITY
    if strange > _FOREIGN or (strange > _FAMILIAR and alike and not model.recognises(fixed, moving)):
        return run("auto"), _UNLIKE
    if strange < _FAMILIAR and not alike:
        own = run(model)
        if not own.reliable and not model.recognises(fixed, moving) and (untrained := run("auto", 1, 1)).reliable:
            return untrained, "gave a result that could not be trusted"
        return own, None
    untrained, own = run("auto", 0, 0.4), run(model, 0.4, 1)
    # The score is that of an untrained measure, so it can speak against a model only where that measure finds a match.
    trails = untrained.reliable and (own.score or 0) < _SUPPORTED * (untrained.score or 0) - _NOISE
    if trails and not model.recognises(fixed, moving):
        return untrained, _UNLIKE
    return own, None
