"""Aligning annotations to edited copies of their video."""

from dataclasses import replace
from itertools import batched

import numpy as np
import pandas as pd
import pytest
from edited_copies import ABSENT, draw_edits, measure_accuracy, plan_copy, simulate_detections
from synthetic_video import encode_video

from vista.core.faces import BOX_COLUMNS
from vista.datasets.alignment import Alignment, AlignmentError, align_annotations
from vista.datasets.pairing import preview_video
from vista.datasets.pieces import Piece
from vista.io.labels import label_faces, read_labels
from vista.models.registry import load_detector
from vista.pipeline.options import ExtractionOptions
from vista.video.reader import VideoReader

NTSC_FILM_RATE = 24000 / 1001
RATES = [25 / NTSC_FILM_RATE, NTSC_FILM_RATE / 25, 1, 30000 / 1001 / 25, 24 / NTSC_FILM_RATE, 1.2]


@pytest.fixture(scope="module")
def timelines(shared):
    """The real face tracks of twelve episodes."""
    return [table for _, table in pd.read_parquet(shared / "timelines.parquet").groupby("episode")]


@pytest.fixture(scope="module")
def excerpts(timelines):
    """The first five minutes of three episodes."""
    return [table[table["frame"] < 7500] for table in timelines[:3]]


@pytest.mark.slow
@pytest.mark.parametrize("index", range(12))
def test_six_random_edits_at_another_rate_and_size_are_aligned(timelines, index):
    labels = timelines[index]
    frame_count = labels["frame"].max() + 1
    edits = draw_edits(np.random.default_rng(index), frame_count, 6, 2 * 25, 300 * 25)
    source_frames = plan_copy(frame_count, edits, RATES[index % 6])
    detections = simulate_detections(labels, source_frames, timelines[index - 1], (1.875, 1.6), (0, 40), index)
    alignment = align_annotations(labels, detections, len(source_frames))
    accuracy = measure_accuracy(alignment, labels, source_frames)
    print(f"accuracy {accuracy:.4f}, {len(alignment.pieces)} pieces")
    assert accuracy >= 0.98
    with pytest.raises(AlignmentError, match="another video"):
        align_annotations(timelines[index // 6 * 6 + (index + 1) % 6], detections, len(source_frames))


def test_cuts_and_insertions_are_reported_and_labelled(excerpts):
    labels = excerpts[0]
    source_frames = plan_copy(7500, [(0, -250), (3000, -50), (5600, 4500)], RATES[0])
    detections = simulate_detections(labels, source_frames, excerpts[1], (0.8, 0.6), (0, 70))
    alignment = align_annotations(labels, detections, len(source_frames))
    assert alignment.rate == pytest.approx(RATES[0]) and alignment.scale == pytest.approx((0.8, 0.6), rel=0.04)
    assert [piece.offset / RATES[0] for piece in alignment.pieces] == pytest.approx([-250, -300, 4200], abs=0.6)
    assert alignment.coverage == pytest.approx(labels["frame"].isin(source_frames).mean(), abs=0.01)
    assert alignment.insertions[-1] == pytest.approx(np.flatnonzero(source_frames == ABSENT)[[0, -1]], abs=30)
    is_annotated = detections["label"].notna()
    actual = label_faces(detections, alignment.map_labels(labels, len(source_frames)))
    assert (actual == detections["label"])[is_annotated].mean() > 0.98


def test_unedited_copy_gets_the_identity(excerpts):
    labels = excerpts[0]
    alignment = align_annotations(labels, simulate_detections(labels, np.arange(7500)), 7500)
    assert replace(alignment, overlap=0) == Alignment(pieces=(Piece(0, labels["frame"].max() + 1, 0),), coverage=1)


def test_subsampled_detections_are_aligned(excerpts):
    detections = simulate_detections(excerpts[0], plan_copy(7500, [(0, 43)])).query("frame % 8 == 0")
    alignment = align_annotations(excerpts[0], detections, 7543)
    assert (alignment.rate, [piece.offset for piece in alignment.pieces]) == (1, [43])


def test_subsampled_annotations_of_real_footage_are_aligned(shared, reel):
    labels = read_labels(shared / "reel.labels.csv")
    alignment = align_annotations((labels[BOX_COLUMNS] * 2).assign(frame=labels["frame"] + 40), reel.table, 3915)
    assert (alignment.rate, [piece.offset for piece in alignment.pieces]) == (1, [-40]) and alignment.overlap > 0.99


def test_annotations_of_another_episode_are_rejected(excerpts):
    with pytest.raises(AlignmentError, match="another video"):
        align_annotations(excerpts[1], simulate_detections(excerpts[0], np.arange(7500)), 7500)


def test_static_face_allows_only_the_identity():
    jitter = np.sin(np.arange(300) / 9)[:, None] * [2, 2, 2, 2]
    face = pd.DataFrame(jitter + np.array([100, 100, 200, 200]), columns=BOX_COLUMNS).assign(frame=range(300))
    assert align_annotations(face, face, 300) == Alignment(pieces=(Piece(0, 300, 0),), coverage=1, overlap=1)
    with pytest.raises(AlignmentError, match="move too little"):
        align_annotations(face.assign(x1=face.x1 + 300, x2=face.x2 + 300), face, 300)
    with pytest.raises(AlignmentError, match="no detected faces"):
        align_annotations(face, face[:0], 300)


def read_images(path, frame_count, max_side):
    """Return the first images of a 16:9 video at `max_side`, cropped to an even height for the encoder."""
    with VideoReader(path) as video:
        return [frame.to_rgb(max_side)[:232] for frame, _ in zip(video, range(frame_count), strict=False)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "other_name"),
    [("reel", "programmes/office"), ("programmes/office", "reel")],
)
def test_edited_copy_of_real_video_is_aligned(shared, models, tmp_path, name, other_name):
    """The model-labelled boxes of a real video, against the detections in a re-encoded copy with six edits."""
    images = read_images(shared / f"{name}.mp4", 4000, 426)
    filler = read_images(shared / "programmes/two-series.mp4", 1500, 426)
    lengths = [-48, 240, -120, 5 * 60 * 24, -288, 48]
    edits = [(len(images) * number // 7, length) for number, length in enumerate(lengths, 1)]
    source_frames = plan_copy(len(images), edits, 25 / 24)
    copy = [images[frame] if frame != ABSENT else filler[index % 1500] for index, frame in enumerate(source_frames)]
    preview = preview_video(
        encode_video(tmp_path / "copy.mp4", copy), "retinaface-mobile", ExtractionOptions.from_profile(), False
    )
    detector = load_detector("retinaface-mobile", "cpu", width=426)
    with VideoReader(tmp_path / "copy.mp4") as video:
        faces_by_frame = [
            faces for frames in batched(video, 48) for faces in detector.detect([frame.to_rgb() for frame in frames])
        ]
    detections = pd.DataFrame(
        [(frame, *box) for frame, faces in enumerate(faces_by_frame) for box in faces.boxes],
        columns=["frame", *BOX_COLUMNS],
    )
    labels = read_labels(shared / f"{name}.labels.csv").query(f"frame < {len(images)}")
    surviving_fraction = labels["frame"].isin(source_frames).mean()
    assert align_annotations(labels, preview, len(copy), 0.49).coverage > 0.9 * surviving_fraction
    alignment = align_annotations(labels, detections, len(copy))
    accuracy = measure_accuracy(alignment, labels, source_frames)
    print(f"accuracy {accuracy:.4f}, {len(alignment.pieces)} pieces")
    assert accuracy >= 0.98
    with pytest.raises(AlignmentError, match="another video"):
        align_annotations(read_labels(shared / f"{other_name}.labels.csv"), detections, len(copy))
