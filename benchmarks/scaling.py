"""How extraction scales with workers, and its memory with the number of videos. Linux only.

python benchmarks/scaling.py workers VIDEO   a worker for each core, against one process that is pinned to one core
python benchmarks/scaling.py memory VIDEO    `vista run` on 3 and on 300 clips, cut from VIDEO and scaled to 1080p
"""

import argparse
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import pandas as pd
import psutil
from commands import CLI
from extraction import count_frames

EXTRACT_SCRIPT = """
import os, sys
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(sys.argv[3])])
import vista
vista.extract(sys.argv[1], sys.argv[2], workers=int(sys.argv[3]), attributes=False, progress=False)
times = os.times()
print(times.user + times.system, times.children_user + times.children_system)
"""


def benchmark_workers(video: Path, directory: Path) -> pd.DataFrame:
    """Return the throughput of `extract` on `video` with one core and with all, and the calling process's CPU share."""
    rows = {}
    for core_count in (1, len(os.sched_getaffinity(0))):
        start_time = time.perf_counter()
        command = [sys.executable, "-c", EXTRACT_SCRIPT, video, directory / f"{core_count}.parquet", str(core_count)]
        own_seconds, worker_seconds = map(float, subprocess.check_output(command).split())
        rows[core_count] = {
            "frames/s": count_frames(video) / (time.perf_counter() - start_time),
            "% of CPU time in the calling process": 100 * own_seconds / (own_seconds + worker_seconds),
        }
    table = pd.DataFrame(rows).T.rename_axis("cores")
    return table.assign(**{"speed-up": table["frames/s"] / table["frames/s"][1]})


def measure_peak_megabytes(command: list) -> float:
    """Return the peak proportional set size of `command` and its descendants together, sampled ten times a second."""
    peak_bytes = 0
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                processes = [process, *process.children(recursive=True)]
                peak_bytes = max(peak_bytes, sum(member.memory_full_info().pss for member in processes))
            time.sleep(0.1)
    if process.returncode:
        sys.exit(f"failed: {command}")
    return peak_bytes / 2**20


def cut_clips(video: Path, directory: Path, clip_count: int, frame_count: int = 48) -> list[Path]:
    """Write `clip_count` 1080p clips of `frame_count` frames to `directory`, from `video` in a loop."""
    # The drifting hue and brightness keep a later pass over `video` from counting as a duplicate.
    filters = "hue=h=t/10:b=sin(t/50),scale=1920:1080:flags=fast_bilinear"
    options = f"-an -vf {filters} -frames:v {clip_count * frame_count} -preset ultrafast -g {frame_count}"
    segment_options = "-sc_threshold 0 -f segment -segment_time 0.01 -reset_timestamps 1"
    input_options = ["-v", "error", "-nostdin", "-stream_loop", "-1", "-i", video]
    subprocess.run(
        ["ffmpeg", *input_options, *options.split(), *segment_options.split(), directory / "%03d.mp4"], check=True
    )
    return sorted(directory.glob("*.mp4"))


def benchmark_memory(video: Path, directory: Path) -> pd.DataFrame:
    """Return the peak megabytes of `vista run` on 3 and on 300 clips of `video`, for 1 and 2 workers."""
    clips = cut_clips(video, directory, 300)
    rows: dict[int, dict[str, float]] = {1: {}, 2: {}}
    for worker_count, row in rows.items():
        for selected_clips in (clips[::100], clips[::100], clips):  # The first run converts the models.
            output_directory = Path(mkdtemp(dir=directory))
            command = [*CLI, "run", *selected_clips, "-o", output_directory, "--quiet", "--workers", str(worker_count)]
            row[f"MB for {len(selected_clips)}"] = measure_peak_megabytes(command)
        row["tables"] = len(list(output_directory.glob("faces/*.parquet")))
    table = pd.DataFrame(rows).T.rename_axis("workers")
    return table.assign(ratio=table["MB for 300"] / table["MB for 3"])


if __name__ == "__main__":
    benchmarks = {"workers": benchmark_workers, "memory": benchmark_memory}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("benchmark", choices=list(benchmarks))
    parser.add_argument("video", type=lambda name: Path(name).resolve())
    arguments = parser.parse_args()
    with TemporaryDirectory() as name:
        print(benchmarks[arguments.benchmark](arguments.video, Path(name)).round(2).to_string())
