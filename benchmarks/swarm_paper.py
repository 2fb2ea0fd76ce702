"""Repeat the experiments of Pittaras 2013, section 2, on scikit-image's cameraman (CC0) at 300×300.

python benchmarks/swarm_paper.py [poses] [unification] [grids] [--runs N] [--plot FILE]
"""

import argparse
import time
from collections import deque

import numpy as np
from matplotlib.figure import Figure
from skimage import data, transform

from napari_mmreg import Grid, Image, LinearTransform, register, resample
from napari_mmreg.geometry.cosine import node_bound
from napari_mmreg.parallel import job
from napari_mmreg.registration import Swarm
from napari_mmreg.registration.cosine.stage import CosineModel, overlap_nmi
from napari_mmreg.registration.objective import sample_points
from napari_mmreg.similarity import named
from napari_mmreg.similarity.pair import Pair

GRID = Grid.aligned((300, 300), 1.0, -149.5)
REFERENCE = Image(transform.resize(data.camera(), GRID.shape).astype(np.float32), GRID.affine, "cameraman")
POSES = ((-40, -45, 37), (33, -20, 41), (5, -2, 3))  # table 1.2: degrees, rows, columns
BOUNDS = np.array([45.0, 100, 100])


def rigid(degrees, rows, columns):
    return LinearTransform.rigid(np.radians(degrees), np.array([columns, rows]))


def floating(truth):
    """The image that `truth` maps the reference onto. What the frame did not hold is outside, not black."""
    return resample(REFERENCE, GRID, truth.inverse(), fill=np.nan)


def corner_error(found, truth):
    """Eq. 1.35, in pixels."""
    return float(np.linalg.norm(found.map_points(GRID.corners()) - truth.map_points(GRID.corners())))


def objective(moving, count):
    """The pair, and its NMI on `count` pixels."""
    pair = Pair(REFERENCE, moving, named("nmi"))
    evenly = np.ones_like(pair.fixed.interest.array(1))
    return pair, overlap_nmi(pair, 0, sample_points(pair.fixed, 0, count, np.random.default_rng(0), evenly)[0], 32)


def paper_errors(pose, swarm, runs):
    """The corner error of each run of section 2.1: one swarm, 3,000 evaluations, no refinement."""
    truth = rigid(*pose)
    nmi = objective(floating(truth), 5000)[1]

    def costs(particles):
        angles, centre = np.radians(particles[:, 0]), np.full(2, 149.5)
        matrices = np.tile(np.eye(4), (len(particles), 1, 1))
        matrices[:, 1:3, 1:3] = np.moveaxis(
            [[np.cos(angles), np.sin(angles)], [-np.sin(angles), np.cos(angles)]], -1, 0
        )
        matrices[:, 1:3, 3] = centre + particles[:, 1:] - matrices[:, 1:3, 1:3] @ centre
        return nmi.costs(matrices)

    searches = (swarm.minimise(costs, -BOUNDS, BOUNDS, 3000, np.random.default_rng(seed)) for seed in range(runs))
    return np.array([corner_error(rigid(*deque(search, 1)[0][0]), truth) for search in searches])


def poses(arguments):
    register(REFERENCE, floating(rigid(*POSES[0])), stages="rigid")  # loads the kernels
    for pose in POSES:
        paper, truth = paper_errors(pose, Swarm(), arguments.runs), rigid(*pose)
        results = [register(REFERENCE, floating(truth), stages="rigid", seed=seed) for seed in range(arguments.runs)]
        ours = np.array([corner_error(result.transform, truth) for result in results])
        print(
            f"pose {pose}: paper's {np.sum(paper < 1)}/{len(paper)} under a pixel (median {np.median(paper):.2f});",
            f"default {np.sum(ours < 1)}/{len(ours)} (median {np.median(ours):.3f}),",
            f"{np.median([result.seconds for result in results]):.2f} s",
        )


def unification(arguments):
    """Figure 1.17, with the paper's base settings of 30 particles and a velocity divisor of 3."""
    factors, figure = np.linspace(0, 1, 11), Figure((5, 3), layout="constrained")
    axes = figure.subplots()
    for number, pose in enumerate(POSES[:2], 1):
        shares = [100 * np.mean(paper_errors(pose, Swarm(30, u, 3), arguments.runs) < 1) for u in factors]
        print(f"pose {number}, % under a pixel for u = 0, 0.1, ... 1:", *np.round(shares).astype(int))
        axes.plot(factors, shares, "o-", label=f"pose {number}")
    axes.set(xlabel="unification factor u (0 global, 1 local)", ylabel="runs under a pixel, %", ylim=(0, 102))
    axes.legend()
    figure.savefig(arguments.plot, dpi=110)


def random_warp(levels, rng):
    """Section 2.2.1: normal parameters with a deviation of two thirds of their bound, which is 0.05 for the affine."""
    pair = Pair(REFERENCE, REFERENCE, named("nmi"))
    model = CosineModel(pair, levels, sample_points(pair.fixed, 0, 20_000, rng)[0])
    x = np.clip(rng.normal(0, 2 / 3, model.count), -1, 1)
    x[:6] /= 3
    return model.transform(x)


def grids(arguments):
    """Tables 1.3 and 1.4: how far each method's NMI falls short of the true inverse's, and its error in pixels."""
    print(f"nodes move by up to {node_bound(2):.3f} of their spacing; each cell is mean (best to worst)")
    for levels in range(5):
        rows = {}
        for seed in range(max(1, arguments.runs // 10)):
            rng = np.random.default_rng(seed)
            truth = random_warp(levels, rng)
            pair, nmi = objective(moving := floating(truth), 4000)
            model, found = CosineModel(pair, levels, nmi.points), {}
            for name, u in (("fixed u", 0.9), ("falling u", (1.0, 0.0))):
                found[name] = model.transform(deque(model.swarm_search(nmi, Swarm(120, u), 12_000, rng), 1)[0][0])
            options = (
                {"stages": "deformable", "deformation": "cosine", "cosine_levels": levels}
                if levels
                else {"stages": "affine"}
            )
            result = register(REFERENCE, moving, seed=seed, **options)
            found["default"] = result.transform
            judge = objective(moving, 90_000)[1]
            points = pair.to_world(judge.points)
            true_nmi, *values = (
                judge.measure(np.eye(4), pair.to_pair(t.map_points(points)))[0] for t in (truth, *found.values())
            )
            shown = points[np.abs(truth.map_points(points)).max(1) < 150]
            for (name, warp), value in zip(found.items(), values, strict=True):
                error = np.linalg.norm(warp.map_points(shown) - truth.map_points(shown), axis=1).mean()
                rows.setdefault(name, []).append((true_nmi - value, error))
        for name, row in rows.items():
            short, error = np.transpose(row)
            print(
                f"level {levels} {name:10} NMI short by {short.mean():7.4f} ({short.min():.4f} to {short.max():.4f}),",
                f"error {error.mean():.2f} px ({error.min():.2f} to {error.max():.2f})",
            )


if __name__ == "__main__":
    experiments = {experiment.__name__: experiment for experiment in (poses, unification, grids)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiments", nargs="*", default=list(experiments))
    parser.add_argument("--runs", type=int, default=100, help="for the grids, a tenth as many")
    parser.add_argument("--plot", default="unification.png")
    parsed = parser.parse_args()
    with job():
        for chosen in parsed.experiments:
            started = time.perf_counter()
            experiments[chosen](parsed)
            print(f"({chosen} took {time.perf_counter() - started:.0f} s)")
