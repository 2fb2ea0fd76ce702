"""A study as plain data, in which a number stands for a layer by its place in a list."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from napari import layers
from pydantic import BaseModel, ConfigDict, NonNegativeInt

from napari_mmreg.viewer.state.study import OWNED, PointPair, Use
from napari_mmreg.viewer.state.workspace import SIDES, Workspace

_LAYERS = (*OWNED, "through")


class Stored(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, extra="forbid")


class StoredPair(NamedTuple):
    fixed: list[float]
    moving: list[float]
    use: Use
    name: str = ""


class ScanRecord(Stored):
    """See `Scan`."""

    labels: NonNegativeInt | None = None
    beneath: tuple[NonNegativeInt, ...] = ()
    strokes: NonNegativeInt | None = None
    mask: NonNegativeInt | None = None
    side: Literal["fixed", "moving"] | None = None
    through: NonNegativeInt | None = None
    left_out: bool = False
    matches: dict[NonNegativeInt, list[StoredPair]] = {}


class StudyRecord(Stored):
    reference: NonNegativeInt | None = None
    fixed: NonNegativeInt | None = None
    moving: NonNegativeInt | None = None
    scans: dict[NonNegativeInt, ScanRecord] = {}

    @classmethod
    def of(cls, workspace: Workspace, kept: Sequence[layers.Layer]) -> Self:
        """As far as it concerns these layers."""
        places: dict[layers.Layer | None, int] = {layer: index for index, layer in enumerate(kept)}
        scans = {
            places[scan.layer]: {
                **{name: places.get(getattr(scan, name)) for name in _LAYERS},
                "beneath": [places[layer] for layer in scan.beneath if layer in places],
                "side": scan.side,
                "left_out": scan.left_out,
                "matches": {
                    places[other]: [(pair.fixed.tolist(), pair.moving.tolist(), pair.use, pair.name) for pair in pairs]
                    for other, pairs in scan.matches.items()
                    if other in places
                },
            }
            for scan in workspace.study.known
            if scan.layer in places
        }
        chosen = {side: places.get(workspace.roles[side]) for side in SIDES}
        return cls.model_validate({"reference": places.get(workspace.study.reference), "scans": scans, **chosen})

    @classmethod
    def of_pair(cls, roles: Mapping[str, int], points: Sequence[Any]) -> Self:
        """From the layer of each of `ROLES`, and the fields of each `StoredPair`."""
        scans: dict[int, dict[str, Any]] = {
            roles[side]: {kind: roles.get(f"{side}_{kind}") for kind in OWNED} for side in SIDES if side in roles
        }
        if len(scans) == len(SIDES):
            scans[roles["moving"]]["matches"] = {roles["fixed"]: points}
        chosen = {side: roles.get(side) for side in SIDES}
        return cls.model_validate({"reference": roles.get("fixed"), "scans": scans, **chosen})

    def renumbered(self, places: Mapping[int | None, int]) -> Self:
        """Without the layers that have no new place."""
        scans = {
            places[index]: scan.model_copy(
                update={name: places.get(getattr(scan, name)) for name in _LAYERS}
                | {"beneath": tuple(places[layer] for layer in scan.beneath if layer in places)}
                | {"matches": {places[other]: pairs for other, pairs in scan.matches.items() if other in places}}
            )
            for index, scan in self.scans.items()
            if index in places
        }
        chosen = {name: places.get(getattr(self, name)) for name in ("reference", *SIDES)}
        return self.model_copy(update={"scans": scans, **chosen})

    def check(self, ndims: Sequence[int], are_labels: Sequence[bool]) -> None:
        """Raise `ValueError` unless it fits layers of these kinds."""
        for index, scan in self.scans.items():
            if any({len(x.fixed), len(x.moving)} != {ndims[index]} for pairs in scan.matches.values() for x in pairs):
                raise ValueError("its points do not fit its images")
            if not all(own is None or are_labels[own] for own in (scan.labels, scan.strokes, *scan.beneath)):
                raise ValueError("it gives a scan an image for labels")

    def restore(self, workspace: Workspace, added: Sequence[layers.Layer], *, run_follows: bool) -> None:
        """Make it the workspace's study. Scans that were there before stay, left out; they lose nothing."""
        study = workspace.study
        at: dict[int | None, layers.Layer] = dict(enumerate(added))
        if self.reference is not None:
            for scan in study.scans:
                study.update(
                    scan.layer, left_out=scan.layer not in added, through=None if scan.layer in added else scan.through
                )
            study.set_reference(added[self.reference])
        for index, record in self.scans.items():
            given: dict[str, Any] = {name: at.get(getattr(record, name)) for name in _LAYERS} | {"side": record.side}
            given["beneath"] = tuple(added[layer] for layer in record.beneath) or None
            study.update(added[index], left_out=record.left_out, **{k: v for k, v in given.items() if v is not None})
            for other, stored in record.matches.items():
                known = study.points(added[other], added[index])
                pairs = [PointPair(np.array(x.fixed), np.array(x.moving), x.use, x.name) for x in stored]
                new = [pair for pair in pairs if not any(np.array_equal(pair.fixed, old.fixed) for old in known)]
                study.set_points(added[other], added[index], (*known, *new))
        before = workspace.roles
        fixed, moving = (at.get(getattr(self, side), before[side]) for side in SIDES)
        workspace.choose(fixed, None if moving is fixed else moving, run_follows=run_follows)
        workspace.points_changed.emit()
