"""Score registration methods side by side on real images, with code that shares nothing with the product.

python benchmarks/accuracy.py DATA brain-inter mmreg greedy-nmi [--hands-off] [--each]
"""

import argparse
import json
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from peers import METHODS
from tasks import TASKS, Case

LATERAL_VENTRICLES, LIVER = (51, 52), (1,)


def dice(a: np.ndarray, b: np.ndarray) -> float:
    return float(2 * np.sum(a & b) / (a.sum() + b.sum()))


def score(case: Case, transform: sitk.Transform) -> dict[str, float]:
    fixed, figures = case.fixed, {}
    if case.points:
        mapped = np.array([transform.TransformPoint(point.tolist()) for point in case.points[0]])
        figures["error_mm"] = float(np.linalg.norm(mapped - case.points[1], axis=1).mean())
    if case.found_within:
        figures["success"] = float(figures["error_mm"] < case.found_within)
    if case.stages == ("rigid",) and not case.hands_off:
        return figures
    if case.labels:
        truth = sitk.GetArrayFromImage(case.labels[0])
        moved = sitk.GetArrayFromImage(sitk.Resample(case.labels[1], fixed, transform, sitk.sitkNearestNeighbor))
        regions = [k for k in np.flatnonzero(np.bincount(truth.ravel()) >= 100) if k]
        figures["dice"] = float(np.mean([dice(truth == k, moved == k) for k in regions]))
        if not case.hands_off:
            name, key = ("ventricles", LATERAL_VENTRICLES) if len(regions) > 4 else ("liver", LIVER)
            figures[name] = dice(np.isin(truth, key), np.isin(moved, key))
    vectors = sitk.GetArrayFromImage(
        sitk.TransformToDisplacementField(
            transform,
            sitk.sitkVectorFloat32,
            fixed.GetSize(),
            fixed.GetOrigin(),
            fixed.GetSpacing(),
            fixed.GetDirection(),
        )
    )
    n = fixed.GetDimension()
    along_axes = np.stack(np.gradient(vectors, *fixed.GetSpacing()[::-1], axis=range(n))[::-1], -1)
    gradient = along_axes @ np.reshape(fixed.GetDirection(), (n, n)).T.astype(np.float32)
    figures["folded_pct"] = float(100 * np.mean(np.linalg.det(gradient + np.eye(n, dtype=np.float32)) <= 0))
    figures["harmonic"] = float(np.mean(np.sum(gradient**2, axis=(-1, -2))))
    return figures


def judge(task: str, method: str, data: Path, seed: int = 0, limit: int | None = None, **options: object) -> list[dict]:
    """One row a case. A method that fails on a case is scored as if it had done nothing."""
    call, rows = partial(METHODS[method], **options), []
    for index, case in enumerate(TASKS[task](data, np.random.default_rng(seed))):
        with tempfile.TemporaryDirectory() as work:
            try:
                if method == "mmreg" and index == 0:
                    call(next(TASKS[task](data, np.random.default_rng(seed + 1))), Path(work))  # compiles the kernels
                (transform, seconds), failed = call(case, Path(work)), 0.0
            except Exception as error:
                print(f"{method} failed on {case.name}: {str(error)[:200]!r}", file=sys.stderr)
                (transform, _), seconds, failed = METHODS["unregistered"](case, Path(work)), float("nan"), 1.0
            rows.append({"case": case.name, **score(case, transform), "seconds": seconds, "failed": failed})
        if len(rows) == limit:
            break
    return rows


def summary(rows: list[dict]) -> dict[str, float]:
    """Means over the cases, except the median for seconds, and for the error of a task that counts successes."""
    middle = {"seconds"} | ({"error_mm"} if "success" in rows[0] else set())
    return {
        key: float(f"{(np.nanmedian if key in middle else np.mean)([row[key] for row in rows]):.4g}")
        for key in rows[0]
        if key != "case"
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the data sets")
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("methods", nargs="+", choices=METHODS)
    parser.add_argument("--model", type=Path, help="a trained model for mmreg")
    parser.add_argument("--options", type=json.loads, default={}, help="keywords for register(), as JSON")
    parser.add_argument("--hands-off", action="store_true", help="never tell mmreg the stages")
    parser.add_argument("--seed", type=int, default=0, help="other seeds give other pairings and deformations")
    parser.add_argument("--limit", type=int, help="stop after this many cases")
    parser.add_argument("--each", action="store_true", help="print every case too")
    args = parser.parse_args()
    for method in args.methods:
        options = {"model": args.model, "hands_off": args.hands_off, **args.options} if method == "mmreg" else {}
        rows = judge(args.task, method, args.data, args.seed, args.limit, **options)
        for row in rows * args.each:
            print("  ", row["case"], summary([row]))
        print(json.dumps({"task": args.task, "method": method, **summary(rows)}), flush=True)


if __name__ == "__main__":
    main()
