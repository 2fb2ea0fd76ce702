"""One alignment of two layers."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from napari_mmreg.errors import InputError
from napari_mmreg.geometry import Image, LinearTransform, Transform
from napari_mmreg.io import read_transform
from napari_mmreg.io.source import Notify
from napari_mmreg.overlays import Overlaid, warm_up
from napari_mmreg.registration import SITUATIONS, RegistrationSettings, Result, judge
from napari_mmreg.similarity import Similarity
from napari_mmreg.viewer.layers.images import Input, import_tables
from napari_mmreg.warping import warp
from napari_mmreg.workflows.runs.cases import Case, CaseFiles
from napari_mmreg.workflows.runs.facts import Assessment, Decision, Edit

_OWN_FIELDS = ("transform", "fixed_grid", "settings", "seconds", "warnings")


def situation_words(situation: str) -> str:
    """What tells it from the others, such as "tissue moves"."""
    return SITUATIONS[situation].rpartition(", ")[2].lower()


def findings_of(result: Result) -> dict[str, Any]:
    return {each.name: getattr(result, each.name) for each in fields(Result) if each.name not in _OWN_FIELDS}


@dataclass(frozen=True, eq=False)
class Alignment:
    """It holds its images, so it outlives their layers."""

    fixed: Input
    moving: Input
    transform: Transform
    """From fixed points to moving points, both where the user saw them."""
    title: str
    number: int = 0
    """Its number in the workspace's list; 0 while it is under way, or if nothing was registered."""
    similarity: str | Similarity = "auto"
    masks: Mapping[str, Image] = field(default_factory=dict)
    """Any of `fixed_mask` and `moving_mask`."""
    outlines: Mapping[str, Image] = field(default_factory=dict)
    """Both `fixed_outlines` and `moving_outlines`, if they guided it."""
    initial: Transform | None = None
    landmarks: tuple[np.ndarray, np.ndarray] | None = None
    settings: RegistrationSettings | None = None
    """None if the transform came from another tool."""
    seconds: float = 0.0
    warnings: tuple[str, ...] = ()
    verdict: Decision | None = None
    note: str = ""
    assessment: Assessment = field(default_factory=Assessment)
    edits: tuple[Edit, ...] = ()
    """What was changed by hand, in order."""
    findings: Mapping[str, Any] = field(default_factory=dict)
    """The further fields of its `Result`, such as the situation."""
    uncorrected: Transform | None = None
    """The transform before it was corrected by hand."""
    folder: Path | None = None
    """The run folder that holds this very transform, and takes the verdict."""
    links: tuple[int, ...] = ()
    """Of a chain, the numbers of the runs that it joins."""

    def __post_init__(self) -> None:
        fixed, moving = self.fixed.image, self.moving.image
        if fixed.ndim != moving.ndim:
            raise InputError(f"{fixed.name} is {fixed.ndim}D but {moving.name} is {moving.ndim}D; choose two of a kind")
        if self.transform.ndim != fixed.ndim:
            raise InputError(f"{self.title} is {self.transform.ndim}D but {fixed.name} is {fixed.ndim}D")

    @classmethod
    def unregistered(cls, fixed: Input, moving: Input) -> "Alignment":
        """The images as they lie."""
        return cls(fixed, moving, LinearTransform.identity(fixed.image.ndim), "not registered")

    @property
    def is_live(self) -> bool:
        return not self.number and self.settings is not None

    def has_images_of(self, other: "Alignment") -> bool:
        """Whether both are of the same layers, in the same places."""
        return all(
            mine is theirs
            or (mine.layer() is theirs.layer() is not None and np.array_equal(mine.image.affine, theirs.image.affine))
            for mine, theirs in ((self.fixed, other.fixed), (self.moving, other.moving))
        )

    def has_voxels_of(self, other: "Alignment") -> bool:
        """Whether both hold the very same arrays, in the same places."""
        return self.fixed.has_voxels_of(other.fixed) and self.moving.has_voxels_of(other.moving)

    @property
    def result(self) -> Result:
        settings = self.settings or RegistrationSettings.model_construct()
        return Result(self.transform, self.fixed.image.grid, settings, self.seconds, self.warnings, **self.findings)

    def with_result(self, result: Result) -> "Alignment":
        settings = result.settings
        title = f"{settings.similarity}, {result.stages[-1]}"
        if "deformable" in result.stages:
            title = f"{settings.similarity}, smoothness {settings.smoothness:g}"
        if result.situation and not settings.stages:
            changed = {
                settings.similarity: settings.similarity != "auto",
                f"smoothness {settings.smoothness:g}": settings.smoothness != 1,
            }
            title = ", ".join(
                [situation_words(result.situation), *(words for words, is_so in changed.items() if is_so)]
            )
        return replace(
            self,
            similarity=getattr(result, "model", None) or self.similarity,  # an adaptive run has learned one
            title=title + ", outlines" * bool(self.outlines),
            settings=settings,
            transform=result.transform,
            seconds=result.seconds,
            warnings=result.warnings,
            findings=findings_of(result),
        )

    @property
    def is_judged(self) -> bool:
        return bool(self.warnings) or self.findings.get("score") is not None

    def judged(self) -> "Alignment":
        """With the verdict on its transform as it is now, whoever made that. It is for a worker."""
        options: dict[str, Any] = {"situation": self.result.situation, **self.masks}
        verdict = judge(self.fixed.image, self.moving.image, self.transform, **options)
        return replace(self, warnings=verdict.reasons, findings={**self.findings, "score": verdict.score})

    def as_new(self) -> "Alignment":
        """To become a run of its own. Neither the check nor the review of this one holds for that."""
        return replace(
            self,
            number=0,
            warnings=(),
            findings={**self.findings, "score": None},
            verdict=None,
            note="",
            assessment=self.assessment.withdrawn(),
            uncorrected=None,
            folder=None,
            links=(),
        )

    def reversed(self) -> "Alignment":
        """The same alignment seen from the moving image, to carry layers the other way."""
        return Alignment(self.moving, self.fixed, self.transform.inverse(), self.title, warnings=self.warnings)

    def pair(self) -> Overlaid:
        warm_up()
        import_tables()
        return Overlaid.of(self.fixed.image, self.moving.image, self.transform)

    def beside(self, role: str, other: Input) -> Image:
        """A layer that belongs to the fixed or the moving image, as in the role "moving_labels".

        One that lies where its file put it goes along with an image that was moved by hand.
        """
        moved = (self.fixed if role.startswith("fixed") else self.moving).moved
        if moved is None or other.moved or other.source is None:
            return other.image
        return replace(other.image, affine=moved.matrix @ other.image.affine)

    def warp(self, other: Input, notify: Notify) -> Image:
        """Bring a layer that belongs to the moving image onto the fixed grid."""
        return warp(self.beside("moving", other), self.transform, self.fixed.image.grid, notify=notify)

    def case(self, **measured_by: Any) -> Case:
        """What was registered, with any labels and check points to measure it by."""
        fixed_landmarks, moving_landmarks = self.landmarks or (None, None)
        parts: dict[str, Any] = {"fixed_landmarks": fixed_landmarks, "moving_landmarks": moving_landmarks, **self.masks}
        return Case(
            self.fixed.image, self.moving.image, initial=self.initial, **{**parts, **self.outlines}, **measured_by
        )

    def in_files(self, case: Case) -> Case:
        """One of this run's cases with the images where their headers put them, as other tools will see them."""
        parts: dict[str, Any] = {"initial": case.initial and self.file_transform(case.initial)}
        files: dict[str, Any] = {}
        sources = {}
        for side, scan in (("fixed", self.fixed), ("moving", self.moving)):
            if source := scan.source:
                sources[side] = source
                files |= {side: source.path, f"{side}_series": source.series, f"{side}_volume": source.volume}
            for name, part in vars(case).items():
                if scan.moved and name.startswith(side) and part is not None:
                    parts[name] = replace(scan, image=part).unmoved() if isinstance(part, Image) else scan.in_file(part)
        return replace(case, **parts, files=CaseFiles(**files), sources=sources)

    def file_transform(self, seen: Transform) -> Transform:
        """A transform between the images where the user saw them, as one between their files."""
        transform = self.fixed.moved.then(seen) if self.fixed.moved else seen
        return transform.then(self.moving.moved.inverse()) if self.moving.moved else transform

    @property
    def file_result(self) -> Result:
        return replace(self.result, transform=self.file_transform(self.transform), fixed_grid=self.fixed.unmoved().grid)

    def with_transform_from(self, path: Path) -> "Alignment":
        """The run with a transform that was made for the two images' files."""
        transform = read_transform(path, between=(self.fixed.unmoved(), self.moving.unmoved()))
        run = replace(self, transform=transform, title=path.name)  # which checks its dimensions
        if self.fixed.moved:
            transform = self.fixed.moved.inverse().then(transform)
        return replace(run, transform=transform.then(self.moving.moved) if self.moving.moved else transform)
