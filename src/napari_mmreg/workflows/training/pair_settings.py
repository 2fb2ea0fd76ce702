"""The settings of the methods that learn from pairs, shared by the API, the command line and the form."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from napari_mmreg.features.choice import FeatureKind
from napari_mmreg.features.normalisation import Equalisation
from napari_mmreg.registration.settings import Settings
from napari_mmreg.similarity.models.histogram import Divergence
from napari_mmreg.similarity.models.regression import Compared
from napari_mmreg.workflows.training.batches import Target


def _far(default: float) -> Any:
    return Field(default, ge=1, le=100, description="Mismatches lie up to about this far from the match.")


class PairSettings(Settings):
    usual_equalisation: ClassVar[Equalisation] = "linear"
    """Methods that compare intensities themselves need "midway" to keep them within one range."""

    spacing_mm: Annotated[float, Field(gt=0)] | None = Field(
        default=None, description="The voxel size to learn at. By default it follows the first pair."
    )
    equalisation: Equalisation | None = Field(
        default=None, description="How intensities are normalised. By default the method and the scans decide."
    )
    max_offset_voxels: float = Field(
        default=0.5, ge=0, le=20, description="First correct each pair rigidly, if that moves it no further than this."
    )
    near_voxels: Annotated[float, Field(ge=1, le=100)] | None = Field(
        default=None,
        description="Mismatches lie at least this far from the match: by default 1, or 2 for blurred scans.",
    )
    far_voxels: float = _far(10.0)
    smoothness: Annotated[float, Field(ge=0.01, le=100)] | None = Field(
        default=None, description="The smoothness to store. By default, the one that validates best."
    )
    seed: int = Field(default=0, ge=0, description="The same seed gives the same model.")

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.far_voxels < (self.near_voxels or 1):
            raise ValueError("far_voxels must be at least near_voxels")
        return self


def _kind(default: FeatureKind) -> Any:
    return Field(
        default, description="Patches are 3×3×3, wide patches 5×5×3; the thesis uses invariant Gabor features."
    )


def _scales(default: int) -> Any:
    return Field(default, ge=1, le=5, description="The number of scales of the features.")


def samples_field(default: int) -> Any:
    return Field(default, ge=1000, le=500_000, description="The number of training samples.")


class FeatureSettings(PairSettings):
    features: FeatureKind = _kind("patches")
    scales: int = _scales(4)
    colour: bool = Field(default=True, description="Learn from colour too, on a side whose images all have it.")


class NetworkSettings(FeatureSettings):
    steps: Annotated[int, Field(ge=20, le=1_000_000)] | None = Field(
        default=None, description="The number of training steps. By default it follows the amount of data."
    )


class EmbeddingSettings(NetworkSettings):
    unaligned: bool = Field(default=False, description="The pairs are not aligned: register them while learning.")


class DistanceSettings(NetworkSettings):
    target: Target = Field(
        default="space",
        description="What is predicted: the distance to the true match, or the larger of the two modalities' own "
        "distances between the features.",
    )


class RegressionSettings(FeatureSettings):
    usual_equalisation = "midway"

    scales: int = _scales(2)
    simulate: Literal["fixed", "moving"] = Field(
        default="moving", description="The side that is simulated from the other."
    )
    compare: Compared = Field(
        default="descriptors", description="What of the simulated and the real scan; the thesis compares intensity."
    )
    experts: int = Field(default=30, ge=1, le=128, description="The number of linear experts.")
    samples: int = samples_field(100_000)


class HashingSettings(FeatureSettings):
    scales: int = _scales(3)
    bits: int = Field(default=32, ge=1, le=128, description="The length of the hash.")
    samples: int = samples_field(60_000)


class MaxMarginSettings(FeatureSettings):
    scales: int = _scales(3)
    far_voxels: float = _far(4.0)
    rank: int = Field(default=16, ge=1, le=128, description="The dimension of the common space.")
    saturate: bool = Field(
        default=True, description="Shorten long vectors, so that faint edges count too. The thesis does not."
    )
    samples: int = samples_field(200_000)


class HistogramSettings(PairSettings):
    usual_equalisation = "midway"

    divergence: Divergence = Field(default="jsd", description="Jensen–Shannon or Kullback–Leibler.")
    mutual_information: float = Field(
        default=1.0, ge=0, le=100, description="The weight of the mutual information that is added; 0 for none."
    )
