"""Fit the WEIGHTS of registration/uncertainty.py, on train/ scans and generated warps only.

    python benchmarks/uncertainty.py DATA

`trust.py DATA verdicts` then measures the bound on other scans.
"""

import argparse
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import SimpleITK as sitk
from scipy import ndimage, optimize, special
from tasks import Case, brain_inter, brain_warp, lesioned, pet_ct, still_brain, still_pet
from thesis import image
from trust import WRONG_MM

import napari_mmreg as mmreg
from napari_mmreg.registration.uncertainty import Signs
from napari_mmreg.similarity import named
from napari_mmreg.similarity.pair import Pair

QUANTILE, ROUNDING, POINTS = 0.9, 0.05, 2000
USED = {  # by a linear transform, and by one that bends
    False: ("constant", "disagreement", "remoteness"),
    True: ("constant", "disagreement", "disagreement nearby", "flatness", "pull", "strain", "bending"),
}
Known = tuple[mmreg.Image, mmreg.Image, np.ndarray, np.ndarray]  # fixed, moving, and the matching points of each


class Sample(NamedTuple):
    """One registration's `Signs.logarithms`, and the logarithm of its error in grains, at each check point."""

    bends: bool
    signs: np.ndarray
    errors: np.ndarray


def phantoms() -> Iterator[Known]:
    small, large, flat = (64, 64, 80), (80, 80, 100), (192, 240)
    for seed, (shape, bend) in enumerate([(small, 1), (large, 0.7), (flat, 1), (flat, 0.6), (small, 0), (flat, 0)], 1):
        phantom = mmreg.phantom(shape, seed=seed, bend=bend)
        points = phantom.organ_points()[::7]
        yield phantom.fixed, phantom.moving, points, phantom.transform.map_points(points)


def slides(cases: Iterable[Case]) -> Iterator[Known]:
    """A core of the brain, 24 voxels in radius, slides along each axis in turn, which no smooth warp can follow."""
    for axis, case in enumerate(islice(cases, 3)):
        scan, labels = image(case.fixed), sitk.GetArrayFromImage(case.labels[0])
        source = np.indices(labels.shape, np.float32)
        radius = np.linalg.norm(np.delete(source - np.reshape(labels.shape, (3, 1, 1, 1)) / 2, axis, 0), axis=0)
        source[axis] += (4 + 2 * axis) * special.expit((24 - radius) / 0.7)
        noise = np.random.default_rng(axis).normal(0, 0.06 * scan.array.mean(), labels.shape)
        slid = mmreg.Image(ndimage.map_coordinates(scan.array, source, order=1) + noise, scan.affine)
        at = np.argwhere(ndimage.map_coordinates(labels, source, order=0) > 0)[::23]
        yield slid, scan, scan.grid.to_world(at), scan.grid.to_world(source[(slice(None), *at.T)].T)


def training_sets(data: Path) -> dict[str, Iterator[Known]]:
    def first(count: int | None, cases: Iterable[Case]) -> Iterator[Known]:
        return ((image(case.fixed), image(case.moving), *case.points) for case in islice(cases, count))

    def on_train(task) -> Iterator[Case]:
        return task(data, np.random.default_rng(5), split="train")

    rng = np.random.default_rng(7)
    _, bent = (
        [case for case, *_ in lesioned(data, rng, reach_mm, "train")] for reach_mm in (0, 6)
    )  # as trust.py draws
    return {
        "brain-warp": first(2, on_train(brain_warp)),
        "lesions": first(None, bent),
        "still-brain": first(3, on_train(still_brain)),
        "phantoms": phantoms(),
        "slides": slides(on_train(brain_inter)),
        "pet-ct": first(8, on_train(pet_ct)),
        "still-pet": first(8, on_train(still_pet)),
    }


def samples(pairs: Iterable[Known]) -> Iterator[Sample]:
    """Register each pair on the defaults. Wrong results are left out: catching them is the verdict's job."""
    for fixed, moving, points, partners in pairs:
        transform = mmreg.register(fixed, moving).transform
        signs = Signs(Pair(fixed, moving, named("auto")), transform)
        rows = np.full(signs.grid.shape, -1)
        rows[signs.known] = np.arange(signs.known.sum())
        rows = rows[tuple(np.rint(signs.grid.to_index(points)).astype(int).clip(0, np.array(rows.shape) - 1).T)]
        errors = np.linalg.norm(transform.map_points(points) - partners, axis=1)[rows >= 0]
        if errors.mean() < WRONG_MM:
            logarithms = signs.logarithms[rows[rows >= 0]]
            yield Sample(signs.bends, logarithms[:POINTS], np.log(errors[:POINTS] / signs.grain_mm + 1e-3))


def fit(sets: list[list[Sample]], bends: bool) -> np.ndarray:
    """Minimise the pinball loss, with its corner rounded. Each set counts alike, and so does each case within it."""
    sets = [[sample for sample in group if sample.bends == bends] for group in sets]
    used, chosen = np.isin(Signs.NAMES, USED[bends]), [sample for group in sets for sample in group]
    signs, errors = np.vstack([s.signs for s in chosen])[:, used], np.concatenate([s.errors for s in chosen])
    shares = np.concatenate([np.full(len(s.errors), 1 / len(s.errors) / len(group)) for group in sets for s in group])

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        excess = errors - signs @ weights
        losses = QUANTILE * excess + ROUNDING * np.logaddexp(0, -excess / ROUNDING)
        return shares @ losses, -signs.T @ (shares * (QUANTILE - special.expit(-excess / ROUNDING)))

    weights = np.zeros(len(used))
    weights[used] = optimize.minimize(loss, np.zeros(used.sum()), jac=True).x
    return weights


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder that holds the data sets")
    sets = {name: list(samples(pairs)) for name, pairs in training_sets(parser.parse_args().data).items()}
    weights = {bends: fit(list(sets.values()), bends) for bends in USED}
    for name, group in sets.items():
        covered = np.mean([np.mean(sample.errors <= sample.signs @ weights[sample.bends]) for sample in group])
        print(f"{name}: the fit bounds {covered:.0%} of the errors in {len(group)} cases")
    print("WEIGHTS =", {bends: tuple(values.round(2).tolist()) for bends, values in weights.items()})


if __name__ == "__main__":
    main()
