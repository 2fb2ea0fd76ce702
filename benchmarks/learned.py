"""Time the learned similarities, and score them on held-out pairs.

    python benchmarks/learned.py                       the features and max margin, on generated arrays
    python benchmarks/learned.py TRAIN.csv TEST.csv    also train each method, and register the test table's pairs

The test table has the columns of `mmreg batch`, with labels or points to score by.
"""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

import napari_mmreg as mmreg
from napari_mmreg.features.gabor import gabor_features
from napari_mmreg.io import read_table
from napari_mmreg.learning.max_margin import Triplets, fit_metric
from napari_mmreg.parallel import job
from napari_mmreg.workflows.cases import CaseFiles

METHODS = ("histogram", "regression", "hashing", "lmca", "bmm", "embedding")


@contextmanager
def timed(what: str) -> Iterator[None]:
    wall, cpu = time.perf_counter(), time.process_time()
    with job():
        yield
    print(f"{what}: {time.perf_counter() - wall:.2f} s, {time.process_time() - cpu:.2f} s of CPU", flush=True)


def triplets(count: int, rng: np.random.Generator) -> Triplets:
    x, noise = rng.standard_normal((2, count, 120), np.float32)
    y = np.tanh(x) + noise * np.linspace(0.7, 6, 120, dtype=np.float32)
    return Triplets(x, y, y[::-1].copy())


def on_arrays() -> None:
    rng = np.random.default_rng(0)
    volume, data, validation = rng.random((48, 256, 256), np.float32), triplets(200_000, rng), triplets(10_000, rng)
    with timed("40 Gabor features of 256×256×48 voxels"):
        gabor_features(volume)
    for name in ("lmca", "bmm"):
        with timed(f"{name}, 200,000 triplets of 120 features, rank 64"):
            list(fit_metric(data, validation, boosted=name == "bmm", rank=64))


def on_scans(train: str, test: str) -> None:
    columns = [name for name in CaseFiles.model_fields if name.endswith(("_labels", "_points"))]
    rows = read_table(test, ("fixed", "moving"), columns)
    cases = [CaseFiles(**{name: row.path(name) for name in ("fixed", "moving", *columns)}).load() for row in rows]
    similarities: dict[str, str | mmreg.Model] = {name: name for name in ("nmi", "auto", "adaptive")}
    for method in METHODS:
        with timed(f"training {method}"):
            similarities[method] = mmreg.train(method, train)
    for name, similarity in similarities.items():
        results = [case.register(similarity=similarity, stages=("deformable",)) for case in cases]
        figures = [case.evaluate(result.transform).summary() for case, result in zip(cases, results, strict=True)]
        means = {key: round(float(np.mean([one[key] for one in figures])), 4) for key in figures[0]}
        print(f"{name}: {np.median([result.seconds for result in results]):.2f} s", means, flush=True)


if __name__ == "__main__":
    on_arrays()
    if sys.argv[1:]:
        on_scans(*sys.argv[1:])
