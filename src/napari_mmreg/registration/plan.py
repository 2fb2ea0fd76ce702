"""Every choice of a registration, made in one place. The stages only carry it out, and `run.json` records it."""

import numpy as np
from pydantic import BaseModel, ConfigDict

from napari_mmreg.errors import InputError
from napari_mmreg.registration.settings import RegistrationSettings, Situation, Stage
from napari_mmreg.similarity.pair import Pair

MAX_CONTROL_POINTS = 4_000_000
_COARSEST_VOXELS = {2: 3000, 3: 12000}
# Each search's number of levels below the coarsest, and that level's voxels between its control points.
_SEARCHES = {2: ((0, 6), (0, 6), (1, 8)), 3: ((0, 3), (0, 3), (1, 4))}
_SEARCH_POINTS, _POINTS_PER_CELL = 16_000, 22
_MOST_CELLS = {2: 60_000, 3: 250_000}  # of the finest control points, unless the user asks for more
_STRENGTH = {2: 0.4, 3: 0.3}  # a control point has fewer voxels to go by in 2D
_LENGTH, _REACH = {2: 0.07, 3: 0.03}, 0.7  # as shares of the scan's size
_VOLUME, _FINDING, _BONE, _SLIDING = 0.3, 150.0, 100.0, 2.0  # for one person
# The finest level's strength and length, over the coarser ones'. Two people differ down to the finest detail, while one
# person's tissue moves smoothly.
_FINEST = (1.0, 0.2), (0.35, 2.2)
_USUAL_AGREEMENT = 0.2  # two people's scans that agree better than this get closer control points
_DESCENTS = 7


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
    sliding: float
    """The power by which uneven strain shortens the length."""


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
    pair: Pair, settings: RegistrationSettings, situation: Situation, stages: tuple[Stage, ...], agreement: float = 0.0
) -> Plan:
    """`agreement` is the evidence's at the finest level, once the coarse levels are aligned."""
    grain_mm = tuple((pair.grain * pair.voxel_mm)[3 - pair.ndim :].round(4).tolist())
    plan = Plan(situation=situation, stages=stages, voxel_mm=pair.voxel_mm, grain_mm=grain_mm)
    if "deformable" not in stages:
        return plan
    n, top, similarity, same = pair.ndim, coarsest_level(pair), pair.similarity, situation == "same-person"
    size_mm, per_observation = pair.grid.size ** (1 / n) * pair.voxel_mm, pair.voxels_per_observation
    finest = _finest_spacing(pair, settings, situation, agreement)

    def step(level: int, spacing: float, points: float, descents: int) -> Step:
        strength, length = (1, 1) if level else _FINEST[same]
        prior = Prior(
            strength=strength
            * _STRENGTH[n]
            * settings.smoothness
            * similarity.smoothness
            * per_observation
            * 0.8**level,
            length_mm=_LENGTH[n] * size_mm * similarity.bending * length,
            reach_mm=_REACH * size_mm / per_observation**0.5,
            volume=_VOLUME * same * (n == 3),
            finding=_FINDING * same,
            sliding=_SLIDING * same * (level == 0),
            bone=_BONE * same,
        )
        both_ways = similarity.both_ways and (level > 0 or same)
        spacing_mm = max(spacing, finest) * pair.voxel_mm
        return Step(
            level=level, spacing_mm=spacing_mm, points=int(points), descents=descents, both_ways=both_ways, prior=prior
        )

    def refinement(level: int, spacing: float, cell: float) -> Step:
        dense = level == 0 and (n == 2 or spacing < 0.75 * similarity.grid_voxels)
        descents = max(similarity.descents, _DESCENTS * dense)
        return step(level, spacing, _POINTS_PER_CELL * pair.fixed.mass / cell**n, descents)

    levels = [(max(top - down, 0), size) for down, size in _SEARCHES[n]]
    searches = [step(level, size * 2**level, _SEARCH_POINTS, 0) for level, size in levels]
    refinements = [
        refinement(level, 4 * 2**level, max(4 * 2**level, finest)) for level in range(max(top - 1, 1), 0, -1)
    ]
    refinements.append(refinement(0, finest, min(1.3 * finest, max(4, finest))))
    return plan.model_copy(update={"searches": tuple(searches), "refinements": tuple(refinements)})


def _finest_spacing(pair: Pair, settings: RegistrationSettings, situation: Situation, agreement: float) -> float:
    """In voxels of the working grid: as fine as the observations allow."""
    if settings.grid_spacing_mm:
        spacing = settings.grid_spacing_mm / pair.voxel_mm
        if pair.grid.size / spacing**pair.ndim > MAX_CONTROL_POINTS:
            raise InputError(f"a grid spacing of {settings.grid_spacing_mm} mm needs too many control points; raise it")
        return spacing
    spacing = pair.similarity.grid_voxels * float(np.prod(pair.grain)) ** (1 / pair.ndim)
    if situation == "two-people":
        spacing = max(2, spacing * np.clip(_USUAL_AGREEMENT / max(agreement, 1e-3), 2 / 3, 1))
    return max(spacing, (pair.grid.size / _MOST_CELLS[pair.ndim]) ** (1 / pair.ndim))
