"""Speed and memory of `vista run`, start-up included. A median or a first run discards the conversion of the models.

python benchmarks/extraction.py decoding VIDEO... [--release DIR]   against decoding alone, and another checkout
python benchmarks/extraction.py baseline VIDEO                     against the same models on every frame
python benchmarks/extraction.py length VIDEO                       on the video, and on ten concatenated copies

For `decoding`, a VIDEO may be a directory, whose MP4 files go to one command. DIR needs its own `.venv`.
"""

import argparse
import os
import subprocess
import sys
import time
import tomllib
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import av
import pandas as pd

ROOT = Path(__file__).resolve().parent.parent


def measure_process(command: list, checkout: Path = ROOT) -> pd.Series:
    """Return the seconds and peak memory of `command` in a new process that imports `vista` from `checkout`."""
    start_time = time.perf_counter()
    process = subprocess.Popen(
        command, stdout=subprocess.DEVNULL, cwd=checkout, env=os.environ | {"PYTHONPATH": str(checkout)}
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {command}")
    return pd.Series(
        {
            "seconds": time.perf_counter() - start_time,
            "peak MB": usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10),
        }
    )


def measure_vista_run(video: Path, temporary_directory: Path, *flags: str, checkout: Path = ROOT) -> pd.Series:
    """Measure `vista run` on `video` with `flags`, through the entry point that `checkout` declares."""
    entry_point = tomllib.loads((checkout / "pyproject.toml").read_text("utf-8"))["project"]["scripts"]["vista"]
    main = f"import pkgutil, sys; sys.exit(pkgutil.resolve_name({entry_point!r})())"
    python = sys.executable if checkout == ROOT else checkout / ".venv/bin/python"
    return measure_process(
        [python, "-c", main, "run", video, "-o", mkdtemp(dir=temporary_directory), "--quiet", *flags], checkout
    )


def count_frames(video: Path) -> int:
    with av.open(video) as container:
        return sum(packet.size > 0 for packet in container.demux(video=0))


def list_files(video: Path) -> list[Path]:
    return sorted(video.glob("*.mp4")) if video.is_dir() else [video]


def benchmark_decoding(
    videos: list[Path], temporary_directory: Path, release: Path | None, run_count: int
) -> pd.DataFrame:
    """Return the median of `run_count` interleaved runs of each command on each of `videos`."""
    commands = {
        "decoding": lambda video: sum(
            measure_process(["ffmpeg", "-v", "error", "-nostdin", "-i", file, "-an", "-f", "null", "-"])
            for file in list_files(video)
        ),
        "vista run": lambda video: measure_vista_run(video, temporary_directory),
    }
    if release:
        commands["release"] = lambda video: measure_vista_run(video, temporary_directory, checkout=release.resolve())
    rows = {}
    for video in videos:
        runs = [{name: command(video)["seconds"] for name, command in commands.items()} for _ in range(run_count)]
        rows[video.stem] = {"frames": sum(map(count_frames, list_files(video)))} | pd.DataFrame(runs).median().to_dict()
    table = pd.DataFrame(rows).T
    table["times decoding"] = table["vista run"] / table["decoding"]
    if release:
        table["speed-up"] = table["release"] / table["vista run"]
    return pd.concat([table, table.iloc[:, len(commands) + 1 :].mean().to_frame("mean").T])


def benchmark_baseline(video: Path, temporary_directory: Path) -> pd.DataFrame:
    """Compare each command on `video` with the same models run on every frame in float32 torch."""
    configurations = {
        "vista run": ([], ["--embedder", "edgeface"]),
        "--method vista": (["--method", "vista", "--profile", "fast"], ["--embedder", "facenet", "--clip"]),
    }
    rows = {}
    for name, (flags, baseline_flags) in configurations.items():
        _ = measure_vista_run(video, temporary_directory, *flags)
        measurement = measure_vista_run(video, temporary_directory, *flags)
        baseline_fps = float(
            subprocess.check_output(
                [sys.executable, ROOT / "benchmarks/extraction_baseline.py", video, *baseline_flags]
            )
        )
        rows[name] = measurement.to_dict() | {
            "frames/s": count_frames(video) / measurement["seconds"],
            "baseline": baseline_fps,
        }
    table = pd.DataFrame(rows).T
    return table.assign(ratio=table["frames/s"] / table["baseline"])


def repeat_video(video: Path, output_path: Path, copy_count: int) -> Path:
    """Write `copy_count` concatenated copies of `video` to `output_path`, without re-encoding."""
    with av.open(output_path, "w") as output:
        stream = None
        offset = 0
        for _ in range(copy_count):
            with av.open(video) as source:
                stream = stream or output.add_stream_from_template(source.streams.video[0])
                packets = [packet for packet in source.demux(video=0) if packet.size]
                duration = sum(packet.duration for packet in packets)
                for packet in packets:
                    packet.pts = packet.pts + offset
                    packet.dts = packet.dts + offset
                    packet.stream = stream
                    output.mux(packet)
            offset += duration
    return output_path


def benchmark_length(video: Path, temporary_directory: Path) -> pd.DataFrame:
    measure_vista_run(video, temporary_directory)
    videos = {
        copy_count: repeat_video(video, temporary_directory / f"{copy_count}.mp4", copy_count) for copy_count in (1, 10)
    }
    table = pd.DataFrame(
        {copy_count: measure_vista_run(path, temporary_directory) for copy_count, path in videos.items()}
    ).T
    return table.assign(**{"frames/s": table.index * count_frames(video) / table["seconds"]})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("benchmark", choices=["decoding", "baseline", "length"])
    parser.add_argument("videos", type=lambda name: Path(name).resolve(), nargs="+")
    parser.add_argument("--release", type=Path)
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    with TemporaryDirectory() as directory:
        if arguments.benchmark == "decoding":
            results = benchmark_decoding(arguments.videos, Path(directory), arguments.release, arguments.runs)
        else:
            results = {"baseline": benchmark_baseline, "length": benchmark_length}[arguments.benchmark](
                arguments.videos[0], Path(directory)
            )
    print(results.round(2).to_string(na_rep=""))
