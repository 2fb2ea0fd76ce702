"""What a segmentation model achieves on people that it did not learn from, judged only by labels that people drew."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from napari_mmreg import registration
from napari_mmreg.evaluation.overlap import dice
from napari_mmreg.geometry import Grid, Image, resample
from napari_mmreg.learning.augment import Labelled
from napari_mmreg.learning.segmenter_training import Trained
from napari_mmreg.parallel import Progress
from napari_mmreg.similarity.interface import Side
from napari_mmreg.similarity.models.model import SIDES
from napari_mmreg.similarity.models.segmentation import SegmentationModel, side_arrays
from napari_mmreg.similarity.models.verdict import AUTO_DICE, DICE, MODEL_DICE

_PAIRS = 6


class Witness(NamedTuple):
    """A training scan with complete labels that the product did not make."""

    number: int
    """Among its side's scans."""
    scan: Labelled
    grid: Grid
    read: Callable[[], Image]


def scored(
    model: SegmentationModel,
    trained: Mapping[Side, Trained],
    witnesses: Mapping[Side, Sequence[Witness]],
    progress: Callable[[Progress], None],
) -> SegmentationModel:
    """The model with its scores. A side that has only strokes or predictions gets none."""
    ids, scores = model.parameters.ids, {}
    organs = range(ids[0] == 0, len(ids))
    for side in SIDES:
        if overlaps := [one.scan.dice(trained[side].held_out[one.number], len(ids)) for one in witnesses[side]]:
            scores[DICE.format(side=side)] = float(np.nanmean(np.array(overlaps)[:, organs]))
    judged = [side for side in SIDES if witnesses[side]]
    unseen = all(trained[side].folds for side in judged)
    if len(judged) == len(SIDES) and unseen:
        scores |= _registered(model, trained, witnesses, organs, progress)
    on = (
        "training scans that the classifier had not seen"
        if unseen
        else "held-out crops of the training scans, which flatters it; label more people for a fair figure"
    )
    unjudged = " or ".join(side for side in SIDES if side not in judged)
    why = f"no {unjudged} scan has complete labels made by hand, and strokes or predictions cannot measure accuracy"
    return model.with_info(
        scores=scores, validated_on=f"nothing: {why}" if not judged else on + f"; {why}" * bool(unjudged)
    )


def _registered(
    model: SegmentationModel,
    trained: Mapping[Side, Trained],
    witnesses: Mapping[Side, Sequence[Witness]],
    organs: range,
    progress: Callable[[Progress], None],
) -> dict[str, float]:
    """Register a few pairs with `auto`, and with the trees that saw neither scan."""
    overlaps: dict[str, list[float]] = {MODEL_DICE: [], AUTO_DICE: []}
    for index, pair in enumerate(islice(zip(*(witnesses[side] for side in SIDES), strict=False), _PAIRS)):
        progress(Progress("Registering held-out scans", index / _PAIRS))
        arrays = dict(model.arrays)
        for side, one in zip(SIDES, pair, strict=True):
            folds = trained[side].folds or 1
            arrays |= side_arrays(side, trained[side].segmenter.of_fold(one.number % folds, folds))
        fixed, moving = (Image(one.scan.classes.reshape(one.grid.shape), one.grid.affine) for one in pair)
        shared, images = [k for k in organs if all(one.scan.sizes[k] for one in pair)], [one.read() for one in pair]
        for name, similarity in ((MODEL_DICE, replace(model, arrays=arrays, swapped=False)), (AUTO_DICE, "auto")):
            if shared:
                transform = registration.register(*images, similarity=similarity).transform
                warped = resample(moving.with_array(moving.array + 1), fixed.grid, transform, labels=True)
                overlaps[name] += dice(fixed.array + 1, warped.array, [k + 1 for k in shared]).values()
    return {name: float(np.mean(values)) for name, values in overlaps.items() if values}
