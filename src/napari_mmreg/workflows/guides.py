"""The points and labels that guided a run: whether they agree, and that they are then no check of it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import wraps
from typing import Any

import numpy as np

from napari_mmreg.evaluation import contradicting
from napari_mmreg.geometry import Grid, Image
from napari_mmreg.io.identity import digest
from napari_mmreg.io.points import Points, pair_points
from napari_mmreg.registration import Result

_MOST_NAMED = 5


def point_digests(points: np.ndarray) -> list[str]:
    return [digest(point)[:12] for point in np.round(np.atleast_2d(points), 3)]


def guides_of(
    landmarks: np.ndarray | None = None, outlines: Sequence[Image | None] = (), similarity: object = None
) -> dict[str, str]:
    """The digest of each fixed landmark and label map that guides a run, and how it does, for `Result.guides`."""
    trained_on = getattr(getattr(similarity, "info", None), "labels_seen", ())
    return {
        **dict.fromkeys(trained_on, "the run's model was trained on them"),
        **{digest(labels.array): "they guided the run as outlines" for labels in outlines if labels is not None},
        **dict.fromkeys([] if landmarks is None else point_digests(landmarks), "they guided the run as landmarks"),
    }


def first_guide(guides: Mapping[str, str], digests: Sequence[str]) -> str:
    return next((guides[key] for key in digests if key in guides), "")


def point_names(names: Sequence[str], count: int) -> list[str]:
    """Each point's name or, without one, its number from 1."""
    return [(names[index] if names else "") or str(index + 1) for index in range(count)]


def contradictions(fixed: Points, moving: Points, grid: Grid) -> tuple[str, ...]:
    """A reason for doubt, if some pairs of landmarks contradict the rest."""
    misses = contradicting(fixed.positions, moving.positions, grid)
    if not misses:
        return ()
    names = point_names(fixed.names, len(fixed.positions))
    worst = sorted(misses, key=misses.__getitem__, reverse=True)
    listed = ", ".join(f"'{names[index]}' by {misses[index]:.3g} mm" for index in worst[:_MOST_NAMED])
    more = f", and {len(worst) - _MOST_NAMED} more" * (len(worst) > _MOST_NAMED)
    return (f"Landmarks contradict the rest: {listed}{more}. Place them again, or leave them out.",)


def minding_guides(register: Callable[..., Result]) -> Callable[..., Result]:
    """Let `register` take `Points` as landmarks, doubt those that contradict the rest, and note what guided it."""

    @wraps(register)
    def minded(fixed: Image, moving: Image, **options: Any) -> Result:
        pair = None
        if (landmarks := options.get("landmarks")) is not None:
            first, second = (
                side if isinstance(side, Points) else Points(np.atleast_2d(np.asarray(side, float)))
                for side in landmarks
            )
            pair = pair_points(first, second, "landmarks") if first.names and second.names else (first, second)
            options["landmarks"] = pair[0].positions, pair[1].positions
        result = register(fixed, moving, **options)
        return replace(
            result,
            warnings=result.warnings + (contradictions(*pair, fixed.grid) if pair else ()),
            guides=guides_of(pair and pair[0].positions, options.get("outlines") or (), options.get("similarity")),
        )

    return minded
