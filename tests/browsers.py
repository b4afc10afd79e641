"""Selenium drivers, and functions that operate the labelling page."""

import os
import shutil

import pytest
from labellers import wait_for
from selenium import webdriver

requires_browser = pytest.mark.skipif(
    not shutil.which("chromedriver") and not os.environ.get("CI"),
    reason="needs chromium and chromedriver",
)


def launch_firefox():
    options = webdriver.FirefoxOptions()
    options.binary_location = shutil.which("firefox") or shutil.which("firefox-esr")
    options.add_argument("--headless")
    return webdriver.Firefox(options, webdriver.FirefoxService(shutil.which("geckodriver")))


def launch_chromium():
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium") or ""
    flags = ["headless", "disable-gpu", "disable-quic", "no-first-run", "disable-sync"]
    flags += ["disable-background-networking", "disable-component-update"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("no-sandbox")
    for flag in flags:
        options.add_argument(f"--{flag}")
    return webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver")))


def get_text(browser, element_id):
    return browser.find_element("id", element_id).text


def read_grey_levels(browser):
    """Return the grey levels of the left and right canvases."""
    wait_for(browser.find_element("id", "pair").is_displayed)
    script = "return document.getElementById(arguments[0]).getContext('2d')"
    script += ".getImageData(20, 20, 1, 1).data[0]"
    return [browser.execute_script(script, f"{side}-canvas") for side in ("left", "right")]


def wait_until_input_is_accepted(browser):
    """Wait until any question on screen has been displayed for ``MIN_DISPLAY_MS``."""
    wait_for(lambda: browser.execute_script("return !currentPair || acceptsInput()"))


def press_key(browser, key):
    wait_until_input_is_accepted(browser)
    webdriver.ActionChains(browser).send_keys(key).perform()


def wait_for_pair_id(browser):
    return wait_for(lambda: browser.find_element("id", "pair").get_attribute("data-id"))


def count_ready_pairs(browser):
    """Return the number of unlabelled pairs that the page has loaded."""
    return int(browser.find_element("id", "pair").get_attribute("data-ready-count") or 0)


def find_choice_button(browser, choice):
    return browser.find_element("css selector", f"[data-choice={choice}]")


def open_page(browser, teacher, queries):
    teacher.ask(queries)
    browser.get(teacher.address)
    wait_for(lambda: count_ready_pairs(browser) == min(len(queries), 2))
    return teacher


def wait_for_labels(teacher):
    return wait_for(teacher.collect)[0]
