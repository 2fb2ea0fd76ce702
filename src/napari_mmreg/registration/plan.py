"""Every choice of a registration, made in one place. The stages only carry it out, and `run.json` records it."""

import numpy as np
from pydantic import BaseModel, ConfigDict

from napari_mmreg.errors import InputError
from napari_mmreg.registration.objective import FEW_POINTS, MANY_POINTS, SOME_POINTS
from napari_mmreg.registration.settings import RegistrationSettings, Situation, Stage
from napari_mmreg.similarity.pair import Pair

MAX_CONTROL_POINTS = 4_000_000
_COARSEST_VOXELS = {2: 3000, 3: 12000}
_SEARCHED = {2: (6, 8), 3: (3, 4)}  # voxels between a search's control points, at the coarsest level and below it
_POINTS_PER_CELL = 22
_MOST_CELLS = 250_000  # of the finest control points, unless the user asks for more
_STRENGTH = {2: 0.4, 3: 0.3}  # a control point has fewer voxels to go by in 2D
_LENGTH, _REACH = {2: 0.07, 3: 0.03}, 1.0  # as shares of the scan's size
_VOLUME, _FINDING, _BONE = 0.3, 150.0, 400.0  # for one person
# The finest level's strength and length, over the coarser ones'. Two people differ down to the finest detail, while one
# person's tissue moves smoothly.
_FINEST = (1.4, 0.2), (0.35, 4.4)
_USUAL_AGREEMENT = 0.18  # two people's scans that agree better than this get closer control points


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)


class Prior(_Frozen):
    """What a deformation u costs, beside one unit of log-likelihood for each voxel:

    strength × (|u|² / reach² + |∇u|² + length² |∇²u|² + volume × (det J − 1)² + bone × |strain in bone|²)
    """

    strength: float
    length_mm: float
    reach_mm: float
    volume: float
    finding: float
    """What `volume` rises by in and around whatever only one scan shows."""
    bone: float


class Step(_Frozen):
    """One search or refinement of the B-spline."""

    level: int
    spacing_mm: float
    points: int
    descents: int
    both_ways: bool
    prior: Prior


class Plan(_Frozen):
    """What a run did."""

    situation: Situation
    stages: tuple[Stage, ...]
    voxel_mm: float = 1.0
    """The working grid's. A voxel of level n is 2ⁿ times as large."""
    grain_mm: tuple[float, ...] = ()
    """The finest detail that both scans show, along the working grid's axes."""
    searches: tuple[Step, ...] = ()
    refinements: tuple[Step, ...] = ()
    finished_mm: tuple[float, ...] = ()
    """The voxel sizes below the working grid's at which the result was improved."""


def coarsest_level(pair: Pair) -> int:
    return max(0, round(np.log2(pair.grid.size / _COARSEST_VOXELS[pair.ndim]) / pair.ndim))


def make_plan(
    pair: Pair,
    settings: RegistrationSettings,
    situation: Situation,
    stages: tuple[Stage, ...],
    agreement: float = 0.0,
    evenness: float = 1.0,
) -> Plan:
    """`agreement` is that of fine detail once the coarse levels are aligned, and `evenness` that of their strain."""
    grain_mm = tuple((pair.grain * pair.voxel_mm)[3 - pair.ndim :].round(4).tolist())
    plan = Plan(situation=situation, stages=stages, voxel_mm=pair.voxel_mm, grain_mm=grain_mm)
    if "deformable" not in stages:
        return plan
    n, top, similarity, same = pair.ndim, coarsest_level(pair), pair.similarity, situation == "same-person"
    last = _prior(pair, settings, same, 0, evenness)
    usual = similarity.grid_voxels * float(np.prod(pair.grain)) ** (1 / n)
    finest = _finest_spacing(pair, settings, usual if same else usual * _closeness(agreement), last)

    def step(level: int, spacing: float, points: float, descents: float) -> Step:
        return Step(
            level=level,
            spacing_mm=max(spacing, finest) * pair.voxel_mm,
            points=int(points),
            descents=round(descents),
            both_ways=similarity.both_ways and (level > 0 or same),
            prior=_prior(pair, settings, same, level, evenness),
        )

    def refinement(level: int, spacing: float) -> Step:
        spacing = max(spacing, finest)
        points = _POINTS_PER_CELL * pair.fixed.mass / max(spacing, min(1.3 * spacing, 4)) ** n
        if not level:  # where few control points leave few points, the sample's own noise would show
            points = max(points, min(2 * MANY_POINTS, pair.fixed.mass))
        return step(level, spacing, points, similarity.descents * max(usual / spacing, 1))

    # The coarsest search runs twice, to reach further. The finer ones find where organs slide past each other.
    sizes = [(level, _SEARCHED[n][level < top] * 2**level) for level in (top, *range(top, 0 if top > 1 else -1, -1))]
    searches = [
        step(level, size, max(SOME_POINTS, _POINTS_PER_CELL * pair.fixed.mass / size**n), 0) for level, size in sizes
    ]
    refinements = [*(refinement(level, 4 * 2**level) for level in range(max(top - 1, 1), 0, -1)), refinement(0, 0)]
    return plan.model_copy(update={"searches": tuple(searches), "refinements": tuple(refinements)})


def trial_steps(pair: Pair, settings: RegistrationSettings) -> tuple[Step, ...]:
    """The coarse refinements one way, on few points and on the first one's control points."""
    steps = make_plan(pair, settings, "two-people", ("deformable",)).refinements[:-1]
    cheap = {"spacing_mm": steps[0].spacing_mm, "points": 2 * FEW_POINTS, "both_ways": False}
    return tuple(step.model_copy(update=cheap) for step in steps)


def _prior(pair: Pair, settings: RegistrationSettings, same: bool, level: int, evenness: float) -> Prior:
    n, similarity, per_observation = pair.ndim, pair.similarity, pair.voxels_per_observation
    size_mm = pair.grid.size ** (1 / n) * pair.voxel_mm
    strength, length = (0.8**level, 1) if level else _FINEST[same]
    if same and not level:  # where strain lies in few places, as along a sliding organ, tissue bends more sharply
        length *= (0.5 if similarity.by_classes else evenness) ** 2  # labelled organs each go their own way
    return Prior(
        strength=strength * _STRENGTH[n] * settings.smoothness * similarity.smoothness * per_observation,
        length_mm=length * _LENGTH[n] * size_mm * similarity.bending,
        reach_mm=_REACH * size_mm,
        volume=_VOLUME * same * (n == 3),
        finding=_FINDING * same,
        bone=_BONE * same,
    )


def _closeness(agreement: float) -> float:
    return float(np.clip(_USUAL_AGREEMENT / max(agreement, 1e-3), 2 / 3, 1))


def _finest_spacing(pair: Pair, settings: RegistrationSettings, wanted: float, prior: Prior) -> float:
    """In voxels of the working grid. The prior damps waves much shorter than the root of its length."""
    if settings.grid_spacing_mm:
        spacing = settings.grid_spacing_mm / pair.voxel_mm
        if pair.grid.size / spacing**pair.ndim > MAX_CONTROL_POINTS:
            raise InputError(f"a grid spacing of {settings.grid_spacing_mm} mm needs too many control points; raise it")
        return spacing
    damped = 1.5 * (prior.length_mm / pair.voxel_mm) ** 0.5
    return max(2, wanted, damped, (pair.grid.size / _MOST_CELLS) ** (1 / pair.ndim))
