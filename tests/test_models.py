"""The light models on real frames, on both engines, and custom models."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
import onnx
import pytest
import synthetic_video as footage
import torch

from vista.config import DEFAULT_CONFIG
from vista.core.boxes import compute_iou_matrix
from vista.exceptions import VistaError
from vista.models.openvino_backend import OpenVinoEngine
from vista.models.protocols import Detections
from vista.models.registry import load_describer, load_detector, load_embedder
from vista.video.reader import VideoReader

FRAME_INDICES = range(0, 800, 100)


@pytest.fixture(scope="module")
def frames(shared):
    with VideoReader(shared / "reel.mp4") as video:
        return [
            frame.to_rgb()
            for frame, index in zip(video, range(FRAME_INDICES.stop), strict=False)
            if index in FRAME_INDICES
        ]


@pytest.fixture(scope="module")
def stored_faces(reel):
    """The high-confidence faces of `frames`, as stored by another implementation of the same models."""
    return [reel[(reel.frames == index) & (reel.scores > 0.95)] for index in FRAME_INDICES]


@pytest.fixture(scope="module")
def boxes(stored_faces):
    return [Detections(faces.boxes) for faces in stored_faces]


@pytest.fixture(scope="module")
def detector(models):
    return load_detector("retinaface-mobile", "cpu", threads=2)


@pytest.fixture(scope="module")
def embedder(models):
    return load_embedder("facenet", "cpu", threads=2)


@pytest.fixture(scope="module")
def torch_embedder(models):
    return load_embedder("facenet", "torch")


@pytest.fixture(scope="module")
def portrait():
    return footage.load_portrait()


@pytest.mark.parametrize("device", ["cpu", "torch"])
def test_detector_finds_stored_boxes(models, frames, stored_faces, device):
    assert sum(map(len, stored_faces)) >= 8
    for detections, faces in zip(load_detector("retinaface-mobile", device).detect(frames), stored_faces, strict=True):
        assert (compute_iou_matrix(faces.boxes, detections.boxes).max(1, initial=0) > 0.95).all()


def test_detector_takes_defaults_and_proposal_threshold_from_config(models, portrait):
    overrides = {"profile.fast.threshold": 0.6, "profile.fast.width": 160, "search.hunch": 0.001}
    detector = load_detector("retinaface-mobile", "cpu", config=DEFAULT_CONFIG.with_overrides(overrides))
    assert (detector.threshold, detector.width) == (0.6, 160)
    assert 0.001 <= detector.propose([portrait], 160)[0].scores.min() < DEFAULT_CONFIG.search.hunch


@pytest.mark.parametrize("device", ["cpu", "torch"])
def test_coarse_network_omits_only_small_faces(models, portrait, device):
    detector = load_detector("retinaface-mobile", device)
    [expected], [actual] = (detector.propose([portrait], 128, coarse=coarse) for coarse in (False, True))
    assert expected.scores[0] > 0.9 and np.allclose(actual.boxes[0], expected.boxes[0], atol=0.01)
    wide_shot = np.pad(portrait, ((480, 480), (480, 480), (0, 0)), mode="edge")
    [small], [omitted] = (detector.propose([wide_shot], 192, coarse=coarse) for coarse in (False, True))
    assert len(small) == 1 and len(omitted) == 0


def test_landmarks_have_face_geometry(detector, portrait):
    (detections,) = detector.detect([portrait])
    eyes, nose, mouth = np.split(
        (detections.landmarks[0] - detections.boxes[0, :2]) / np.ptp(detections.boxes[0].reshape(2, 2), 0), [2, 3]
    )
    assert 0 < eyes[0, 0] < nose[0, 0] < eyes[1, 0] < 1
    assert 0 < eyes[:, 1].max() < nose[0, 1] < mouth[:, 1].min() < 1


def test_embeddings_match_float32_and_stored_embeddings(embedder, torch_embedder, frames, stored_faces, boxes):
    half_embeddings = embedder.embed(frames, boxes)
    float32_embeddings = torch_embedder.embed(frames, boxes)
    assert (half_embeddings * float32_embeddings).sum(1).min() > 0.99
    assert (float32_embeddings * np.concatenate([faces.embeddings for faces in stored_faces])).sum(1).min() > 0.98


def test_facenet_input_is_normalized_rgb(torch_embedder):
    inputs_seen = []
    with torch_embedder.engine.module.network.register_forward_pre_hook(
        lambda _, inputs: inputs_seen.append(inputs[0])
    ):
        torch_embedder.embed([np.full((90, 90, 3), (255, 128, 0), np.uint8)], [Detections([20, 20, 60, 70])])
    assert inputs_seen[0].shape == (1, 3, 160, 160)
    assert np.allclose(inputs_seen[0][0, :, 80, 80], np.array([127.5, 0.5, -127.5]) / 128)


def test_legacy_facenet_checkpoint_with_classifier_loads(models, torch_embedder, portrait, tmp_path, monkeypatch):
    classifier = {"logits.weight": torch.zeros(9, 512), "logits.bias": torch.zeros(9)}
    state_dict = torch.load(models / "facenet.pt", weights_only=True) | classifier
    torch.save(state_dict, tmp_path / "facenet.pt", _use_new_zipfile_serialization=False)
    monkeypatch.setenv("VISTA_MODELS", str(tmp_path))
    arguments = [portrait], [Detections([100, 90, 220, 230])]
    assert np.array_equal(load_embedder("facenet", "torch").embed(*arguments), torch_embedder.embed(*arguments))


def test_results_are_independent_of_batch_size_and_thread_count(detector, embedder, frames, boxes):
    serial_detector = load_detector("retinaface-mobile", "cpu", threads=1)
    serial_embedder = load_embedder("facenet", "cpu", 1)
    for image, detections in zip(frames[::-1], detector.detect(frames)[::-1], strict=True):
        (unbatched,) = serial_detector.detect([image])
        assert np.array_equal(unbatched.boxes, detections.boxes) and np.array_equal(unbatched.scores, detections.scores)
    batched = embedder.embed(frames, boxes)
    for model in (serial_embedder, embedder):
        with ThreadPoolExecutor(4) as pool:
            per_image = pool.map(model.embed, ([image] for image in frames), ([faces] for faces in boxes))
            assert np.array_equal(np.concatenate(list(per_image)), batched)


def test_edgeface_agrees_on_both_engines(models, frames, detector):
    faces = detector.detect(frames)
    actual, float32_embeddings = (load_embedder("edgeface", device).embed(frames, faces) for device in ("cpu", "torch"))
    assert actual.shape[1] == 512 and (actual * float32_embeddings).sum(1).min() > 0.9999


@pytest.mark.parametrize("size", [(640, 360), (133, 77), (32, 640), (640, 1)])
def test_converted_detector_matches_torch_at_any_input_size(detector, portrait, size):
    image = cv2.resize(portrait, size)
    (expected,) = detector.network.build_module()(torch.tensor(image[None]).float()).numpy()
    (actual,) = OpenVinoEngine(replace(detector.network, min_logit=None), 1).run([image])
    assert actual.shape == expected.shape and np.allclose(actual, expected, atol=2e-3)


def test_edgeface_input_is_normalized_rgb(models):
    embedder = load_embedder("edgeface", "torch")
    inputs_seen = []
    with embedder.engine.module.model.register_forward_pre_hook(lambda _, inputs: inputs_seen.append(inputs[0])):
        embedder.embed([np.full((90, 90, 3), (255, 128, 0), np.uint8)], [Detections([20, 20, 60, 70])])
    assert inputs_seen[0].shape == (1, 3, 112, 112) and np.allclose(inputs_seen[0][0, :, 56, 56], [1, 0, -1], atol=0.01)


def test_sface_agrees_with_opencv(models, detector, portrait, tmp_path):
    model = onnx.load(models / "sface.onnx")
    del model.graph.input[1:]  # OpenCV rejects weights that are listed as inputs.
    onnx.save(model, tmp_path / "sface.onnx")
    (detections,) = detector.detect([portrait])
    reference = cv2.FaceRecognizerSF.create(str(tmp_path / "sface.onnx"), "")
    row = np.r_[detections.boxes[0], detections.landmarks[0].ravel(), 1].astype("f")
    expected = reference.feature(reference.alignCrop(portrait[..., ::-1].copy(), row))[0]
    assert (
        load_embedder("sface", "cpu").embed([portrait], [detections[:1]])[0] @ expected / np.linalg.norm(expected)
        > 0.99
    )


@pytest.mark.parametrize("name", ["edgeface", "sface"])
def test_aligned_embedder_is_rotation_invariant(models, detector, portrait, name):
    images = [portrait, cv2.warpAffine(portrait, cv2.getRotationMatrix2D((160, 160), -25, 0.8), (320, 320))]
    assert np.dot(*load_embedder(name, "cpu").embed(images, [faces[:1] for faces in detector.detect(images)])) > 0.8


def test_faces_clipped_by_image_border(detector, embedder, torch_embedder, portrait):
    (uncropped,) = detector.detect([portrait])
    x1, y1, x2, _ = uncropped.boxes[0].astype(int)
    cropped = portrait[y1 + 20 :, : x2 - (x2 - x1) // 6]
    (detections,) = detector.detect([cropped])
    assert detections.boxes[0, 1] < 10 and cropped.shape[1] - 10 < detections.boxes[0, 2] <= cropped.shape[1]
    assert embedder.embed([cropped], [detections[:1]])[0] @ embedder.embed([portrait], [uncropped[:1]])[0] > 0.6
    degenerate_boxes = [Detections([[-40, -40, 5, 5], [400, 400, 450, 450], [9, 9, 9, 9]])]
    for model in (embedder, torch_embedder):
        assert np.allclose(np.linalg.norm(model.embed([portrait], degenerate_boxes), axis=1), [1, 1, 1])


def test_upscaled_image_gives_same_detection_and_embedding(detector, embedder, portrait):
    images = [portrait, cv2.resize(portrait, None, fx=6, fy=6)]
    small, large = detector.detect(images)
    assert compute_iou_matrix(small.boxes[:1] * 6, large.boxes).max() > 0.93
    assert np.dot(*embedder.embed(images, [small[:1], large[:1]])) > 0.97


@pytest.mark.parametrize("device", ["cpu", "torch"])
def test_empty_input_gives_empty_output(models, embedder, device):
    detector = load_detector("retinaface-mobile", device)
    black_images = [np.zeros(shape, np.uint8) for shape in [(360, 640, 3), (1, 900, 3)]]
    detections = detector.detect(black_images)
    assert list(map(len, detections)) == [0, 0] and detector.detect([]) == []
    assert embedder.embed(black_images, detections).shape == embedder.embed([], []).shape == (0, 512)


def test_warm_run_imports_neither_torch_nor_telemetry(detector, embedder):
    script = """
import sys, numpy
from vista.models.registry import load_detector, load_embedder
from vista.models.protocols import Detections
images = [numpy.zeros((360, 640, 3), "uint8")]
load_detector("retinaface-mobile", "cpu").detect(images)
load_embedder("facenet", "cpu").embed(images, [Detections([0, 0, 50, 50])])
print([name for name in sys.modules if name in ("torch", "onnxruntime") or "telemetry" in name])
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


@pytest.mark.parametrize("name", ["edgeface", "sface"])
def test_avx2_limit_gives_same_embedding(models, portrait, tmp_path, name):
    script = f"""
import sys, numpy
from vista.models.registry import load_embedder
from vista.models.protocols import Detections
embedder = load_embedder({name!r}, "cpu")
numpy.save(sys.argv[1], embedder.embed([numpy.load(sys.argv[1])], [Detections([99, 90, 220, 230])]))
"""
    np.save(tmp_path / "face.npy", portrait)
    avx2_environment = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    subprocess.run([sys.executable, "-c", script, tmp_path / "face.npy"], env=avx2_environment, check=True)
    expected = load_embedder(name, "cpu").embed([portrait], [Detections([99, 90, 220, 230])])[0]
    assert np.load(tmp_path / "face.npy")[0] @ expected > 0.999


def test_clip_agrees_with_open_clip_and_stored_labels(models, frames, stored_faces, boxes):
    import open_clip
    from PIL import Image

    from vista.models.preprocessing import compute_crop_boxes, crop_faces
    from vista.models.weights import find_weights

    describer = load_describer("clip", "cpu")
    table = describer.describe(frames, boxes)
    assert list(table) == ["gender", "age", "clothing", "hair"]
    assert (table["gender"] == np.concatenate([faces.table["gender"] for faces in stored_faces])).mean() >= 0.85
    assert table["age"].between(20, 50).mean() >= 0.75
    assert list(describer.describe(frames[:1], [Detections([])])) == list(table)

    name = "ViT-B-32-quickgelu"
    model, _, preprocess = open_clip.create_model_and_transforms(name, str(find_weights("clip")))
    crop_boxes = compute_crop_boxes(frames[0], boxes[0][:1], 0.4, square=True)
    crop = preprocess(Image.fromarray(frames[0]).crop(crop_boxes[0].tolist()))
    with torch.no_grad():
        image, text, _ = model.eval()(crop[None], open_clip.tokenize(list(describer.network.arguments[0])))
    assert (
        np.abs(
            describer.engine.run(crop_faces(frames[0], boxes[0][:1], 224, 0.4, square=True)) - (image @ text.T).numpy()
        ).max()
        < 0.01
    )


@pytest.mark.slow
def test_clip_runs_with_avx2_limit(models):
    script = """
from synthetic_video import load_portrait
from vista.models.registry import load_describer
from vista.models.protocols import Detections
print(load_describer("clip", "cpu").describe([load_portrait()], [Detections([99, 90, 220, 230])])["age"][0])
"""
    avx2_environment = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    assert (
        float(
            subprocess.check_output([sys.executable, "-c", script], env=avx2_environment, cwd=os.path.dirname(__file__))
        )
        >= 55
    )


def register_custom_model(monkeypatch, **methods):
    monkeypatch.setitem(sys.modules, "mine", SimpleNamespace(Model=lambda: SimpleNamespace(**methods)))
    return "mine:Model"


IMAGES = [np.zeros((50, 80, 3), np.uint8)]
FACES = [Detections([[-5, 0, 20, 60], [30, 0, 50, 20]], [0.9, 0.3])]


def test_custom_model_outputs_are_normalized(monkeypatch):
    name = register_custom_model(
        monkeypatch,
        detect=lambda images: FACES,
        embed=lambda images, faces: [[3, 4], [0, 2]],
        describe=lambda images, faces: {"age": [30, 40]},
    )
    assert load_detector(name, "cpu", threshold=0.5).detect(IMAGES)[0].boxes.tolist() == [[0, 0, 20, 50]]
    assert np.allclose(load_embedder(name, "cpu").embed(IMAGES, FACES), [[0.6, 0.8], [0, 1]])
    assert load_describer(name, "cpu").describe(IMAGES, FACES).count().tolist() == [0, 2, 0, 0]
    assert load_embedder(name, "cpu").fingerprint == name


def test_custom_factory_receives_only_declared_options(monkeypatch):
    def create_model(device, width):
        return SimpleNamespace(detect=None, fingerprint=f"{device} {width}")

    monkeypatch.setitem(sys.modules, "mine", SimpleNamespace(create_model=create_model))
    assert load_detector("mine:create_model", "cpu", width=320).fingerprint == "cpu 320"


@pytest.mark.parametrize(
    ("rows", "message"),
    [([[1, 0]], "one row for each face"), ([[1, 0], [np.nan, 1]], "not finite"), ([[1, 0], [0, 0]], "zero")],
)
def test_invalid_custom_embedder_output_is_rejected(monkeypatch, rows, message):
    with pytest.raises(VistaError, match=f"mine:Model: .*{message}"):
        load_embedder(register_custom_model(monkeypatch, embed=lambda images, faces: rows), "cpu").embed(IMAGES, FACES)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"hair": ["Bald", "Grey"]}, "'hair' is 'Grey'; expected one of"),
        ({"age": [30, "young"]}, "'age' is not a finite number"),
        ({"age": [30]}, "one row for each face"),
    ],
)
def test_invalid_custom_describer_output_is_rejected(monkeypatch, columns, message):
    describer = load_describer(register_custom_model(monkeypatch, describe=lambda images, faces: columns), "cpu")
    with pytest.raises(VistaError, match=f"mine:Model: .*{message}"):
        describer.describe(IMAGES, FACES)


def test_custom_describer_accepts_an_image_without_faces(monkeypatch):
    describer = load_describer(register_custom_model(monkeypatch, describe=lambda images, faces: {"age": []}), "cpu")
    assert describer.describe(IMAGES, [Detections([])]).shape == (0, 4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"name": "retinaface"}, "choose from retinaface-mobile"),
        ({"name": "absent:Model"}, "cannot be imported"),
        ({"name": "mine:Model"}, "no method `detect`"),
        ({"name": "retinaface-mobile", "device": "gpu"}, "device must be cpu, cuda or cuda:N, not 'gpu'"),
        ({"name": "retinaface-mobile", "threshold": 80}, "between 0 and 1"),
        ({"name": "retinaface-mobile", "width": 100_000}, "between 32 and 4096"),
    ],
)
def test_invalid_detector_argument_is_rejected(monkeypatch, arguments, message):
    register_custom_model(monkeypatch)
    with pytest.raises(VistaError, match=message):
        load_detector(**arguments)
