"""Finding a saved run's inputs again, by what they hold."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from napari_mmreg.errors import InputError
from napari_mmreg.evaluation import Figures, evaluate
from napari_mmreg.evaluation.pose import probes
from napari_mmreg.geometry import Grid, Image, LinearTransform, Transform
from napari_mmreg.io import Points, earlier_rules, read_transform
from napari_mmreg.io.identity import Identity, digest, file_digest, images_at, places, relative_path, same_place
from napari_mmreg.io.points import pair_points
from napari_mmreg.io.source import Source
from napari_mmreg.workflows.runs.cases import SIDES, Case, CaseFiles, read_part
from napari_mmreg.workflows.runs.record import RECORD, Record, Trace

_SAME_FIGURE = 1e-3


def _digest_of(part: Transform | np.ndarray, grid: Grid) -> str:
    return digest(part.map_points(probes(grid)).round(2) if isinstance(part, Transform) else np.asarray(part))


def traces(case: Case, files: CaseFiles, folder: Path) -> dict[str, Trace]:
    """A trace of each part of a case, which lies at `files`, for a run in `folder`."""
    found = {}
    for role, path in files.paths().items():
        part, relative = getattr(case, role), relative_path(path, folder)
        if isinstance(part, Image):
            found[role] = Trace(relative=relative, identity=Identity.of(part))
        elif part is not None:
            found[role] = Trace(relative=relative, digest=_digest_of(part, case.fixed.grid))
    return found


def is_same(trace: Trace, part: Any, grid: Grid) -> bool:
    """Whether a part of a case on the fixed `grid` is the one that was traced."""
    if isinstance(part, Image):
        return bool(trace.identity and trace.identity.matches(part))
    return part is not None and trace.digest == _digest_of(part, grid)


def has_scans(record: Record, case: Case) -> bool:
    """Whether a run is known to be of a case's fixed and moving image."""
    traced = [(record.inputs.get(side), getattr(case, side)) for side in SIDES]
    return all(trace and is_same(trace, scan, record.fixed_grid) for trace, scan in traced)


def input_places(record: Record, folder: Path, role: str) -> list[Path]:
    """Where an input of the run in `folder` may lie now, the likeliest first."""
    if (path := getattr(record.files, role)) is None:
        raise InputError(f"{folder / RECORD} names no {role} image; register again")
    trace = record.inputs.get(role)
    return list(places(path, folder, relative=trace.relative if trace else ""))


def _found(record: Record, folder: Path, without: Mapping[str, Any]) -> "_Search":
    """Find the inputs but for the roles `without`, for which it may hold other images."""
    search = _Search(record, folder)
    if record.inputs:
        for side in (side for side in SIDES if side not in without):
            search.take(side, next(search.scans(side), None))
    elif not set(SIDES) <= set(without):
        search.take_scans_by_figures()
    search.parts |= {role: part for role, part in without.items() if part is not None}
    for role in record.files.paths():
        if role not in (*SIDES, *without):
            search.take_part(role)
    return search


def find_case(record: Record, folder: Path) -> Case:
    """The very inputs of a run. It is refused if one is gone or has changed.

    Only the start is let go in that case: no figure depends on it, and it is often another run, which may be redone.
    """
    search = _found(record, folder, {})
    case = Case(**search.parts, files=CaseFiles(**search.files), sources=search.sources, guided=record.after.guided)
    if not record.inputs and not _gives_figures(case, read_transform(folder), record):
        raise InputError(f"the labels or points of {folder} have changed since it was saved; register again")
    return case


def find_parts(record: Record, folder: Path, given: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of a run's `Case`, with what is `given` in the place of its own. The start is left out."""
    return _found(record, folder, {**given, "initial": None}).parts


def find_scan(record: Record, folder: Path, side: str) -> Image:
    """The run's "fixed" or "moving" image, whatever has become of its other inputs."""
    return _found(record, folder, dict.fromkeys(record.files.paths().keys() - {side})).parts[side]


def find_source(record: Record, folder: Path, side: str) -> Source | None:
    """Where the run's "fixed" or "moving" image lies now, if anywhere."""
    return next((source for source, _ in _Search(record, folder).scans(side)), None)


class _Search:
    """The parts of one run, as they are found."""

    def __init__(self, record: Record, folder: Path) -> None:
        self.record, self.folder = record, folder.absolute()
        self.parts: dict[str, Any] = {}
        self.files: dict[str, Any] = {}
        self.sources: dict[str, Source] = {}

    def places(self, role: str) -> list[Path]:
        return input_places(self.record, self.folder, role)

    def is_ours(self, role: str, place: Path, part: Any) -> bool:
        """Format 1 cannot tell. A copy is known by its bytes, since a file cannot hold every image exactly."""
        if (trace := self.record.inputs.get(role)) is None:
            return True
        if trace.relative in self.record.outputs and place.is_file():
            return file_digest(place) == self.record.outputs[trace.relative]
        return is_same(trace, part, self.record.fixed_grid)

    def rules(self) -> tuple[bool, ...]:
        """Whether to read as version 0.2.0 did. A run of that version may have been saved again since."""
        return (False, True) if self.record.inputs else (True,)

    def scans(self, side: str) -> Iterator[tuple[Source, Image]]:
        """The images that may be this side's, the likeliest first."""
        files, grid = self.record.files, self.record.grid_of(side)
        numbers = getattr(files, f"{side}_series"), getattr(files, f"{side}_volume")
        for place in self.places(side):
            for source, image, _ in images_at(place, *numbers, grid.shape if grid else None, self.rules()):
                if self.is_ours(side, place, image):
                    yield source, image

    def take(self, side: str, found: tuple[Source, Image] | None) -> None:
        if found is None:
            raise self.refusal(side)
        source, image = found
        self.parts[side], self.sources[side] = replace(image, name=self.record.names[SIDES.index(side)]), source
        self.files |= {side: source.path, f"{side}_series": source.series, f"{side}_volume": source.volume}

    def take_scans_by_figures(self) -> None:
        """Format 1 holds no digests, but only the right scans give its mutual information before and after."""
        transform, fitting = read_transform(self.folder), False
        for fixed in self.scans("fixed"):
            if same_place(self.record.fixed_grid, fixed[1].grid):
                fitting = True
                for moving in self.scans("moving"):
                    if moving[1].ndim == transform.ndim and _gives_figures(
                        Case(fixed[1], moving[1]), transform, self.record
                    ):
                        self.take("fixed", fixed)
                        self.take("moving", moving)
                        return
        if fitting and self.places("moving"):
            files = self.record.files
            raise InputError(
                f"{files.fixed} or {files.moving} has changed since {self.folder} was saved; "
                "put back the image that was registered, or register again"
            )
        raise self.refusal("moving" if fitting else "fixed")

    def take_part(self, role: str) -> None:
        kind = role.partition("_")[2]
        for place in self.places(role):
            for earlier in self.rules():
                with suppress(InputError), earlier_rules(earlier):
                    for part in self._orders(role, read_part(role, place, self.parts, lambda note: None)):
                        if self.is_ours(role, place, part.positions if isinstance(part, Points) else part):
                            self.parts[role], self.files[role] = part, place
                            if isinstance(part, Points):
                                self.parts[role] = part.positions
                                self.parts.setdefault(f"{kind[:-1]}_names", part.names)
                            return
        if role != "initial":
            raise self.refusal(role)

    def _orders(self, role: str, part: Any) -> Iterator[Any]:
        """A part as it is and, for moving points, in the order of the fixed ones' names."""
        yield part
        side, _, kind = role.partition("_")
        if isinstance(part, Points) and side == "moving" and f"fixed_{kind}" in self.parts:
            yield pair_points(Points(self.parts[f"fixed_{kind}"], self.parts[f"{kind[:-1]}_names"]), part)[1]

    def refusal(self, role: str) -> InputError:
        if found := self.places(role):
            return InputError(
                f"{found[0]} has changed since {self.folder} was saved, and no longer holds its '{role}'; "
                "put back what was registered, or register again"
            )
        path = getattr(self.record.files, role)
        return InputError(f"{path} has moved; put it back, or correct '{role}' in {self.folder / RECORD}")


def _gives_figures(case: Case, transform: Transform, record: Record) -> bool:
    """Whether what a case has gives the figures that format 1 stored. That format paired labels by id."""
    labels = [side and Image(side.array, side.affine) for side in (case.fixed_labels, case.moving_labels)]

    def agrees(mapping: Transform, stored: Figures) -> bool:
        now = evaluate(
            mapping,
            case.fixed.grid[(slice(2),) * mapping.ndim],
            fixed_labels=labels[0] if all(labels) else None,
            moving_labels=labels[1] if all(labels) else None,
            fixed_points=case.fixed_points,
            moving_points=case.moving_points,
            images=(case.fixed, case.moving),
        ).summary()
        # A few voxels on a border can fall either way after a header's rounding, which moves small labels' Dice.
        within = {"nmi": _SAME_FIGURE, "overlap": 0.01, "dice": 0.01, "landmark_mm": 0.01}
        then = stored.summary()
        return all(abs(now[key] - then[key]) <= most for key, most in within.items() if key in now and key in then)

    return agrees(transform, record.after) and agrees(LinearTransform.identity(transform.ndim), record.before)
