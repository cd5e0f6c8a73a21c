"""From a VPCD-shaped archive and edited copies to Table 1, with stub models."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from dataset_archives import write_tar_archive
from edited_copies import ABSENT, plan_copy
from synthetic_video import STUB_MODELS, STUB_OPTIONS, StubDescriber, StubEmbedder, encode_video, render_shots

import vista
from vista.core.faces import BOX_COLUMNS
from vista.datasets.catalog import load_dataset
from vista.datasets.footage import extract_dataset
from vista.datasets.reembedding import reembed_dataset
from vista.datasets.vpcd import fetch_vpcd
from vista.exceptions import VistaError
from vista.models import registry

ROOT = Path(__file__).parent.parent
OPTIONS = STUB_OPTIONS | {"workers": 1, "device": "cpu"}
FRAME_COUNT = 480


def render_episode(seed):
    """Return the images and the ground truth of 24 random shots, each of one person."""
    generator = np.random.default_rng(seed)
    people = generator.integers([0, 30, 5, -1], [4, 240, 125, 2], (24, 4)).tolist()
    return render_shots([(FRAME_COUNT // 24, index, [person]) for index, person in enumerate(people)])


def convert_to_vpcd(truth):
    """Return `truth` as an episode of VPCD, annotated on a copy of twice the size."""
    tracks = dict(list(truth.groupby(truth["frame"] // 20)))
    return {
        "face": {key: np.column_stack([rows["frame"] + 1, 2 * rows[BOX_COLUMNS]]) for key, rows in tracks.items()},
        "face_feats": {key: np.eye(4)[rows["person"]] for key, rows in tracks.items()},
        "GT": {key: f"person {rows['person'].iloc[0]}" for key, rows in tracks.items()},
    }


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """A directory with `VPCD.tar.gz`, its import in `data`, and copies of its two episodes in `episodes`."""
    directory = tmp_path_factory.mktemp("route")
    advertisement = render_episode(9)[0]
    members = {}
    for seed, (series, edits) in enumerate([("TBBT", [(0, -40), (300, 100)]), ("Buffy", [])]):
        images, truth = render_episode(seed)
        members[f"VPCD/{series}.pk"] = {"episode01": convert_to_vpcd(truth)}
        source_frames = plan_copy(FRAME_COUNT, edits)
        copy = [advertisement[index] if frame == ABSENT else images[frame] for index, frame in enumerate(source_frames)]
        (directory / "episodes" / series).mkdir(parents=True)
        encode_video(directory / "episodes" / series / f"copy {seed}.mp4", copy)
    encode_video(directory / "unrelated.mp4", advertisement)
    fetch_vpcd(write_tar_archive(directory / "VPCD.tar.gz", members), directory / "data")
    return directory


@pytest.fixture(scope="module")
def extracted(inputs):
    """The report of extracting the TBBT episode alone into `inputs / "vpcd"`."""
    video = inputs / "episodes/TBBT/copy 0.mp4"
    return extract_dataset(video, inputs / "data/vpcd-annotations", inputs / "vpcd", **OPTIONS)


def test_edited_copy_is_labelled_without_its_insertion(inputs, extracted):
    (row,) = extracted.itertuples()
    assert (row.series, row.problem, [offset for _, _, offset in row.pieces]) == ("TBBT", "", [-40, 60])
    (episode,) = load_dataset(inputs / "vpcd").episodes
    origin = episode.load_origin()
    assert (origin.source, origin.key) == ("vpcd", "TBBT/episode01")
    assert origin.coverage == pytest.approx(440 / 480, abs=0.01)
    faces = episode.load()
    assert len(faces) == faces.table["label"].count() == 440
    assert faces.meta["settings"]["every"] == 1 and faces.meta["settings"]["describe_all"]


def test_misfiled_duplicate_and_unrelated_videos_are_rejected_before_extraction(inputs, extracted, tmp_path):
    videos = shutil.copytree(inputs / "episodes/TBBT", tmp_path / "videos/TBBT")
    shutil.copy(videos / "copy 0.mp4", videos / "again.mp4")
    shutil.copy(inputs / "episodes/Buffy/copy 1.mp4", videos)
    shutil.copy(inputs / "unrelated.mp4", videos)
    dataset = shutil.copytree(inputs / "vpcd", tmp_path / "vpcd")
    described_count = StubDescriber.face_count
    report = extract_dataset(videos.parent, inputs / "data/vpcd-annotations", dataset, **OPTIONS)
    problems = report.set_index("episode")["problem"]
    assert problems["copy 0"] == ""
    assert "is a duplicate: TBBT/episode01.labels.csv already labels TBBT/copy 0" in problems["again"]
    assert "is in the directory 'TBBT': move it to 'Buffy'" in problems["copy 1"]
    assert "no annotations fit" in problems["unrelated"]
    assert StubDescriber.face_count == described_count and len(list(dataset.rglob("*.parquet"))) == 1


def test_mixed_extraction_settings_are_rejected(inputs, extracted):
    with pytest.raises(VistaError, match=r"embedder='synthetic_video:StubEmbedder', not 'sface'.*another `dataset`"):
        extract_dataset(
            inputs / "episodes", inputs / "data/vpcd-annotations", inputs / "vpcd", **OPTIONS | {"embedder": "sface"}
        )


@pytest.mark.slow
def test_mixed_weights_are_rejected(inputs, extracted, tmp_path, monkeypatch):
    monkeypatch.setattr(StubEmbedder, "fingerprint", "retrained")
    dataset = shutil.copytree(inputs / "vpcd", tmp_path / "vpcd")
    report = extract_dataset(inputs / "episodes/Buffy", inputs / "data/vpcd-annotations", dataset, **OPTIONS)
    assert "has the embedder weights 'retrained'" in report["problem"].item()
    assert len(load_dataset(dataset).episodes) == 1


@pytest.mark.parametrize(("options", "is_dense"), [({}, True), ({"profile": "fast"}, False)])
def test_papers_method_gets_every_face_unless_a_profile_is_chosen(tmp_path, caplog, options, is_dense):
    images, truth = render_shots()
    described_count = StubDescriber.face_count
    vista.run(encode_video(tmp_path / "clip.mp4", images), method="vista", **OPTIONS, **options)
    assert (StubDescriber.face_count - described_count == len(truth)) == is_dense
    assert ("votes over every face" in caplog.text) != is_dense
    described_count = StubDescriber.face_count
    list(vista.watch(tmp_path / "clip.mp4", method="vista", device="cpu", **STUB_MODELS, **options))
    assert (StubDescriber.face_count - described_count == len(truth)) == is_dense


def test_papers_method_on_an_existing_archive_extracts_every_face(tmp_path):
    images, truth = render_shots()
    video = encode_video(tmp_path / "clip.mp4", images)
    vista.run(video, tmp_path / "out", **OPTIONS)
    described_count = StubDescriber.face_count
    result = vista.run(video, tmp_path / "out", method="vista", overwrite=True, **OPTIONS)
    assert StubDescriber.face_count - described_count == len(truth)
    assert result.run_metadata.method_name == "vista" and len(result.faces) == len(truth)


class MirroredEmbedder(StubEmbedder):
    fingerprint = "mirrored"

    def embed(self, images, detections):
        return super().embed(images, detections)[:, ::-1]


def test_new_embedder_keeps_boxes_attributes_and_labels(inputs, extracted, tmp_path, monkeypatch):
    monkeypatch.setitem(registry.DETECTORS, "retinaface-mobile", STUB_MODELS["detector"])
    options = {"embedder": f"{__name__}:MirroredEmbedder", "device": "cpu", "progress": False}
    reembed_dataset(inputs / "vpcd", tmp_path, **options)
    original, actual = (load_dataset(path).episodes[0].load() for path in (inputs / "vpcd", tmp_path))
    pd.testing.assert_frame_equal(actual.table, original.table)
    assert np.allclose(actual.embeddings, original.embeddings[:, ::-1], atol=1e-5)
    assert actual.meta["models"] == original.meta["models"] | {"embedder": "mirrored"}
    with pytest.raises(VistaError, match="use another `dataset`"):
        reembed_dataset(inputs / "vpcd", tmp_path, describer=STUB_MODELS["describer"], device="cpu")
    with pytest.raises(VistaError, match="records no video"):
        reembed_dataset("sample", tmp_path, **options)


class BaldDescriber(StubDescriber):
    fingerprint = "bald"

    def describe(self, images, detections):
        return super().describe(images, detections).assign(hair="Bald")


def test_new_describer_keeps_boxes_embeddings_and_labels(inputs, extracted, tmp_path):
    reembed_dataset(inputs / "vpcd", tmp_path, describer=f"{__name__}:BaldDescriber", device="cpu", progress=False)
    original, actual = (load_dataset(path).episodes[0].load() for path in (inputs / "vpcd", tmp_path))
    assert (original.table["hair"] != "Bald").all()
    pd.testing.assert_frame_equal(actual.table, original.table.assign(hair="Bald"))
    assert np.allclose(actual.embeddings, original.embeddings, atol=1e-6)
    assert actual.meta["models"] == original.meta["models"] | {"describer": "bald"}


@pytest.mark.slow
def test_readme_commands_lead_from_the_archive_to_table_1(inputs, tmp_path, monkeypatch):
    readme = (ROOT / "data/README.md").read_text()
    monkeypatch.setenv("VISTA_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("VISTA_CACHE", str(tmp_path / "cache"))  # A cached preview shows no progress bar.
    monkeypatch.setenv("PYTHONPATH", f"{ROOT}:{ROOT / 'tests'}")
    (tmp_path / "nbs").symlink_to(ROOT / "nbs")
    shutil.copy(inputs / "VPCD.tar.gz", tmp_path)

    def run_command(pattern, *extra_arguments):
        command = re.search(pattern, readme)[0].replace("~/episodes", str(inputs / "episodes")).replace("cuda", "cpu")
        program, *arguments = shlex.split(command)
        launcher = (
            ["-c", "import sys, vista.cli; sys.exit(vista.cli.main())"] if program == "vista" else ["-m", program]
        )
        process = subprocess.run(
            [sys.executable, *launcher, *arguments, *extra_arguments], cwd=tmp_path, capture_output=True, text=True
        )
        assert process.returncode == 0, process.stderr
        return process.stderr

    run_command(r"vista fetch vpcd --archive VPCD\.tar\.gz")
    stub_arguments = [word for role, name in STUB_MODELS.items() for word in ("-p", role, name)]
    terminal = run_command(r"papermill nbs/30\S+ \S+ -p videos ~/episodes.*", *stub_arguments)
    assert "Previewing copy 0.mp4: 100%" in terminal and "Finding faces: 100%" in terminal
    assert re.search(r"TBBT/copy 0: 2 pieces cover 9\d\.\d% of TBBT/episode01", terminal)
    run_command(r"papermill nbs/10\S+ out\.ipynb -p dataset vpcd(?=\n)", "-p", "output", "results")
    table = pd.read_csv(tmp_path / "results/table1.csv")
    assert set(table["Series"]) >= {"TBBT", "Buffy"}
    assert table.query("Method == 'VISTA'")["Recall"].tolist() == [100, 100]
    assert table.query("Method == 'Offline reference'")["ID_Acc"].tolist() == [100, 100]
