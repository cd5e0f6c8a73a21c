"""Footage is identified by the frames that it presents, and `remove` deletes every file with its embeddings."""

import shutil

import av
import numpy as np
import pytest
from archive_helpers import add_tables, get_names_by_character, make_faces, make_hide, make_rename, read_directory
from synthetic_video import STUB_OPTIONS, encode_video, render_shots

import vista
from vista import VistaError
from vista.archive.identity import derive_keys, is_reencoding, read_file_identity
from vista.archive.schema import VideoRecord
from vista.config import DEFAULT_CONFIG
from vista.io.face_tables import write_faces

IMAGES = render_shots()[0][:48]


def remux_video(source_path, target_path, skipped_frame_count=0):
    """Copy the packets of `source_path`. In MP4, an edit list omits the first `skipped_frame_count` frames."""
    with av.open(source_path) as source, av.open(target_path, "w") as target:
        source_stream = source.streams.video[0]
        stream = target.add_stream_from_template(source_stream)
        offset = round(skipped_frame_count / source_stream.average_rate / source_stream.time_base)
        for packet in source.demux(source_stream):
            if packet.size:
                packet.pts -= offset
                packet.dts -= offset
                packet.stream = stream
                target.mux(packet)
    return target_path


def run_videos(videos, directory):
    return vista.run(videos, directory, **STUB_OPTIONS)


def read_identity(path):
    return read_file_identity(path, DEFAULT_CONFIG)


@pytest.fixture
def original(tmp_path):
    return encode_video(tmp_path / "pilot.mp4", IMAGES, options={"g": "300", "sc_threshold": "0"})


def test_remux_and_reencoding_count_once(original, tmp_path):
    remux = remux_video(original, tmp_path / "remux.ts")
    small = encode_video(tmp_path / "small.avi", [image[::2, ::2] for image in IMAGES], codec="mpeg4")
    for videos in ([original, remux, small], [small, remux]):
        result = run_videos(videos, tmp_path / "out")
        assert [video.name for video in result.archive.videos.values()] == ["pilot"]
        assert "remux.ts is the same footage as" in result.changes[0]
        assert "small.avi is another encoding of pilot" in result.changes[1]
    original.unlink()
    assert run_videos(remux, tmp_path / "out").archive.videos[0].file_name == "remux.ts"


def test_lossless_trims_are_different_videos(original, tmp_path):
    trims = [remux_video(original, tmp_path / f"trim-{count}.mp4", count) for count in (5, 20)]
    assert len({read_identity(path)["fingerprint"]["packets"] for path in trims}) == 1
    videos = run_videos(trims, tmp_path / "out").archive.videos.values()
    assert [(video.file_name, video.frame_count) for video in videos] == [("trim-5.mp4", 43), ("trim-20.mp4", 28)]


def test_packet_hash_of_an_earlier_format_matches_only_the_same_trim(original, tmp_path):
    identity = read_identity(remux_video(original, tmp_path / "trim.mp4", 5))
    packet_key = identity["fingerprint"]["packets"][:24]
    stored = VideoRecord([packet_key], "00", frame_count=43, table_metadata={"width": 320, "height": 180})
    assert packet_key in derive_keys(identity, [stored])
    assert packet_key not in derive_keys(read_identity(original), [stored])
    assert packet_key in derive_keys(read_identity(original), [])


def test_similar_recordings_are_not_reencodings(original, tmp_path):
    def read_fingerprint(name, images):
        return read_identity(encode_video(tmp_path / f"{name}.mp4", images))["fingerprint"]

    other_face = [image.copy() for image in IMAGES]
    for image in other_face:
        image[:40, :40] = 255
    assert not is_reencoding(read_identity(original)["fingerprint"], read_fingerprint("other", other_face))
    empty_room = read_fingerprint("empty", [IMAGES[0]] * 48)
    assert not is_reencoding(empty_room, read_fingerprint("visitor", [IMAGES[0]] * 47 + [IMAGES[-1]]))
    assert not is_reencoding(empty_room, {"frames": 48, "samples": "?"})


@pytest.fixture
def directory(template_directory, tmp_path):
    return shutil.copytree(template_directory, tmp_path / "out")


def write_checkpoint(directory, name):
    write_faces(make_faces(name), directory / "faces" / f".{name}.faces.parquet.partial" / "key-0.parquet")


def test_remove_deletes_truncated_tables_checkpoints_and_temporary_files(directory):
    for name in ("pilot", "interrupted"):
        write_checkpoint(directory, name)
    write_faces(make_faces(), directory / "faces" / "renamed.faces.parquet")
    for name in ("pilot.faces.parquet", ".0123.partial.parquet"):
        (directory / "faces" / name).write_bytes(b"PAR1 truncated")
    shutil.copytree(next(directory.glob("vista-state/videos/*")), directory / "vista-state/videos/00ff")
    result = vista.remove(directory, "pilot")
    assert "earlier release: 00ff." in result.changes[-1]
    assert list(read_directory(directory / "faces")) == [".interrupted.faces.parquet.partial/key-0.parquet"]
    assert "not in the archive: interrupted" in result.changes[-2]
    vista.remove(directory, "interrupted")
    assert not list((directory / "faces").iterdir())


def test_remove_deletes_an_interrupted_first_run(tmp_path):
    write_checkpoint(tmp_path, "pilot")
    with pytest.raises(VistaError, match="holds no video"):
        vista.remove(tmp_path, "finale")
    assert vista.remove(tmp_path, "videos/pilot.mp4").people.empty
    assert read_directory(tmp_path) == {}


def test_hidden_person_stays_hidden_after_their_videos_are_removed_until_forgotten(directory):
    vista.correct(directory, make_hide(2), make_rename(1, "Ann"))
    result = vista.remove(directory, "pilot")
    assert "to hide these people in later videos: Person 2" in result.changes[2]
    assert np.flatnonzero(vista.Cast.load(directory).embeddings.any(0)).tolist() == [1]
    result = add_tables(directory, make_faces("later", [(0, 0, 96), (1, 0, 96)]), method="vista-plus")
    assert get_names_by_character(result) == {0: {""}, 1: {None}}
    vista.remove(directory, "later")
    vista.remove(directory, forget=True)
    assert not any(vista.Cast.read_file(path).embeddings.any() for path in directory.rglob("given.parquet"))
    assert not vista.Cast.load(directory).embeddings.any()
