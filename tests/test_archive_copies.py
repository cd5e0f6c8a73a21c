"""Corrections and attributes reach the same people in a diverged copy, after reclustering, and through a cast."""

import json
import shutil
import tarfile
from pathlib import Path

import pytest
from archive_helpers import (
    add_tables,
    find_character_rows,
    get_names_by_character,
    make_faces,
    make_hide,
    make_merge,
    make_move,
    make_rename,
)

import vista
from vista import Cast, Result, VistaError
from vista.archive.schema import FORMAT_VERSION


@pytest.fixture
def copies(template_directory, tmp_path):
    return [shutil.copytree(template_directory, tmp_path / name) for name in ("first", "second")]


def make_attribute(person, attribute, value):
    return {"kind": "person_attribute", "person": person, "attribute": attribute, "value": value}


def make_season(value):
    return {"kind": "video_attribute", "video": "pilot", "attribute": "season", "value": value}


def test_same_id_in_diverged_copies_is_matched_by_faces(copies):
    first, second = copies
    videos = [make_faces("ann", [(5, 0, 48)]), make_faces("bo", [(6, 0, 48)])]
    add_tables(first, videos[0])
    add_tables(second, videos[1])
    vista.correct(first, make_rename(5, "Ann"))
    vista.correct(second, make_hide(5), make_rename(1, "Lead"))
    assert "Skipped" in vista.review(first, second).changes[0]
    add_tables(first, videos[1])
    names = get_names_by_character(vista.review(first, second))
    assert (names[0], names[5], names[6]) == ({"Lead"}, {"Ann"}, {None})


def test_person_is_matched_although_their_best_faces_are_in_another_video(copies):
    first, second = copies
    add_tables(second, make_faces("long", [(3, 100 * index, 100 * index + 72) for index in range(10)]))
    vista.correct(second, make_hide(4))
    assert get_names_by_character(vista.review(first, second))[3] == {None}


def test_people_created_under_the_same_temporary_id_stay_distinct(copies):
    first, second = copies
    vista.correct(first, make_move(Result.load(first), 1, "new"), make_rename("new", "Bo"))
    vista.correct(second, make_move(Result.load(second), 2, "new"))
    vista.review(first, second)
    vista.correct(second, make_hide("new"))
    names = get_names_by_character(vista.review(first, second))
    assert (names[1], names[2]) == ({"Bo"}, {None})


def test_person_without_faces_is_matched_by_name(copies):
    first, second = copies
    add_tables(first, make_faces(), cast=Cast.from_columns(person=[1, 2], name=["Ann", "Bo"]))
    add_tables(second, make_faces(), cast=Cast.from_columns(person=[1], name=["Bo"]))
    vista.correct(second, make_hide(5))
    people = vista.review(first, second).archive.people
    assert [people.names[person_id] for person_id in people.hidden_ids] == ["Bo"]


def test_attributes_travel_between_copies_and_conflicts_are_reported(copies):
    first, second = copies
    vista.correct(first, make_attribute(1, "role", "lead"), make_season("1"), make_rename(2, "Bo"))
    vista.correct(second, make_attribute(1, "role", "guest"), make_season("2"), make_attribute(2, "age", " 40s\n"))
    result = vista.review(first, second)
    assert result.archive.people.attributes == {1: {"role": "guest"}, 2: {"age": "40s"}}
    assert result.archive.video_attributes == {0: {"season": "2"}}
    assert result.changes[1:] == [
        "Conflict: The role of Person 1 was set to both 'lead' and 'guest'; the later applies.",
        "Conflict: The season of pilot was set to both '1' and '2'; the later applies.",
    ]
    result = vista.correct(first, make_attribute(1, "role", "host"), make_attribute(2, "age", ""), make_season(""))
    assert len(result.changes) == 1
    assert (result.archive.people.attributes, result.archive.video_attributes) == ({1: {"role": "host"}}, {})
    with pytest.raises(VistaError, match="`attribute` must not be empty"):
        vista.correct(first, make_attribute(1, " ", "x"))


def test_attributes_survive_a_merge_and_reclustering(copies):
    directory = copies[0]
    values = [(1, "role", "lead"), (3, "role", "guest"), (3, "age", "40s"), (2, "age", "20s")]
    result = vista.correct(directory, *(make_attribute(*value) for value in values), make_merge(1, 3))
    assert "with role 'lead' and 'guest'; 'lead' applies" in result.changes[1]
    result = add_tables(directory, make_faces(), label_overrides={1: 0})
    people = result.archive.people
    attributes = [people.attributes[people.person_ids[find_character_rows(result, index)[0]]] for index in (1, 2)]
    assert attributes == [{"age": "20s"}, {"role": "lead", "age": "40s"}]


def test_attributes_travel_with_a_cast(copies, tmp_path):
    first, second = copies
    vista.correct(first, make_attribute(2, "role", "lead"), make_attribute(2, "age", "40s"))
    result = add_tables(tmp_path / "new", make_faces("later", [(1, 0, 96)]), cast=first / "cast.parquet")
    assert result.people["person"].tolist() == [2]
    assert Result.load(tmp_path / "new").archive.people.attributes == {2: {"role": "lead", "age": "40s"}}
    vista.correct(second, make_attribute(2, "role", "guest"))
    result = add_tables(second, make_faces(), cast=first)
    assert Cast.load(second).attributes == {2: {"role": "guest", "age": "40s"}}
    assert "role of Person 2 is 'guest' here and 'lead' in the cast" in result.changes[-1]


def test_audit_answer_keeps_its_outsiders(copies):
    first, second = copies
    answer = {"kind": "audited", "video": "pilot", "moment": 0, "at": 1.0, "people": [1]}
    vista.correct(second, answer | {"outsiders": [{"role": "extra ", "age": ""}, {}]})
    vista.review(first, second)
    assert Result.load(first).archive.correction_log[0].outsiders == [{"role": "extra"}, {}]


def test_format_2_becomes_format_3_on_the_first_write_with_the_same_figures(tmp_path):
    with tarfile.open(Path(__file__).parent / "frozen" / "0.2.0.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    path = sorted(tmp_path.glob("**/vista-state/archive.json"))[0]
    directory = path.parent.parent
    before = Result.load(directory)
    assert json.loads(path.read_text())["format"] == 2
    vista.correct(directory, make_attribute(int(before.people["person"][0]), "role", "lead"))
    assert json.loads(path.read_text())["format"] == FORMAT_VERSION
    assert Result.load(directory).screen_time.equals(before.screen_time)
