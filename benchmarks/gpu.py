"""Check the CUDA path against float32 on the CPU, and time it beside decoding alone. Exits with 1 if a check fails.

    python benchmarks/gpu.py VIDEO [--device cuda:0] [--profiles fast paper] [--reference torch] [--frames N]

Each timing is one `extract` call on concatenated copies of VIDEO, the start of its worker processes included.
`--device torch` runs the same code on the CPU, where the counts of batches are valid and the speeds are not.
"""

import argparse
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import av
import numpy as np
from extraction import count_frames, repeat_video

from vista.core.boxes import compute_iou_matrix
from vista.core.parallel import get_cpu_count
from vista.extraction import extract
from vista.models.devices import choose_device, get_hardware_name
from vista.models.registry import load_describer, load_detector, load_embedder
from vista.models.torch_backend import TorchEngine
from vista.pipeline.options import ExtractionOptions
from vista.video.reader import VideoReader

# By profile: the frames to time, and the minimum cosine similarity of each embedder to the reference.
FRAME_COUNTS = {"fast": 120_000, "paper": 9600}
MIN_SIMILARITIES = {"fast": {"edgeface": 0.9999}, "paper": {"facenet-float32": 0.9999, "facenet": 0.99}}
failures = []


def check_minimum(name: str, value: float, minimum: float) -> None:
    """Print whether `value` reaches `minimum`, and record `name` if it does not."""
    print(f"{'ok    ' if value >= minimum else 'FAILED'} {name}: {value:.6g} (at least {minimum})", flush=True)
    if not value >= minimum:  # NaN fails too
        failures.append(name)


def check_agreement(video: Path, device: str, reference: str, profile: str) -> None:
    """Compare the outputs of the models of `profile` for `video` on `device` with those on `reference`."""
    options = ExtractionOptions.from_profile(profile)
    with VideoReader(video) as source:
        images = [frame.to_rgb() for frame in islice(source, 0, 960, 40)]
    detectors = [
        load_detector(options.detector, model_device, options.threshold, width=options.width)
        for model_device in (reference, device)
    ]
    expected, actual = (detector.detect(images) for detector in detectors)
    if not any(expected):
        sys.exit(f"{video}: {options.detector} finds no face in the first 960 frames")
    overlaps = [
        compute_iou_matrix(expected_faces.boxes, actual_faces.boxes).max(axis=1, initial=0)
        for expected_faces, actual_faces in zip(expected, actual, strict=True)
    ]
    check_minimum(
        f"{options.detector}, recall of the reference's boxes", np.mean(np.concatenate(overlaps) > 0.98), 0.97
    )
    for name, min_similarity in MIN_SIMILARITIES[profile].items():
        embedders = [load_embedder(name, model_device) for model_device in (reference, device)]
        similarities = np.sum(np.multiply(*(embedder.embed(images, expected) for embedder in embedders)), axis=1)
        check_minimum(f"{name}, minimum cosine similarity to the reference", similarities.min(), min_similarity)
    if options.describe_all:
        describers = [load_describer(options.describer, model_device) for model_device in (reference, device)]
        expected_table, actual_table = (describer.describe(images, expected) for describer in describers)
        is_equal = (actual_table == expected_table).assign(age=(actual_table["age"] - expected_table["age"]).abs() <= 1)
        check_minimum(f"{options.describer}, attributes equal to the reference's", is_equal.to_numpy().mean(), 0.97)


def decode_video(video: Path) -> int:
    """Decode `video` on one thread, and return its frame count."""
    with av.open(video) as container:
        container.streams.video[0].thread_count = 1
        return sum(1 for _ in container.decode(video=0))


def measure_decoding(video: Path) -> float:
    """Return the frames per second at which all cores together decode copies of `video`."""
    with ProcessPoolExecutor(get_cpu_count()) as pool:
        list(pool.map(decode_video, [video] * get_cpu_count()))  # Start the processes.
        start_time = time.perf_counter()
        return sum(pool.map(decode_video, [video] * 4 * get_cpu_count())) / (time.perf_counter() - start_time)


def get_child_cpu_seconds() -> float:
    """Return the CPU time of the child processes that have ended."""
    times = os.times()
    return times.children_user + times.children_system


def measure_extraction(video: Path, device: str, profile: str, frame_count: int, directory: Path) -> float:
    """Return the frames per second of `profile` on `device` over `frame_count` frames of `video`, repeated."""
    long_video = repeat_video(video, directory / "long.mp4", -(-frame_count // count_frames(video)))
    table_path = directory / f"{profile}.parquet"
    batch_sizes = []
    run_batch = TorchEngine._run_batch

    def run_and_count(engine: TorchEngine, images: list) -> list:
        batch_sizes.append(len(images))
        return run_batch(engine, images)

    start_time = time.perf_counter()
    start_worker_seconds = get_child_cpu_seconds()
    with patch.object(TorchEngine, "_run_batch", run_and_count):
        extract(long_video, table_path, device=device, profile=profile, attributes=profile == "paper", progress=False)
    seconds = time.perf_counter() - start_time
    frame_count = count_frames(long_video)
    # A batch is one upload and one download. It synchronizes once, or twice for a detector.
    batch_rate = 1000 * len(batch_sizes) / frame_count
    print(f"       {batch_rate:.0f} batches per 1000 frames, of mean size {np.mean(batch_sizes):.1f}")
    if worker_seconds := get_child_cpu_seconds() - start_worker_seconds:
        max_fps = get_cpu_count() * frame_count / worker_seconds
        print(f"       the workers' CPU time limits these cores to {max_fps:.0f} frames/s")
    return frame_count / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("video", type=Path)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--reference", default="cpu", choices=["cpu", "torch"], help="OpenVINO, or torch on the CPU")
    parser.add_argument("--profiles", nargs="+", default=list(FRAME_COUNTS), choices=list(FRAME_COUNTS))
    parser.add_argument("--frames", type=int, help="frames to time, in place of the default of each profile")
    arguments = parser.parse_args()
    if choose_device(arguments.device) == "cpu":
        sys.exit(f"{arguments.device} cannot be used here")
    print(get_hardware_name(arguments.device))
    decoding_fps = measure_decoding(arguments.video)
    print(f"       decoding alone on {get_cpu_count()} cores: {decoding_fps:.0f} frames/s", flush=True)
    for profile in arguments.profiles:
        check_agreement(arguments.video, arguments.device, arguments.reference, profile)
        with TemporaryDirectory() as directory:
            fps = measure_extraction(
                arguments.video, arguments.device, profile, arguments.frames or FRAME_COUNTS[profile], Path(directory)
            )
        print(f"       {profile}: {fps:.0f} frames/s, {decoding_fps / fps:.1f} times as long as decoding", flush=True)
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
