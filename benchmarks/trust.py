"""Does napari-mmreg know when it is wrong? Runs it on its defaults, with no peer.

python benchmarks/trust.py DATA verdicts|lesions [--seed N]
"""

import argparse
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from peers import save
from scipy import ndimage, stats
from tasks import TASKS, Case, lesioned

import napari_mmreg as mmreg

MEASURED = ("still-brain", "still-pet", "pet-ct", "brain-warp", "liver", "ultrasound", "retina", "collagen", "stains")
WRONG_MM = 10  # for a task that states no `found_within`


def registered(case: Case, **options: object) -> tuple[mmreg.Image, mmreg.Image, mmreg.Result]:
    with tempfile.TemporaryDirectory() as work:
        fixed, moving = map(mmreg.read_image, case.files or save(case, Path(work)))
    return fixed, moving, mmreg.register(fixed, moving, **options)


def doubted(cases: Iterable[Case]) -> list[bool]:
    return [not registered(case)[2].reliable for case in cases]


def errors_of(case: Case, result: mmreg.Result) -> np.ndarray:
    return np.linalg.norm(result.transform.map_points(case.points[0]) - case.points[1], axis=1)


def strangers(data: Path, rng: np.random.Generator) -> Iterator[Case]:
    """Pairs with no right answer: other parts of the body, other eyes, other pieces of tissue."""
    some = {
        task: list(islice(TASKS[task](data, rng), 3))
        for task in ("brain-inter", "abdomen", "pet-ct", "retina", "collagen")
    }
    for one, other in [("brain-inter", "abdomen"), ("abdomen", "pet-ct"), ("pet-ct", "brain-inter")]:
        for a, b in zip(some[one], some[other], strict=True):
            yield Case(f"{one}/{other}", a.fixed, b.moving, ())
    for task in ("retina", "collagen"):
        for a, b in zip(some[task], some[task][1:] + some[task][:1], strict=True):
            yield replace(a, name=task, files=(a.files[0], b.files[1]))


def mirrored(data: Path, rng: np.random.Generator) -> Iterator[Case]:
    """A head whose slices or columns were stored in reverse, which no turn puts right."""
    for index, case in enumerate(TASKS["still-brain"](data, rng)):
        flipped = sitk.GetImageFromArray(np.flip(sitk.GetArrayFromImage(case.moving), 2 * (index % 2)))
        flipped.CopyInformation(case.moving)
        yield replace(case, moving=flipped)


def verdicts(data: Path, rng: np.random.Generator) -> None:
    """Wrong results must be doubted, and right ones not. The uncertainty should bound 9 errors of 10."""
    right, wrong = [], []
    for task in MEASURED:
        covered, sizes, errors = [], [], []
        for case in TASKS[task](data, rng):
            fixed, moving, result = registered(case)
            error = errors_of(case, result)
            failed = error.mean() > (case.found_within or WRONG_MM)
            (wrong if failed else right).append(not result.reliable)
            if not failed and not case.found_within:  # the 2D truths are too noisy for this
                bounds = mmreg.uncertainty(fixed, moving, result.transform)
                bound = ndimage.map_coordinates(
                    bounds.array, bounds.grid.to_index(case.points[0]).T, order=0, mode="nearest"
                )
                known = np.isfinite(bound)
                covered.append(np.mean(error <= bound))  # a point with no bound is not covered
                sizes.extend(bound[known])
                errors.extend(error[known])
        if covered:
            print(
                f"{task}: the map bounds {np.mean(covered):.0%} of errors, "
                f"at {np.mean(sizes) / np.mean(errors):.1f} times their mean, "
                f"with rank correlation {stats.spearmanr(sizes, errors).statistic:.2f}",
                flush=True,
            )
    for case in (case for task in ("rigid", "turned") for case in TASKS[task](data, rng)):
        result = registered(case, global_search=False)[2]  # which leaves many of these in a wrong pose
        error = errors_of(case, result).mean()
        (wrong if error > WRONG_MM else right).append(not result.reliable)
    wrong += doubted(mirrored(data, rng))
    strange = doubted(strangers(data, rng))
    between = doubted(case for task in ("brain-inter", "abdomen") for case in TASKS[task](data, rng))
    print(
        f"doubted: {sum(strange)} of {len(strange)} unrelated pairs, {sum(wrong)} of {len(wrong)} wrong results, "
        f"{sum(right + between)} of {len(right + between)} right ones"
    )


def lesions(data: Path, rng: np.random.Generator) -> None:
    """A lesion has grown. Its warped volume must be its true one, whether or not the tissue moved."""
    for reach_mm in (0, 6):
        changes = []
        for case, outline, volume in lesioned(data, rng, reach_mm):
            warped = sitk.Resample(outline, registered(case)[2].transform.to_sitk())
            changes.append(abs(sitk.GetArrayFromImage(warped).sum() / volume - 1))
        print(
            f"lesions, tissue moved by up to {reach_mm} mm:",
            f"volume off by {np.mean(changes):.1%} on average, {max(changes):.1%} at most",
        )


if __name__ == "__main__":
    checks = {check.__name__: check for check in (verdicts, lesions)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder that holds the data sets")
    parser.add_argument("check", choices=checks)
    parser.add_argument("--seed", type=int, default=0, help="other seeds give other pairings and deformations")
    args = parser.parse_args()
    checks[args.check](args.data, np.random.default_rng(args.seed))
