"""Register generated pairs that are far larger than the working grid, and give the error, time and memory.

    python benchmarks/large.py [volume slide] [--shrink 2] [--ripple 0] [--noise 0.3] [--blur 3] [--keep FOLDER]

The volume has 512×512×330 voxels of 16 bits, and the slide 10,000×10,000 in colour. Both have detail at every scale
down to a voxel, a contrast that is no monotonic function of the other scan's, shading, noise and a known warp.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy import ndimage
from timing import watched_memory

import napari_mmreg as mmreg
from napari_mmreg.geometry import BSplineTransform, Grid, Image, LinearTransform, Transform, resample

SHAPES = {"volume": (330, 512, 512), "slide": (10_000, 10_000)}
_STAINS = np.array([[0.65, 0.70, 0.29], [0.27, 0.57, 0.78]], np.float32)  # optical densities: haematoxylin and DAB


def _spline(grid: Grid, spacing: float, bound: float, rng: np.random.Generator) -> Transform:
    lattice = Grid.covering(grid.corners(3 * spacing), spacing)
    return BSplineTransform(Image(rng.uniform(-bound, bound, (*lattice.shape, grid.ndim)), lattice.affine))


def true_warp(grid: Grid, bend: float, ripple: float, seed: int) -> Transform:
    """A broad bend, a ripple of about half a voxel in 3D and one pixel in 2D, and a turn and shift."""
    rng, size, n = np.random.default_rng(seed), grid.size ** (1 / grid.ndim), grid.ndim
    broad = _spline(grid, size / 5, bend * size / (25 if n == 3 else 100), rng)
    fine = _spline(grid, 24 if n == 3 else 200, ripple * (1.5 if n == 3 else 3), rng)
    pose = LinearTransform.rigid(rng.normal(0, 0.03, 3 if n == 3 else 1), rng.normal(0, size / 100, n), grid.centre)
    return fine.then(broad).then(pose)


def _field(grid: Grid, step: int, rng: np.random.Generator) -> np.ndarray:
    """Smooth noise of variance about 1, whose grains are some `step` voxels wide."""
    coarse = Grid.covering(grid.corners(step), step) if step > 1 else grid
    values = ndimage.gaussian_filter(rng.standard_normal(coarse.shape, np.float32), 1, truncate=3)
    values /= values.ravel()[::7].std()
    return resample(Image(values, coarse.affine), grid).array if step > 1 else values


def textured_pair(grid: Grid, warp: Transform, noise: float, blur: float, seed: int) -> list[np.ndarray]:
    """The fixed and the moving scan. `noise` is a share of the tissue's standard deviation."""
    rng, size = np.random.default_rng(seed), min(grid.shape)
    steps = [step for step in 3 ** np.arange(6) if step < size / 8]
    tissue = sum(_field(grid, int(step), rng) for step in steps) / np.float32(len(steps) ** 0.5)
    radius = sum(np.ix_(*(np.abs(np.linspace(-1.1, 1.1, n, dtype=np.float32)) ** 3 for n in grid.shape)))
    outside = radius + 0.05 * _field(grid, size // 16, rng) > 1
    tissue[outside] = -4
    scans = []
    for side, values in enumerate((resample(Image(tissue, grid.affine), grid, warp, fill=-4).array, tissue)):
        shown = np.clip(values + 4, 0, 1)
        values = (0.55 + 0.25 * np.sin(1.3 * values + 2) if side else 0.5 + 0.3 * np.tanh(0.7 * values)) * shown
        values *= 1 + 0.08 * _field(grid, size // 4, rng)
        values = ndimage.gaussian_filter(values, blur) if blur else values
        values += np.float32(0.15 * noise) * rng.standard_normal(grid.shape, np.float32)
        if grid.ndim == 3:
            scans.append((1000 * values + 100).astype(np.int16))
        else:
            colours = (245 * np.exp(-2 * np.linspace(0, 1, 256)[:, None] * _STAINS[side])).astype(np.uint8)
            scans.append(colours[np.clip(200 * values + 20, 0, 255).astype(np.uint8)])
    return scans


def error_of(transform: Transform, warp: Transform, grid: Grid) -> np.ndarray:
    """In voxels, at points all over the tissue."""
    places = np.random.default_rng(0).uniform(-1, 1, (20_000, grid.ndim))
    places = places[np.sum(np.abs(1.1 * places) ** 3, 1) < 0.7]
    points = grid.to_world((places + 1) / 2 * (np.array(grid.shape) - 1))
    return np.linalg.norm(transform.map_points(points) - warp.map_points(points), axis=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pairs", nargs="*", default=list(SHAPES), help="volume or slide")
    parser.add_argument("--shrink", type=float, default=1.0, help="divides each side")
    parser.add_argument("--bend", type=float, default=1.0, help="multiplies the broad part of the warp")
    parser.add_argument("--ripple", type=float, default=1.0, help="multiplies its fine part")
    parser.add_argument("--noise", type=float, default=0.1, help="as a share of the tissue's standard deviation")
    parser.add_argument("--blur", type=float, default=0.0, help="in voxels")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="a folder in which the pairs stay for the next time")
    parser.add_argument("--saved", type=Path, help="register this pair, in this process")
    options = parser.parse_args()
    for name in options.pairs[: 1 if options.saved else None]:
        grid = Grid.aligned([round(size / options.shrink) for size in SHAPES[name]])
        warp = true_warp(grid, options.bend, options.ripple, options.seed)
        if options.saved:
            register(name, options.saved, grid, warp)
            continue
        with tempfile.TemporaryDirectory() as scratch:
            traits = options.shrink, options.bend, options.ripple, options.noise, options.blur, options.seed
            path = (options.keep or Path(scratch)) / f"{name} {' '.join(map(str, traits))}.npz"
            if not path.exists():
                np.savez(path, *textured_pair(grid, warp, options.noise, options.blur, options.seed))
            given = [word for word in sys.argv[1:] if word not in SHAPES]
            subprocess.run([sys.executable, __file__, name, *given, "--saved", path], check=True)


def register(name: str, path: Path, grid: Grid, warp: Transform) -> None:
    """Memory is the whole process's, with both scans loaded."""
    small = mmreg.phantom((96, 120))
    mmreg.register(small.fixed, small.moving)  # which loads the kernels
    fixed, moving = (Image(array, grid.affine) for array in np.load(path).values())
    with watched_memory() as memory:
        clock, processor = time.perf_counter(), time.process_time()
        result = mmreg.register(fixed, moving)
        clock, processor = time.perf_counter() - clock, time.process_time() - processor
    errors = error_of(result.transform, warp, grid)
    print(
        f"{name} {'×'.join(map(str, grid.shape[::-1]))}: error {errors.mean():.3f} voxels, 95% within "
        f"{np.quantile(errors, 0.95):.3f}; {clock:.1f} s, {processor:.1f} CPU s, {max(memory) / 1e9:.2f} GB"
    )


if __name__ == "__main__":
    main()
