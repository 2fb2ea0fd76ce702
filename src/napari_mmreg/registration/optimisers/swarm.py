"""Unified particle swarm optimisation (Pittaras 2013, section 1.4)."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

_ATTRACTION = 2.05  # c₁ and c₂
CONSTRICTION = 1 / (_ATTRACTION - 1 + (_ATTRACTION**2 - 2 * _ATTRACTION) ** 0.5)  # eq. 1.28, with φ = c₁ + c₂


@dataclass(frozen=True)
class Swarm:
    """A minimiser that needs no gradient. The defaults are the paper's."""

    particles: int = 60
    unification: float | tuple[float, float] = 0.9
    """The share of the *local* velocity (eq. 1.31): 0 follows the whole swarm's best, and 1 only the neighbours'.
    A pair changes linearly from its first value to its second."""
    velocity_divisor: float = 13.0
    """A particle moves by at most the width of the bounds over this, per step and parameter."""
    neighbours: int = 1
    """On each side, in a ring of the particles' indices."""

    def minimise(
        self,
        cost: Callable[[np.ndarray], np.ndarray],
        low: np.ndarray,
        high: np.ndarray,
        evaluations: int,
        rng: np.random.Generator,
        start: np.ndarray | None = None,
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Search between the bounds, yielding the best position so far and its cost after each step.

        `cost` takes all positions at once, (..., particles, parameters), and returns (..., particles). Bounds with
        leading axes run that many independent swarms together, each for `evaluations`. `start`, if given, places the
        first particles; the rest begin at random.
        """
        low, high = (bound[..., None, :] for bound in np.broadcast_arrays(low, high))
        shape = (*low.shape[:-2], self.particles, low.shape[-1])
        limit = (high - low) / self.velocity_divisor
        positions, velocities = rng.uniform(low, high, shape), rng.uniform(-limit, limit, shape)
        if start is not None:
            positions[..., : start.shape[-2], :] = np.clip(start, low, high)
        ring = (np.arange(self.particles)[:, None] + np.arange(-self.neighbours, self.neighbours + 1)) % self.particles
        best, best_costs = positions.copy(), np.full(shape[:-1], np.inf)
        first, last = np.broadcast_to(self.unification, 2)
        for unification in np.linspace(first, last, max(1, evaluations // self.particles)):
            costs = cost(positions)
            better = costs < best_costs
            best[better], best_costs[better] = positions[better], costs[better]
            leader = np.take_along_axis(best, best_costs.argmin(-1)[..., None, None], -2)
            yield leader[..., 0, :], best_costs.min(-1)

            nearby = ring[np.arange(self.particles), best_costs[..., ring].argmin(-1)]
            # Eq. 1.29 and 1.30 share their random numbers, so blending the velocities blends the two attractors.
            social = (1 - unification) * leader + unification * np.take_along_axis(best, nearby[..., None], -2)
            own, others = _ATTRACTION * rng.random((2, *shape))
            velocities = CONSTRICTION * (velocities + own * (best - positions) + others * (social - positions))
            velocities = np.clip(velocities, -limit, limit)
            positions = np.clip(positions + velocities, low, high)
