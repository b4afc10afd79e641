import re
from dataclasses import replace

import pytest
import torch
from browsers import (
    count_ready_pairs,
    find_choice_button,
    get_text,
    open_page,
    press_key,
    read_grey_levels,
    requires_browser,
    wait_for_labels,
    wait_for_pair_id,
    wait_until_input_is_accepted,
)
from labellers import wait_for
from PIL import Image
from selenium import webdriver
from selenium.webdriver.common.keys import Keys

from prefworld.modules import RewardEnsemble
from prefworld.objectives import PreferenceLoss
from prefworld.teachers import FollowUp, Outcomes
from prefworld.teachers.web import page_state
from prefworld.trainers import Feedback, Learner

pytestmark = requires_browser


def test_keyboard_labels_are_stored_and_train_a_reward_model(
    browser, open_teacher, make_grey_queries
):
    markup = "<img src=x onerror=alert(1)> Brighter is better"
    feedback = Feedback(open_teacher(budget=6, description=markup), budget=6)
    feedback.ask(make_grey_queries([10, 90], [120, 20], [30, 140], [50, 50], [60, 70], [160, 40]))
    browser.get(feedback.teacher.address)

    def label_pair(label_count, *, flip=False):
        left, right = read_grey_levels(browser)
        key = Keys.LEFT if (left > right) != flip else Keys.RIGHT
        press_key(browser, {0: Keys.UP, 10: Keys.DOWN}.get(abs(left - right), key))
        wait_for(lambda: get_text(browser, "label-count") == str(label_count))
        feedback.receive()
        return left, right

    label_pair(1)
    assert get_text(browser, "description") == markup
    assert get_text(browser, "question") == "Which does the task better?"
    mislabelled_pair = label_pair(2, flip=True)
    assert feedback.store.pairs["label"].tolist() == [1, 1]
    press_key(browser, "u")
    wait_for(lambda: get_text(browser, "label-count") == "1")
    assert label_pair(2) == mislabelled_pair
    browser.refresh()
    for label_count in range(3, 7):
        label_pair(label_count)
    assert get_text(browser, "remaining-count") == "0" and "last pair" in get_text(
        browser, "notice"
    )
    assert feedback.store.pairs["label"].tolist() == [1, 0, 1, 0.5, 0] and feedback.asked == 6

    loss = PreferenceLoss(RewardEnsemble(1, 1, hidden=[]))
    loss.reward_model.network.layers[0].weight.data.fill_(-0.005)  # initially prefers dark clips
    learner = Learner(loss, lr=1e-3)
    for _ in range(30):
        learner(feedback.store.sample(16))
    assert loss(feedback.store.pairs)["accuracy"] == torch.tensor(1.0)

    origins = browser.execute_script(
        "return performance.getEntriesByType('resource').map(r => new URL(r.name).origin)"
    )
    assert set(origins) == {feedback.teacher.address.split("/?")[0]}


def test_page_loads_before_any_query_and_describes_the_environment(
    browser, open_teacher, grid_view, make_grid_queries
):
    teacher = open_teacher(view=grid_view)
    teacher.announce("Pretraining.")
    browser.get(teacher.address)
    wait_for(lambda: "Pretraining." in get_text(browser, "notice"))
    teacher.ask(make_grid_queries(1))
    wait_for_pair_id(browser)
    assert get_text(browser, "description") == "Tiles <b>stay</b>."
    assert get_text(browser, "tiles").split() == ["floor", "rock"]
    assert get_text(browser, "start-side") == "Before Action: left"
    assert not re.search("left|right|←|→", get_text(browser, "choices").lower())


def test_neither_label_is_followed_by_cell_selection_on_the_first_outcome(
    browser, open_teacher, grid_view, make_grid_queries
):
    teacher = open_page(
        browser, open_teacher(view=grid_view, budget=9), make_grid_queries(1, FollowUp.WHERE)
    )
    press_key(browser, "n")
    press_key(browser, "u")  # cancels the follow-up without a request
    press_key(browser, "n")
    visible = [
        browser.find_element("id", f"{side}-side").is_displayed() for side in ("left", "right")
    ]
    assert read_grey_levels(browser)[visible.index(True)] == 100 and sum(visible) == 1
    cells = browser.find_elements("css selector", "#cells button")
    wait_until_input_is_accepted(browser)
    for index in (1, 5, 2, 0, 2):  # the fourth exceeds MAX_CLICKS, and the fifth deselects
        cells[index].click()
    press_key(browser, "a")
    labelled = wait_for_labels(teacher)
    assert labelled["verdict"].tolist() == [[-1, -1]]
    assert labelled["cell_verdict"].tolist() == [[[1, -1, 1], [1, 1, -1]]] and teacher.asked == 4


def test_verdict_and_closer_labels_map_to_the_displayed_side(
    browser, open_teacher, grid_view, make_grid_queries
):
    teacher = open_page(
        browser, open_teacher(view=grid_view), make_grid_queries(2, FollowUp.CLOSER)
    )
    press_key(browser, str(1 + read_grey_levels(browser).index(200)))
    assert wait_for_labels(teacher)["verdict"].tolist() == [[-1, 1]]
    press_key(browser, "n")
    assert "closer" in get_text(browser, "question")
    press_key(browser, str(1 + read_grey_levels(browser).index(100)))
    labelled = wait_for_labels(teacher)
    assert (labelled["verdict"].tolist(), labelled["best"].tolist()) == (
        [[-1, -1]],
        [[True, False]],
    )


def test_double_click_submits_one_label(browser, open_teacher, make_grey_queries):
    open_page(browser, open_teacher(), make_grey_queries([10, 90], [120, 20]))
    wait_until_input_is_accepted(browser)
    webdriver.ActionChains(browser).double_click(find_choice_button(browser, "left")).perform()
    wait_for(lambda: get_text(browser, "label-count") == "1")
    assert wait_for_pair_id(browser) == "2" and count_ready_pairs(browser) == 1


def test_playback_controls_submit_no_label(browser, open_teacher, make_grey_queries):
    queries = make_grey_queries([10, 90])
    step_offsets = torch.tensor([[0], [5]])
    queries["segments", "observation"] = queries["segments", "observation"] + step_offsets
    teacher = open_page(browser, open_teacher(), queries)
    slider = browser.find_element("id", "frame-slider")
    for key, levels in ((Keys.HOME, [10, 90]), (Keys.RIGHT, [15, 95]), (Keys.LEFT, [10, 90])):
        if get_text(browser, "pause") == "Space Pause":
            press_key(browser, " ")
        slider.send_keys(key)
        wait_for(lambda levels=levels: sorted(read_grey_levels(browser)) == levels, seconds=5)
    for element_id, expected_text in (
        ("replay", "Pause"),
        ("left-canvas", "Play"),
        ("pause", "Pause"),
    ):
        browser.find_element("id", element_id).click()
        wait_for(
            lambda expected_text=expected_text: expected_text in get_text(browser, "pause"),
            seconds=5,
        )
    assert wait_for_pair_id(browser) == "1" and teacher.collect(0.2) == []


def test_undo_after_a_server_restart_displays_the_undone_pair(
    browser, open_teacher, make_grey_queries
):
    first = open_page(browser, open_teacher(), make_grey_queries([10, 90], [120, 20], [30, 140]))
    press_key(browser, "1")
    wait_for(lambda: get_text(browser, "label-count") == "1" and count_ready_pairs(browser) == 2)
    first.close()
    press_key(browser, "2")
    wait_for(lambda: "Unsent answers: 1" in get_text(browser, "notice"))
    open_teacher()
    wait_for(lambda: get_text(browser, "label-count") == "2" and wait_for_pair_id(browser) == "3")
    press_key(browser, "u")
    wait_for(lambda: get_text(browser, "label-count") == "1")
    assert wait_for_pair_id(browser) == "2"


def test_rapid_key_presses_label_only_the_displayed_pair(browser, open_teacher, make_grey_queries):
    teacher = open_page(browser, open_teacher(), make_grey_queries([10, 90], [120, 20]))
    wait_until_input_is_accepted(browser)
    browser.execute_async_script(
        "const press = () => dispatchEvent(new KeyboardEvent('keydown', {key: '1'}));"
        "press(); setTimeout(() => arguments[0](press()), 90);"
    )
    assert wait_for_labels(teacher)["id"].tolist() == [1]
    assert wait_for_pair_id(browser) == "2" and teacher.collect(0.2) == []


def test_follow_up_without_a_marked_cell_costs_no_label(
    browser, open_teacher, grid_view, make_grid_queries
):
    teacher = open_page(browser, open_teacher(view=grid_view), make_grid_queries(1, FollowUp.WHERE))
    press_key(browser, "n")
    assert not find_choice_button(browser, "all").is_enabled()
    press_key(browser, "a")
    assert teacher.collect(0.2) == []
    assert find_choice_button(browser, "more").text == "M Can’t say where"
    press_key(browser, "m")
    assert wait_for_labels(teacher)["verdict"].tolist() == [[-1, -1]] and teacher.asked == 1


def test_arrow_keys_and_space_mark_cells_and_escape_cancels(
    browser, open_teacher, grid_view, make_grid_queries
):
    teacher = open_page(browser, open_teacher(view=grid_view), make_grid_queries(1, FollowUp.WHERE))
    for key in ("n", " ", Keys.ESCAPE):
        press_key(browser, key)
    assert get_text(browser, "question") == "Which could really happen?"
    # The cursor starts at row 1, column 1 of the 2×3 grid, and stops at its edges.
    for key in ("n", Keys.RIGHT, Keys.RIGHT, " ", Keys.UP, Keys.LEFT, Keys.LEFT, " ", "a"):
        press_key(browser, key)
    assert wait_for_labels(teacher)["cell_verdict"].tolist() == [[[-1, 1, 1], [1, 1, -1]]]


def test_cells_cover_only_the_grid_below_a_scene(
    browser, open_teacher, grid_view, make_grid_queries
):
    view = replace(grid_view, draw_scene=lambda _: Image.new("L", (60, 120), 50))
    open_page(browser, open_teacher(view=view), make_grid_queries(1, FollowUp.WHERE))
    press_key(browser, "n")
    cells = browser.find_element("id", "cells")
    image, grid = cells.find_element("xpath", "..").rect, cells.rect
    assert grid["height"] == pytest.approx(image["height"] * 80 / (240 + 80), abs=1)
    assert grid["y"] + grid["height"] == pytest.approx(image["y"] + image["height"], abs=1)


def test_undo_window_counts_down_and_then_disables_undo(
    browser, open_teacher, make_grey_queries, monkeypatch
):
    monkeypatch.setattr(page_state, "UNDO_SECONDS", 60)
    teacher = open_page(browser, open_teacher(budget=1), make_grey_queries([10, 90]))
    press_key(browser, "1")
    wait_for_labels(teacher)
    assert not teacher.settle()
    wait_for(lambda: re.search(r"become final in \d\d s", get_text(browser, "notice")))
    press_key(browser, "u")
    assert not wait_for_labels(teacher)["best"].any() and not teacher.settle()
    monkeypatch.setattr(page_state, "UNDO_SECONDS", 0)
    wait_for_pair_id(browser)
    press_key(browser, "2")
    wait_for_labels(teacher)
    wait_for(teacher.settle)
    wait_for(lambda: not browser.find_element("id", "undo").is_enabled())
    press_key(browser, "u")
    wait_for(lambda: "That answer is final" in get_text(browser, "notice"))
    assert teacher.collect() == []


@pytest.mark.parametrize("keeps_tab_storage", [True, False])
def test_changing_the_labeller_name_keeps_the_pair_and_undo(
    browser, open_teacher, make_grey_queries, keeps_tab_storage
):
    open_page(
        browser, open_teacher(), make_grey_queries([10, 90], [120, 20], [30, 140], [1, 2], [3, 4])
    )
    press_key(browser, "1")
    wait_for(lambda: get_text(browser, "label-count") == "1")
    if not keeps_tab_storage:  # as in a new tab
        browser.execute_script("sessionStorage.clear()")
    browser.refresh()
    wait_for_pair_id(browser)
    browser.find_element("id", "name").send_keys("u12", Keys.ENTER)
    browser.refresh()
    assert wait_for_pair_id(browser) == "2" and get_text(browser, "label-count") == "1"
    press_key(browser, "u")
    wait_for(lambda: get_text(browser, "label-count") == "0" and wait_for_pair_id(browser) == "1")


def test_progress_text_and_early_finish(browser, open_teacher, grid_view, make_grid_queries):
    teacher = open_teacher(view=grid_view, budget=50)
    teacher.announce("Learning.", may_finish=True)
    teacher.report_progress("It is <b>too early</b> to tell.")
    queries = make_grid_queries(3)
    open_page(browser, teacher, queries[:2])
    header_text = browser.find_element("tag name", "header").text
    assert "It is <b>too early</b> to tell." in header_text and "%" not in header_text
    finish_button = browser.find_element("id", "finish")
    finish_button.click()
    browser.switch_to.alert.accept()
    wait_for(lambda: not browser.find_element("id", "pair").is_displayed())
    assert teacher.finished and teacher.asked == 0
    teacher.ask(queries[2:].set("held_out", torch.tensor([True])))
    assert wait_for_pair_id(browser) == "3" and not finish_button.is_displayed()


@pytest.mark.parametrize(("width", "height"), [(360, 560), (560, 360), (740, 340)])
def test_pictures_and_controls_fit_a_mobile_viewport(
    browser, open_teacher, make_grid_queries, width, height
):
    if browser.name == "firefox":
        pytest.skip("needs Chromium's emulation of a phone")

    def assert_nothing_is_hidden(picture_count):
        *pictures, main = get_boxes("#pair canvas, main")[::-1]
        assert len(pictures) == picture_count
        for box in pictures:
            assert main["top"] <= box["top"] and box["bottom"] <= main["bottom"]
            assert box["height"] >= 80
        for box in get_boxes("button:not(#cells *), #notice, #progress-text, #pair canvas"):
            assert min(box["top"], box["left"], height - box["bottom"], width - box["right"]) >= 0

    def get_boxes(selector):
        return browser.execute_script(
            "return [...document.querySelectorAll(arguments[0])]"
            ".filter((element) => element.checkVisibility())"
            ".map((element) => element.getBoundingClientRect().toJSON())",
            selector,
        )

    device_metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": True}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", device_metrics)
    view = Outcomes(
        lambda _: Image.new("L", (300, 300), 100), ["a long action " * 5] * 2, "Words. " * 99
    )
    teacher = open_teacher(view=view, budget=200)
    teacher.announce("A long message. " * 30, may_finish=True)
    teacher.report_progress("So far, the repaired model is better in 9 of 12 test questions.")
    try:
        open_page(browser, teacher, make_grid_queries(2, FollowUp.WHERE))
        assert_nothing_is_hidden(3)
        teacher.close()
        press_key(browser, "b")
        assert wait_for_pair_id(browser) == "2"  # the next pair needs no request
        wait_for(lambda: "Unsent answers: 1" in get_text(browser, "notice"))
        assert_nothing_is_hidden(3)
        press_key(browser, "n")
        assert_nothing_is_hidden(2)
    finally:
        browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


def test_wait_estimate_and_latest_episode_are_displayed(browser, open_teacher, make_grey_queries):
    teacher = open_teacher(budget=2)
    teacher.announce("The agent practises.", seconds=30)
    teacher.show(make_grey_queries([77, 77])["segments"][0, 0])
    browser.get(teacher.address)
    wait_for(lambda: get_text(browser, "episode") == "The agent’s latest attempt")
    assert re.search(
        r"practises. The next pair comes in about \d\d seconds", get_text(browser, "notice")
    )
    script = "return document.querySelector('#episode canvas').getContext('2d')"
    wait_for(lambda: browser.execute_script(f"{script}.getImageData(9, 9, 1, 1).data[0]") == 77)
    teacher.ask(make_grey_queries([10, 90]))
    wait_for(lambda: "is already done" in get_text(browser, "legend"))
    teacher.announce("It is over.", ended=True)
    wait_for(lambda: "final attempt" in get_text(browser, "episode"))
