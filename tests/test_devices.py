"""The CUDA code, run on the CPU: batching, precision and CPU fallback."""

import shutil
import threading
import warnings

import numpy as np
import pytest
import torch
from synthetic_video import encode_video, load_portrait, render_shots

from vista.core.boxes import compute_iou_matrix
from vista.extraction import extract
from vista.io.face_tables import read_faces
from vista.models import devices, torch_backend
from vista.models.protocols import Detections
from vista.models.registry import load_detector, load_embedder
from vista.video.reader import VideoReader

IMAGES = [load_portrait(), load_portrait()[:, ::-1].copy(), load_portrait()[:280], np.zeros((320, 320, 3), np.uint8)]
FACES = [Detections([99, 90, 220, 230])] * 4


def record_batch_sizes(engine, before_batch=lambda batch_size: None):
    """Return a list that gains the size of each batch of `engine` for which `before_batch` does not raise."""
    batch_sizes = []

    def record_batch(_module, inputs):
        before_batch(len(inputs[0]))
        batch_sizes.append(len(inputs[0]))

    engine.module.register_forward_pre_hook(record_batch)
    return batch_sizes


def test_batches_are_unpadded_and_match_openvino(models):
    detector = load_detector("retinaface-mobile", "torch", width=160)
    batch_sizes = record_batch_sizes(detector.engine)
    actual = detector.detect(IMAGES)
    expected = load_detector("retinaface-mobile", "cpu", width=160).detect(IMAGES)
    assert batch_sizes == [3, 1] and list(map(len, actual)) == list(map(len, expected)) == [1, 1, 1, 0]
    assert all(
        compute_iou_matrix(faces.boxes, reference.boxes).item() > 0.99
        for faces, reference in zip(actual[:3], expected, strict=False)
    )


def test_queued_requests_share_a_batch(models):
    embedders = [load_embedder("edgeface", "torch") for _ in IMAGES]
    engine = embedders[0].engine
    embeddings = {}
    batch_sizes = record_batch_sizes(engine)

    def embed_image(index):
        embeddings[index] = embedders[index].embed([IMAGES[index]], FACES[:1])[0]

    threads = [threading.Thread(target=embed_image, args=(index,)) for index in range(4)]
    with torch_backend._gpu_lock:
        for thread in threads:
            thread.start()
        while len(engine._queue) < 4:
            threads[0].join(0.01)
    for thread in threads:
        thread.join()
    assert batch_sizes == [4]
    assert np.allclose([embeddings[index] for index in range(4)], embedders[0].embed(IMAGES, FACES), atol=1e-4)


def test_half_precision_is_optional_and_stays_close(models):
    float32_embedder = load_embedder("facenet-float32", "torch")
    half_embedder = load_embedder("facenet", "torch")
    assert half_embedder.network.half_precision and not float32_embedder.network.half_precision
    autocast_flags = []
    record_batch_sizes(float32_embedder.engine, lambda size: autocast_flags.append(torch.is_autocast_enabled("cpu")))
    half_embedder.engine.half_precision = True
    actual, expected = (embedder.embed(IMAGES[:1], FACES[:1])[0] for embedder in (half_embedder, float32_embedder))
    assert actual @ expected > 0.99 and not np.array_equal(actual, expected)
    assert autocast_flags == [False]


def emulate_tf32(monkeypatch):
    """Make each convolution round its input and its weights to a 10-bit mantissa."""
    convolve = torch.nn.functional.conv2d

    def round_mantissa(tensor):
        return ((tensor.view(torch.int32) + 2**12) & -(2**13)).view(torch.float32)

    monkeypatch.setattr(
        torch.nn.functional,
        "conv2d",
        lambda features, weights, *options: convolve(round_mantissa(features), round_mantissa(weights), *options),
    )


def test_tf32_detections_stay_close(models, monkeypatch):
    detector = load_detector("retinaface-mobile", "torch", width=160)
    expected = Detections.concatenate(detector.detect(IMAGES))
    emulate_tf32(monkeypatch)
    actual = Detections.concatenate(detector.detect(IMAGES))
    assert 0 < np.abs(actual.boxes - expected.boxes).max() < 0.5
    assert np.allclose(actual.scores, expected.scores, atol=0.005)


@pytest.mark.parametrize("name", ["edgeface", "facenet-float32"])
def test_tf32_embeddings_stay_close(models, monkeypatch, name):
    embedder = load_embedder(name, "torch")
    expected = embedder.embed(IMAGES, FACES)
    emulate_tf32(monkeypatch)
    actual = embedder.embed(IMAGES, FACES)
    assert (actual * expected).sum(1).min() > 0.9999 and not np.array_equal(actual, expected)


@pytest.mark.parametrize(("max_batch_size", "expected_batch_sizes"), [(2, [2, 2]), (0, [])])
def test_out_of_memory_halves_batch_then_falls_back_to_cpu(models, caplog, max_batch_size, expected_batch_sizes):
    def limit_memory(size):
        if size > max_batch_size:
            raise torch.OutOfMemoryError("CUDA out of memory.\nAdvice follows.")

    embedder = load_embedder("edgeface", "cpu")
    expected = embedder.embed(IMAGES, FACES)
    embedder.engine = torch_backend.TorchEngine(embedder.network, "cpu")
    batch_sizes = record_batch_sizes(embedder.engine, limit_memory)
    assert np.allclose(embedder.embed(IMAGES, FACES), expected, atol=1e-4) and batch_sizes == expected_batch_sizes
    assert caplog.text.count("falling back to the CPU: CUDA out of memory.") == (max_batch_size == 0)


@pytest.mark.parametrize("device", [None, "cuda:1"])
@pytest.mark.parametrize("cause", ["The NVIDIA driver on your system is too old", "no kernel image is available"])
def test_unusable_gpu_logs_cause_and_falls_back_to_cpu(monkeypatch, caplog, device, cause):
    def raise_cuda_error(*size, device):
        if "driver" in cause:
            warnings.warn(cause, stacklevel=1)
        raise RuntimeError("CUDA error" if "driver" in cause else cause)

    monkeypatch.setattr(shutil, "which", lambda program: program)
    monkeypatch.setattr(torch, "ones", raise_cuda_error)
    monkeypatch.setattr(devices, "_is_device_usable", devices._is_device_usable.__wrapped__)
    assert devices.choose_device(device) == "cpu" and cause in caplog.text


def test_gpu_decoding_changes_no_frame(tmp_path):
    with VideoReader(encode_video(tmp_path / "video.mp4", render_shots()[0])) as video:
        expected = [frame.get_seek_point() for frame in video]
    with VideoReader(tmp_path / "video.mp4") as video:
        video.enable_gpu_decoding("cuda")
        assert [frame.get_seek_point() for frame in video.iter_frames_from(expected[30])] == expected[30:]
        assert [frame.get_seek_point() for frame in video] == expected


@pytest.mark.slow
def test_workers_share_the_engines_of_the_coordinating_process(models, shared, tmp_path, monkeypatch):
    image_counts = []
    run = torch_backend.TorchEngine.run
    monkeypatch.setattr(
        torch_backend.TorchEngine, "run", lambda engine, images: image_counts.append(len(images)) or run(engine, images)
    )

    def extract_and_count(worker_count):
        image_counts.clear()
        options = {"device": "torch", "attributes": False, "span": 4, "workers": worker_count}
        table_path = extract(shared / "clips" / "two-people.mp4", tmp_path / f"{worker_count}.parquet", **options)
        return read_faces(table_path), sum(image_counts)

    (expected, expected_count), (actual, actual_count) = map(extract_and_count, (1, 2))
    assert actual_count == expected_count > 0
    assert np.allclose(actual.boxes, expected.boxes, atol=0.05)
    assert np.allclose(actual.embeddings, expected.embeddings, atol=1e-3)
