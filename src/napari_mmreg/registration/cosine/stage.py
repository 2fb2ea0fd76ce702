"""The deformable stage on cosine grids (Pittaras 2013, section 2.2): a swarm over all parameters, then refinement."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from napari_mmreg.geometry import Transform
from napari_mmreg.geometry.cosine import CosineTransform, node_bound, node_counts, node_gradients, warp_points
from napari_mmreg.parallel import map_items
from napari_mmreg.registration.context import Context
from napari_mmreg.registration.evidence import evidence
from napari_mmreg.registration.linear.fit import moved
from napari_mmreg.registration.linear.overlap import OverlapNMI, small_copy
from napari_mmreg.registration.objective import FEW_POINTS, MANY_POINTS, Objective, sample_points
from napari_mmreg.registration.optimisers.lbfgs import Descent
from napari_mmreg.registration.optimisers.swarm import Swarm
from napari_mmreg.similarity.pair import Pair

_AFFINE_BOUND = 0.15  # on each entry's change, and on the shift as a share of the size; below 1 / 3, so never singular
_LEAST_SHARE = 0.01  # of the motion that a node gives when points fill its cells
_STIFFNESS = (0.1, 0.001)  # per voxel, at the coarsest level and at the finest
_EVIDENCE, _DOUBT_POWER = (0.15, 0.5), 5  # from PET against CT, to a scan against itself
_WAITING = 1000  # times the stiffness, on grids whose turn has not come
_ROUNDS, _STEPS = 4, 25
_DAMPING = 0.01
_NEAR_BOUND = 0.99  # at the bound itself a parameter's angle has no slope


class CosineModel:
    """An affine transform after cosine grids, as a vector of parameters from −1 to 1.

    Nodes that move none of the `points` of interest have no parameter (section 2.2.2).
    """

    def __init__(self, pair: Pair, levels: int, points: np.ndarray) -> None:
        self.pair, self.levels, self.ndim = pair, levels, pair.ndim
        self._size, self._used = np.array(pair.shape, np.float32), slice(3 - pair.ndim, None)
        rest = np.zeros((sum(node_counts(levels, self.ndim)), 3), np.float32)
        share = node_gradients(rest, levels, self.ndim, self.fractions(points), np.ones_like(points), False)[0, :, 0]
        spacing = np.repeat(0.5 ** np.arange(levels), node_counts(levels, self.ndim))
        self._active = share / len(points) > _LEAST_SHARE * spacing ** (self.ndim + 1)
        self._affine_count = self.ndim * (self.ndim + 1)
        self.count = self._affine_count + self.ndim * int(self._active.sum())
        grids = np.repeat(np.arange(levels), node_counts(levels, self.ndim))[self._active].repeat(self.ndim)
        self.grids = np.append(np.full(self._affine_count, -1), grids)
        """The grid that each parameter belongs to, from 0; −1 for the affine transform."""

    def fractions(self, points: np.ndarray) -> np.ndarray:
        return (points + np.float32(0.5)) / self._size

    def split(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The nodes, and the (4, 4) matrix from warped fractions to pair coordinates."""
        nodes, change = np.zeros((len(self._active), 3), np.float32), np.zeros((4, 4))
        nodes[self._active, self._used] = x[self._affine_count :].reshape(-1, self.ndim) * node_bound(self.ndim)
        change[3 - self.ndim : 3, self._used] = x[: self._affine_count].reshape(self.ndim, -1) * _AFFINE_BOUND
        change[:, 3] -= change[:, :3].sum(1) / 2  # about the centre
        return nodes, self._to_pair() @ (np.eye(4) + change)

    def _to_pair(self) -> np.ndarray:
        matrix = np.diag(np.append(self._size, 1.0))
        matrix[:3, 3] = -0.5
        return matrix

    def positions(self, x: np.ndarray, points: np.ndarray) -> np.ndarray:
        nodes, matrix = self.split(x)
        return moved(matrix, warp_points(nodes, self.levels, self.ndim, self.fractions(points)))

    def _carried_back(
        self,
        model: tuple[np.ndarray, np.ndarray],
        fractions: np.ndarray,
        warped: np.ndarray,
        pulls: np.ndarray,
        each: bool,
    ) -> np.ndarray:
        """From gradients at points' positions to gradients by the parameters: a row for `each` point, or their sum."""
        nodes, matrix = model
        arms = np.column_stack([warped - np.float32(0.5), np.ones(len(warped), np.float32)])[:, self._used]
        forces = (pulls * self._size * _AFFINE_BOUND)[:, self._used]
        by_entry = forces[:, :, None] * arms[:, None] if each else (forces.T @ arms)[None]
        pulls = pulls @ matrix[:3, :3].astype(np.float32)
        by_node = node_gradients(nodes, self.levels, self.ndim, fractions, pulls, each)[:, self._active, self._used]
        return np.hstack([part.reshape(len(part), -1) for part in (by_entry, by_node * node_bound(self.ndim))])

    def slopes(self, x: np.ndarray, points: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """How fast each parameter moves each point along its direction, as (points, parameters)."""
        model, fractions = self.split(x), self.fractions(points)
        warped = warp_points(model[0], self.levels, self.ndim, fractions)
        return self._carried_back(model, fractions, warped, directions.astype(np.float32), each=True)

    def gradient(self, x: np.ndarray, objective: Objective) -> tuple[float, np.ndarray]:
        nodes, matrix = self.split(x)

        def work(start: int, stop: int) -> np.ndarray:
            fractions = self.fractions(objective.points[start:stop])
            warped = warp_points(nodes, self.levels, self.ndim, fractions)
            cost, pulls = objective.gradients(start, stop, moved(matrix, warped))
            return np.append(cost, self._carried_back((nodes, matrix), fractions, warped, pulls, each=False))

        summed = np.sum(objective.map(work), 0)
        return float(summed[0]), summed[1:]

    def transform(self, x: np.ndarray) -> Transform:
        nodes, matrix = self.split(x)
        affine = self.pair.in_world(matrix @ np.linalg.inv(self._to_pair()))
        return CosineTransform(self.pair.grid, nodes, self.levels).then(affine)

    def swarm_search(
        self, nmi: OverlapNMI, swarm: Swarm, evaluations: int, rng: np.random.Generator, start: np.ndarray | None = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Eq. 1.37: search all parameters at once."""
        fractions = self.fractions(nmi.points)

        def cost(x: np.ndarray) -> np.ndarray:
            nodes, matrix = self.split(x)
            return nmi.costs(matrix, warp_points(nodes, self.levels, self.ndim, fractions))

        bound = np.ones(self.count)
        return swarm.minimise(
            lambda all_x: np.array(map_items(cost, list(all_x))), -bound, bound, evaluations, rng, start
        )


def overlap_nmi(pair: Pair, level: int, points: np.ndarray, bins: int) -> OverlapNMI:
    """The NMI of the fixed scan at `points` with the moving scan, at a level."""
    values = pair.at_fixed(small_copy(pair.fixed, level), level).at(points)
    return OverlapNMI(points, np.nan_to_num(values), pair.at_moving(small_copy(pair.moving, level), level), bins)


def fit_cosine_grids(run: Context) -> Transform:
    """The deformation to apply before `run.pair.transform()`."""
    pair, swarm, steps = run.pair, Swarm(40, (1.0, 0.0)), 25
    model = CosineModel(pair, run.settings.cosine_levels, sample_points(pair.fixed, 0, 20_000, run.rng)[0])
    nmi = overlap_nmi(pair, run.top, sample_points(pair.fixed, run.top, 1500, run.rng)[0], 12)
    # Among hundreds of random parameters no particle is any good, so they start near rest, and the first one at it.
    start = run.rng.uniform(-0.2, 0.2, (swarm.particles, model.count)) * np.linspace(0, 1, swarm.particles)[:, None]
    for step, (x, _) in enumerate(model.swarm_search(nmi, swarm, steps * swarm.particles, run.rng, start)):
        run.report(0.3 * step / steps, partial(model.transform, x), "cosine swarm")
    # On the smallest copies the coarse grids go first; otherwise the fine ones settle in the nearest false minimum.
    schedule = [(run.top + 1, 2), (run.top + 1, 3), (run.top, 3)]
    schedule += [(level, model.levels) for level in (*range(run.top, -1, -1), 0)]
    softening = np.geomspace(*_STIFFNESS, run.top + 2)
    scale = pair.fixed.mass * run.settings.smoothness * pair.similarity.smoothness
    for index, (level, grids) in enumerate(schedule):
        objectives = run.objectives(level, FEW_POINTS if level else MANY_POINTS, polish=level == 0, insist=True)
        # Scans that hardly match cannot hold the warp in place, nor its affine part, which is otherwise free.
        agreement = evidence(pair, run.judged_level, partial(model.positions, x)).agreement
        doubt = (_EVIDENCE[1] / np.clip(agreement, *_EVIDENCE)) ** _DOUBT_POWER
        roughness = np.where(model.grids < 0, 1 - 1 / doubt, 0.5 ** (model.grids * pair.ndim))
        stiffness = scale * max(softening[max(index - 3, 0)], doubt * softening[-1]) * roughness
        stiffness[model.grids >= grids] *= _WAITING
        for refined in _refine(model, x, objectives, stiffness, 2**level):
            run.report(0.3 + 0.7 * (index + 0.5) / len(schedule), partial(model.transform, x := refined))
    return model.transform(x)


def _refine(
    model: CosineModel, x: np.ndarray, objectives: Sequence[Objective], stiffness: np.ndarray, voxel: float
) -> Iterator[np.ndarray]:
    """Descend on angles whose sines are the parameters, which keeps them within their bounds.

    The levels can largely stand in for each other, so the angles are whitened by an estimate of the Hessian.
    """
    for objective in objectives:
        objective.reestimate(model.positions(x, objective.points))
    points, roots = objectives[0].curvatures(model.positions(x, objectives[0].points))
    stride = -(-len(points) // (FEW_POINTS // 2))
    points, start = points[::stride].copy(), np.arcsin(np.clip(x, -_NEAR_BOUND, _NEAR_BOUND))
    rows, motions = (
        model.slopes(x, points, directions) * np.cos(start).astype(np.float32)
        for directions in (roots[::stride], np.ones_like(points))
    )
    spread = np.mean(motions**2, 0)
    hessian = (stride * (rows.T @ rows)).astype(float)
    hessian += np.diag(2 * stiffness + _DAMPING * spread * hessian.trace() / spread.sum() + 1e-6)
    factor = cholesky(hessian)

    def angles(whitened: np.ndarray) -> np.ndarray:
        return start + solve_triangular(factor, whitened, check_finite=False)

    def evaluate(whitened: np.ndarray) -> tuple[float, np.ndarray]:
        x = np.sin(at := angles(whitened))
        cost, gradient = float(stiffness @ x**2), 2 * stiffness * x
        for objective in objectives:
            part, pull = model.gradient(x, objective)
            cost, gradient = cost + part, gradient + pull
        return cost, solve_triangular(factor, gradient * np.cos(at), "T", check_finite=False).astype(np.float32)

    def reach(step: np.ndarray) -> float:
        return float(np.sqrt(spread @ (angles(step) - start) ** 2)) / voxel

    descent = Descent(evaluate, np.zeros(model.count, np.float32), reach, memory=20)
    for _ in range(_ROUNDS):
        for _ in descent.steps(_STEPS, 0.002):
            x = np.sin(angles(descent.x))
            yield x
        for objective in objectives:
            objective.reestimate(model.positions(x, objective.points))
