"""Time a batch against single warm runs, and watch its memory: python benchmarks/batch.py TABLE.csv [PAIRS...]

The table's rows are repeated to give each number of pairs, by default 24 and 240.
"""

import itertools
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from napari_mmreg.io import write_table
from napari_mmreg.workflows.cases import CaseFiles, read_cases
from napari_mmreg.workflows.runs import run_case, save_run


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
    started, peak = time.perf_counter(), 0
    command = psutil.Popen(
        [Path(sys.executable).with_name("mmreg"), "batch", table, "-o", folder], stderr=subprocess.DEVNULL
    )
    while command.poll() is None:
        with suppress(psutil.NoSuchProcess):
            peak = max(peak, sum(part.memory_info().rss for part in [command, *command.children(recursive=True)]))
        time.sleep(0.1)
    if command.returncode:
        sys.exit("the batch failed")
    return time.perf_counter() - started, peak


if __name__ == "__main__":
    cases = [CaseFiles.from_row(row).with_paths(Path.absolute) for row in read_cases(sys.argv[1])[:24]]
    with tempfile.TemporaryDirectory() as folder:
        single = single_seconds(cases, Path(folder))
    print(f"one warm run: {single:.2f} s")
    for count in map(int, sys.argv[2:] or [24, 240]):
        with tempfile.TemporaryDirectory() as folder:
            seconds, peak = batch_seconds_and_bytes(list(itertools.islice(itertools.cycle(cases), count)), Path(folder))
        print(
            f"{count} pairs: {seconds:.1f} s, {seconds / (count * single):.2f} of the single runs, {peak / 1e6:.0f} MB"
        )
