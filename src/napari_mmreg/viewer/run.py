"""One alignment of two layers."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from napari_mmreg.errors import InputError
from napari_mmreg.geometry import Image, LinearTransform, Transform
from napari_mmreg.io import Labels
from napari_mmreg.overlays import Pair, warm_up
from napari_mmreg.registration import RegistrationSettings, Result
from napari_mmreg.similarity import Similarity
from napari_mmreg.viewer.layers import Input


@dataclass(frozen=True, eq=False)
class Run:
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
    settings: RegistrationSettings | None = None
    """None if the transform came from another tool."""
    seconds: float = 0.0
    warnings: tuple[str, ...] = ()
    verdict: str | None = None
    note: str = ""

    def __post_init__(self) -> None:
        fixed, moving = self.fixed.image, self.moving.image
        if fixed.ndim != moving.ndim:
            raise InputError(f"{fixed.name} is {fixed.ndim}D but {moving.name} is {moving.ndim}D; choose two of a kind")
        if self.transform.ndim != fixed.ndim:
            raise InputError(f"{self.title} is {self.transform.ndim}D but {fixed.name} is {fixed.ndim}D")

    @classmethod
    def unregistered(cls, fixed: Input, moving: Input) -> "Run":
        """The images as they lie."""
        return cls(fixed, moving, LinearTransform.identity(fixed.image.ndim), "not registered")

    @property
    def result(self) -> Result:
        settings = self.settings or RegistrationSettings.model_construct()
        return Result(self.transform, self.fixed.image.grid, settings, self.seconds, self.warnings)

    def with_result(self, result: Result) -> "Run":
        return replace(
            self, transform=result.transform, settings=result.settings, seconds=result.seconds, warnings=result.warnings
        )

    def pair(self) -> Pair:
        warm_up()
        return Pair.of(self.fixed.image, self.moving.image, self.transform)

    def beside(self, side: str, other: Input) -> Image:
        """A layer that belongs to the fixed or the moving image, such as its labels.

        One that lies where its file put it goes along with an image that was moved by hand.
        """
        moved = getattr(self, side).moved
        if moved is None or other.moved or other.source is None:
            return other.image
        return replace(other.image, affine=moved.matrix @ other.image.affine)

    def warp(self, other: Input) -> Image:
        """Bring a layer that belongs to the moving image onto the fixed grid."""
        image = self.beside("moving", other)
        return self.result.warp(image, labels=isinstance(image, Labels))

    def between_files(self) -> "Run":
        """The same alignment for the images where their headers put them, which is how other tools will see them."""
        fixed, moving, transform = self.fixed, self.moving, self.transform
        masks = dict(self.masks)
        if fixed.moved:
            transform = fixed.moved.then(transform)
        if moving.moved:
            transform = transform.then(moving.moved.inverse())
        for role, scan in (("fixed_mask", fixed), ("moving_mask", moving)):
            if role in masks:
                masks[role] = replace(scan, image=masks[role]).unmoved()
        fixed, moving = (replace(scan, image=scan.unmoved(), moved=None) for scan in (fixed, moving))
        return replace(self, fixed=fixed, moving=moving, transform=transform, masks=masks)

    def with_file_transform(self, transform: Transform, title: str) -> "Run":
        """The reverse: take a transform between the two files to the images where the user saw them."""
        run = replace(self, transform=transform, title=title)  # which checks its dimensions
        if self.fixed.moved:
            transform = self.fixed.moved.inverse().then(transform)
        return replace(run, transform=transform.then(self.moving.moved) if self.moving.moved else transform)
