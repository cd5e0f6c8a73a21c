"""The page follows the archive through other tabs, added videos and restarts, and reports what is saved."""

import shutil
import socket

import numpy as np
import pytest
from archive_helpers import add_tables, get_names_by_character, make_faces, make_hide, make_merge, make_rename
from webapp_helpers import (
    SLOW_IN_FILE_MODE,
    ReviewPage,
    click_timeline,
    create_misclustered_archive,
    download_corrections,
    expect,
    press_keys,
    type_name,
    wait_until_published,
)

import vista
from vista.webapp.server import serve_review_page

pytest_plugins = ["webapp_helpers"]


def read_names(output_directory):
    return vista.Result.load(output_directory).archive.people.names


def test_two_tabs_follow_each_other_an_added_video_and_a_restart(context, output_directory):
    create_misclustered_archive(output_directory)
    first = context.new_page()
    second = context.new_page()
    with serve_review_page(output_directory) as url:
        first.goto(url)
        type_name(first, 1, "Ann")
        wait_until_published(first)
        second.goto(url)
        expect(second.get_by_role("button", name="Undo")).to_be_disabled()
        type_name(second, 2, "Bo")
        expect(first.get_by_label("Name of person 2")).to_have_value("Bo")

        # The new video gives person 3 the most screen time, so their card moves while its name is typed.
        first.get_by_label("Name of person 3").click()
        first.keyboard.type("D")
        add_tables(output_directory, make_faces("second", [(4, 0, 480), (5, 0, 96)]))
        for tab in (first, second):
            expect(tab.locator("#summary")).to_contain_text("2 videos")
        expect(first.locator("#cast .card").first).to_have_attribute("data-person", "3")
        first.keyboard.type("unny\n")
        expect(second.get_by_label("Name of person 3")).to_have_value("Dunny")
        expect(second.locator("#suggestion-duration")).to_contain_text(" s at stake")
        log = vista.Result.load(output_directory).archive.correction_log
        assert [entry.name for entry in log] == ["Ann", "Bo", "Dunny"]
        wait_until_published(first)

    for tab in (first, second):
        expect(tab.locator("#status")).to_have_text("Not connected")
    type_name(first, 5, "Eve")
    expect(first.locator("#status")).to_have_text("Not saved")
    with serve_review_page(output_directory) as restarted_url:
        wait_until_published(first)
        expect(second).to_have_url(restarted_url)
        assert restarted_url != url and context.request.get(url).status == 403
        second.reload()
        second.get_by_role("button", name="Undo").click()
        expect(first.get_by_label("Name of person 2")).to_have_value("")
        expect(second.get_by_role("button", name="Undo")).to_be_disabled()
        wait_until_published(second)
    assert read_names(output_directory) == {1: "Ann", 3: "Dunny", 5: "Eve"}
    assert "Eve" in (output_directory / "people.csv").read_text()


def test_two_tabs_of_the_file_save_all_changes(context, output_directory):
    add_tables(output_directory, make_faces())
    first, second = (ReviewPage(context.new_page(), output_directory, None).page for _ in range(2))
    type_name(first, 1, "Ann")
    expect(second.get_by_label("Name of person 1")).to_have_value("Ann")
    expect(second.get_by_role("button", name="Undo")).to_be_disabled()
    type_name(second, 2, "Bo")
    expect(first.get_by_label("Name of person 2")).to_have_value("Bo")
    vista.review(output_directory, download_corrections(first))
    assert read_names(output_directory) == {1: "Ann", 2: "Bo"}


@pytest.mark.slow
def test_status_reports_a_rejected_correction_and_a_failed_publication(page, output_directory):
    add_tables(output_directory, make_faces())
    add_tables(output_directory, make_faces("second", [(4, 0, 96)]))
    with serve_review_page(output_directory) as url:
        page.goto(url)
        wait_until_published(page)
    type_name(page, 5, "Eve")
    add_tables(output_directory, make_faces("second", [(4, 0, 96)]), label_overrides={4: -1})
    with serve_review_page(output_directory):
        expect(page.locator("#message")).to_contain_text("1 change could not be saved")
        people_file = output_directory / "people.csv"
        people_file.write_text("edited")
        type_name(page, 1, "Ann")
        expect(page.locator("#message")).to_contain_text("tables cannot be updated")
        people_file.unlink()
        wait_until_published(page)
    assert "Ann" in people_file.read_text()


def test_address_is_not_shared_by_a_copy_and_a_busy_port_is_an_error(output_directory, tmp_path):
    add_tables(output_directory, make_faces())
    with serve_review_page(output_directory) as url:
        pass
    with serve_review_page(shutil.copytree(output_directory, tmp_path / "copy")) as copy_url:
        assert copy_url.split("/")[3] != url.split("/")[3]
    port = int(url.split("/")[2].split(":")[1])
    with socket.create_server(("127.0.0.1", port)):
        with pytest.raises(vista.VistaError, match=f"port {port}"), serve_review_page(output_directory, port):
            pass
        with serve_review_page(output_directory) as other_url:
            assert other_url.split("/")[2:] != url.split("/")[2:]


@SLOW_IN_FILE_MODE
def test_one_undo_reverts_a_whole_multiple_choice_answer(page, output_directory, open_page):
    embeddings = np.eye(16, dtype=np.float32)
    embeddings[1:4] = 0.6 * embeddings[0] + 0.8 * embeddings[1:4]
    faces = make_faces(tracks=[(0, 0, 240), (1, 240, 288), (2, 288, 324), (3, 324, 348)], embeddings=embeddings)
    add_tables(output_directory, faces, label_overrides={1: -1, 2: -1, 3: -1})
    review_page = open_page()
    choices = page.locator("#comparison [data-key]")
    expect(page.locator("#suggestion-prompt")).to_have_text("Which of these are Person 1?")
    press_keys(page, "y", "1")
    choices.nth(2).click()
    page.get_by_role("button", name="These").click()
    expect(page.locator("#suggestion-panel")).to_be_hidden()
    press_keys(page, "Control+z")
    expect(page.locator("#suggestion-duration")).to_have_text("4.5 s at stake")
    expect(choices).to_have_count(3)
    expect(choices.first).to_be_visible()
    expect(page.get_by_role("button", name="Undo")).to_be_disabled()
    press_keys(page, "Control+Shift+z")
    assert get_names_by_character(review_page.save_and_reload()) == {0: {""}, 1: {""}, 2: {None}, 3: {""}}


def test_picker_selects_only_unambiguous_matches_and_explanation_follows_corrections(page, output_directory):
    add_tables(output_directory, make_faces(tracks=[(character, 0, 240 - 24 * character) for character in range(6)]))
    names = {1: "Steve", 2: "Evelyn", 3: "Eve", 4: "Zed"}
    vista.correct(output_directory, *map(make_rename, names, names.values()), make_hide(4), make_merge(5, 6))
    explanation = page.locator("#explanation-summary")
    options = page.locator("#picker-options button")
    with serve_review_page(output_directory) as url:
        page.goto(url)
        page.get_by_label("Check Person 5").click()
        page.locator("#tiles .face", has_text="5.0 s").click()
        expect(explanation).to_contain_text("The method gave it to Person 6. A correction merged them")
        page.locator("#tiles .face", has_text="6.0 s").click()
        expect(explanation).to_contain_text("The method put it here.")

        page.get_by_role("button", name="Merge into").click()
        expect(options.filter(has_text="Zed").locator(".badge")).to_have_text("hidden")
        press_keys(page, "ArrowDown", "Control+z", "ArrowUp")  # No effect behind a dialog.
        page.keyboard.type("teve\n")
        expect(options.first).to_be_focused()
        press_keys(page, "ArrowUp", "Control+a")
        page.keyboard.type("Eve")
        expect(options).to_contain_text(["Eve", "Evelyn", "Steve"])
        press_keys(page, "Enter")
        expect(page.locator("#person-title")).to_have_text("Eve")
        wait_until_published(page)
        expect(explanation).to_contain_text("The method gave it to Person 5. A correction merged them")

        click_timeline(page, lane=1, fraction=0.5)
        page.get_by_role("button", name="Move this track").click()
        page.keyboard.type("a new\n")
        wait_until_published(page)
        expect(explanation).to_contain_text("A correction moved it here.")
        page.get_by_role("button", name="Undo").click()
        expect(explanation).to_contain_text("The method put it here.")
    people = vista.Result.load(output_directory).archive.people
    assert people.merged_into == {6: 5, 5: 3}
    assert people.names == names
