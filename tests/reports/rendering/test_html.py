import os
import re
import shutil
from pathlib import Path

import pytest

from hyperbole.reports.rendering.html import render_page

CHROME_FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def browser(skip_or_fail):
    from selenium import webdriver

    driver_path = shutil.which("chromedriver")
    if driver_path is None:
        skip_or_fail("chromedriver is not installed")
    options = webdriver.ChromeOptions()
    for flag in CHROME_FLAGS:
        options.add_argument(flag)
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    with webdriver.Chrome(options, webdriver.ChromeService(driver_path)) as chrome:
        yield chrome


def get_visible_texts(browser, selector):
    return [element.text for element in browser.find_elements("css selector", selector) if element.is_displayed()]


def test_cells_have_their_rank_sort_value_significance_mark_and_gain(example_results):
    files = render_page("page.html", "", example_results.tables, example_results.display_tables, [])
    best_cell = (
        r'<td class="place-1" data-value="0\.510\d*">0\.5101 ± 0\.0251<sup>\*</sup><small>\(\+24\.4% ± 0\.1%\)</small>'
    )
    assert re.search(best_cell, files["page.html"])
    assert re.search(r'<td class="place-2" [^>]*>0\.4100 [^<]*<sup>†</sup>', files["page.html"])


def test_the_page_sorts_and_filters(browser, example_results):
    from selenium.webdriver.support.select import Select

    example_results.write("out")
    browser.get(Path("out/leaderboard.html").resolve().as_uri())
    for expected in (["BPR", "DHCF", "Popularity", "Weak"], ["Weak", "Popularity", "DHCF", "BPR"]):
        browser.find_elements("css selector", "th button")[2].click()
        assert get_visible_texts(browser, "section:first-of-type td:first-child") == [*expected, "Broken", "Later"]
    for name, value, dataset in [("task", "groups", "other"), ("dataset", "d", "d"), ("metric", "hit@5", "other")]:
        dropdown = Select(browser.find_element("name", name))
        dropdown.select_by_value(value)
        assert [title.split(",")[0] for title in get_visible_texts(browser, "h2")] == [dataset]
        dropdown.select_by_value("")


def test_the_page_is_self_contained_fits_a_phone_and_escapes_names(browser, markup_directory, markup_names):
    device_metrics = {"width": 360, "height": 700, "deviceScaleFactor": 1, "mobile": True}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", device_metrics)
    page_path = Path(shutil.copy(markup_directory / "leaderboard.html", "copy.html"))
    browser.get(page_path.resolve().as_uri())
    assert get_visible_texts(browser, "td:first-child") == markup_names
    assert browser.execute_script("return [document.scripts.length, document.documentElement.scrollWidth]") == [1, 360]
    assert browser.execute_script("return [...document.images].map(image => image.naturalWidth > 0)") == [True] * 4
    assert not re.search(r'(src|href)="(?!data:)', page_path.read_text("utf-8"))
    assert not browser.get_log("browser")
    browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
