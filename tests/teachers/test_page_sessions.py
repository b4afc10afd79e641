"""Browser tests with several labellers, restarts, reloads and the end of a run."""

import sqlite3
import time
from contextlib import closing

import pytest
from browsers import (
    count_ready_pairs,
    get_text,
    open_page,
    press_key,
    read_grey_levels,
    requires_browser,
    wait_for_labels,
    wait_for_pair_id,
)
from labellers import Labeller, wait_for

from prefworld.teachers.web import leases

pytestmark = requires_browser
RENEWAL_SECONDS = 1.3  # longer than the page's interval between requests


def read_answers(directory):
    with closing(sqlite3.connect(directory / "answers.sqlite")) as connection:
        sql = "SELECT query, choice FROM answers WHERE NOT undone ORDER BY id"
        return connection.execute(sql).fetchall()


@pytest.fixture
def four_queries(make_grey_queries):
    return make_grey_queries([10, 90], [120, 20], [30, 140], [60, 70])


def test_idle_page_keeps_its_pair_and_does_not_block_another_labeller(
    browser, open_teacher, four_queries, monkeypatch, tmp_path
):
    monkeypatch.setattr(leases, "EXCLUSIVE_SECONDS", 60)
    teacher = open_page(browser, open_teacher(), four_queries)
    wait_for(lambda: len(teacher.query_queue.render_worker.cache) == 4)
    levels, bob = read_grey_levels(browser), Labeller(teacher.address, "bob")
    for expected_id in (3, 4, 2):  # the free pairs, then the one that the page has prefetched
        assert bob.next_pair() == expected_id
        status = bob.answer(expected_id, "equal")
    assert status["pairs"] == []
    monkeypatch.setattr(leases, "EXCLUSIVE_SECONDS", 0)
    bob.answer(bob.next_pair(), "equal")
    wait_for(lambda: get_text(browser, "label-count") == "4")
    assert wait_for_pair_id(browser) == "1" and read_grey_levels(browser) == levels
    press_key(browser, "2")
    wait_for(lambda: read_answers(tmp_path)[-2:] == [(1, "equal"), (1, "right")])
    assert teacher.asked == 4 and wait_for_labels(teacher)["best"].all()


def test_displayed_pair_survives_a_server_restart(browser, open_teacher, four_queries):
    first = open_teacher()
    first.ask(four_queries)
    wait_for(lambda: len(first.query_queue.render_worker.cache) == 4)
    Labeller(first.address, "bob").post("lease")
    browser.get(first.address)
    assert wait_for_pair_id(browser) == "3"
    first.close()
    wait_for(lambda: "not answering" in get_text(browser, "notice"))
    second = open_teacher()
    wait_for(lambda: count_ready_pairs(browser) == 2 and not get_text(browser, "notice"))
    bob = Labeller(second.address, "bob")
    wait_for(lambda: [pair["id"] for pair in bob.post("lease")["pairs"]] == [2, 4])
    assert wait_for_pair_id(browser) == "3"


def test_lease_of_a_closed_tab_expires(browser, open_teacher, four_queries, monkeypatch):
    first_tab = browser.current_window_handle
    browser.switch_to.new_window("tab")
    teacher = open_page(browser, open_teacher(), four_queries)
    wait_for(lambda: len(teacher.query_queue.render_worker.cache) == 4)
    browser.close()
    browser.switch_to.window(first_tab)
    monkeypatch.setattr(leases, "LEASE_SECONDS", 0.2)
    time.sleep(0.3)
    browser.get(teacher.address)
    assert wait_for_pair_id(browser) == "1"  # it is 3 while the lease lasts


def test_reload_resends_unsent_answers_and_undos_in_order(
    browser, open_teacher, four_queries, tmp_path
):
    teacher = open_page(browser, open_teacher(), four_queries)
    connection = teacher.query_queue.database.connection
    connection.execute("PRAGMA query_only = ON")  # writes fail as they do on a full disk
    for key in "12u":
        press_key(browser, key)
    wait_for(lambda: "cannot be saved" in get_text(browser, "notice"))
    browser.refresh()
    wait_for(lambda: "cannot be saved" in get_text(browser, "notice"))
    assert read_answers(tmp_path) == []
    connection.execute("PRAGMA query_only = OFF")
    assert wait_for_pair_id(browser) == "2" and read_answers(tmp_path) == [(1, "left")]


def test_stopped_run_is_reported_after_the_last_pair(browser, open_teacher, make_grey_queries):
    teacher = open_page(browser, open_teacher(budget=1), make_grey_queries([10, 90]))
    press_key(browser, "1")
    wait_for(lambda: "last pair" in get_text(browser, "notice"))
    teacher.close()
    wait_for(lambda: "The run is not answering" in get_text(browser, "notice"), seconds=10)


def test_open_page_shows_the_result_after_the_server_stops(browser, open_teacher, four_queries):
    teacher = open_page(browser, open_teacher(), four_queries)
    teacher.announce("The repair is kept.", ended=True)
    teacher.close()
    time.sleep(RENEWAL_SECONDS)
    assert get_text(browser, "run-result") == "The repair is kept."
    assert get_text(browser, "notice").startswith("This result is saved in")
    assert not browser.find_element("id", "pair").is_displayed()


def test_page_that_sleeps_through_the_end_names_the_result_file(
    browser, open_teacher, four_queries, tmp_path
):
    if browser.name == "firefox":
        pytest.skip("needs Chromium's page lifecycle commands")
    first_tab = browser.current_window_handle
    browser.switch_to.new_window("tab")  # a tab that was frozen gets no more animation frames
    teacher = open_page(browser, open_teacher(), four_queries)
    browser.execute_cdp_cmd("Page.setWebLifecycleState", {"state": "frozen"})
    teacher.show(four_queries["segments"][0, 0])
    teacher.announce("Kept: <script>x</script> {text}", ended=True)
    teacher.close()
    browser.execute_cdp_cmd("Page.setWebLifecycleState", {"state": "active"})
    expected_notice = f"If it has ended, its result is in {tmp_path.name}/result.html."
    wait_for(lambda: expected_notice in get_text(browser, "notice"))
    browser.close()
    browser.switch_to.window(first_tab)
    browser.get((tmp_path / "result.html").as_uri())
    assert get_text(browser, "run-result") == "Kept: <script>x</script> {text}"
    assert browser.find_element("tag name", "img").get_property("naturalWidth") == 32
