"""Time a batch against single warm runs, and watch its memory: python benchmarks/batch.py TABLE.csv [PAIRS...]

The table's rows are repeated to give each number of pairs, by default 24 and 240.
"""

import itertools
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from timing import timed, watched_memory

from napari_mmreg.io import write_table
from napari_mmreg.workflows.runs.cases import CaseFiles, read_cases
from napari_mmreg.workflows.runs.run import run_case, save_run


def single_seconds(cases: list[CaseFiles], folder: Path) -> float:
    """The mean time to read, register and save one pair in a process that has done it before."""
    save_run(run_case(cases[0].load()), folder)
    started = time.perf_counter()
    for files in cases:
        save_run(run_case(files.load()), folder)
    return (time.perf_counter() - started) / len(cases)


def batch_seconds_and_bytes(cases: list[CaseFiles], folder: Path) -> tuple[float, int]:
    """The command's time from start to exit, and the peak resident memory of all its processes."""
    table = folder / "pairs.csv"
    write_table([files.model_dump(mode="json") for files in cases], list(CaseFiles.model_fields), table)
    words = [Path(sys.executable).with_name("mmreg"), "batch", table, "-o", folder]
    with watched_memory(children=True) as memory:
        seconds = timed(lambda: subprocess.run(words, check=True, capture_output=True))
    return seconds, max(memory)


def compare(cases: list[CaseFiles], counts: list[int]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        single = single_seconds(cases, Path(folder))
    print(f"  one warm run: {single:.2f} s")
    for count in counts:
        with tempfile.TemporaryDirectory() as folder:
            seconds, peak = batch_seconds_and_bytes(list(itertools.islice(itertools.cycle(cases), count)), Path(folder))
        share = seconds / (count * single)
        print(f"  {count} pairs: {seconds:.1f} s, {share:.2f} of the single runs, {peak / 1e6:.0f} MB")


if __name__ == "__main__":
    listed = [CaseFiles.from_row(row).with_paths(Path.absolute) for row in read_cases(sys.argv[1])[:24]]
    compare(listed, [int(count) for count in sys.argv[2:]] or [24, 240])
