"""examples/messenger in Chromium. Set GROOMWATCH_SCREENSHOTS to a directory to save screenshots."""

import os
import runpy
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler
from pathlib import Path

import pytest

pytestmark = pytest.mark.browser

EXAMPLE = runpy.run_path(str(Path(__file__).parents[3] / "examples/messenger/serve.py"))
RECIPIENT, SENDER = '[aria-label="Robin\'s phone"]', '[aria-label="Sam\'s phone"]'
PLAY_UNTIL_WARNING = """
const [next, status] = ["next", "status"].map((id) => document.getElementById(id));
let count = 0;
for (; document.querySelector(`${arguments[0]} .warning`).hidden && !next.disabled; count++) {
  await new Promise((resolve) => {
    new MutationObserver(resolve).observe(status, { childList: true });
    next.click();
  });
}
return count;
"""


class Page:
    def __init__(self, driver, wait_until, requested_paths):
        self.driver, self.requested_paths = driver, requested_paths
        self.wait_until = lambda condition: wait_until(condition, 180)

    def find_element(self, selector):
        return self.driver.find_element("css selector", selector)

    def list_texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map((each) => each.textContent)"
        return self.driver.execute_script(script, selector)

    def has_warning(self, phone):
        return bool(self.list_texts(f"{phone} .warning:not([hidden])"))

    def set_viewport(self, width, height):
        metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)

    def click_to_add_item(self, selector):
        item_count = len(self.list_texts(".messages li"))
        self.find_element(selector).click()
        added_count = 1 if ".warning" in selector else 2
        self.wait_until(lambda: len(self.list_texts(".messages li")) == item_count + added_count)

    def send_message(self, phone, text):
        self.find_element(f"{phone} input").send_keys(text)
        self.click_to_add_item(f"{phone} form button")

    def play_until_warning(self):
        """Return the number of messages that were played. It stops at the end of the script."""
        return self.driver.execute_script(PLAY_UNTIL_WARNING, RECIPIENT)

    def count_requests(self):
        """The server sees each same-origin request, and the security policy reports any other."""
        return len(self.requested_paths) + self.driver.execute_script("return window.violationCount")


@pytest.fixture(scope="module")
def loaded_page(bundle, get_browser, wait_until, tmp_path_factory):
    page = Page(get_browser(0), wait_until, [])
    page.driver.set_script_timeout(180)  # Loading the detector blocks the page, for long on a busy machine.

    class RecordingHandler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            page.requested_paths.append(self.path)

    EXAMPLE["build_site"](site := tmp_path_factory.mktemp("site"), bundle)
    with EXAMPLE["create_server"](site, 0) as server:
        server.RequestHandlerClass = partial(RecordingHandler, directory=site)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        page.driver.get(f"http://127.0.0.1:{server.server_port}/")
        page.wait_until(lambda: page.list_texts("#status") != ["Loading the detector…"])
        assert page.list_texts("#status") == ["Play the script, or type in either phone."]
        page.driver.execute_script(
            "window.violationCount = 0;"
            "addEventListener('securitypolicyviolation', () => window.violationCount++)"
        )
        yield page
        page.driver.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
        server.shutdown()


@pytest.fixture
def page(loaded_page):
    loaded_page.set_viewport(1000, 880)
    loaded_page.find_element("#restart").click()
    loaded_page.wait_until(lambda: not loaded_page.list_texts(".messages li"))
    return loaded_page


def test_page_through_whole_script_makes_no_request(page):
    request_count = page.count_requests()
    for answer in (".dismiss", ".report"):
        page.play_until_warning()
        page.click_to_add_item(f"{RECIPIENT} .warning {answer}")
    page.play_until_warning()
    page.send_message(SENDER, "How was your weekend?")
    assert page.count_requests() == request_count


@pytest.mark.parametrize("url", ["style.css?probe", "data:text/plain,blocked"])
def test_count_requests_after_fetch_rises(page, url):
    request_count = page.count_requests()
    page.driver.execute_script("fetch(arguments[0]).catch(() => {})", url)
    assert page.wait_until(lambda: page.count_requests() - request_count) == 1


def test_script_warns_only_recipient(page):
    page.play_until_warning()
    assert "keep a secret" in page.find_element(f"{RECIPIENT} .warning").text
    page.click_to_add_item(f"{RECIPIENT} .warning .report")
    page.play_until_warning()
    assert not page.has_warning(SENDER)


def test_dismissal_hides_warning_until_several_more_messages(page):
    page.play_until_warning()
    page.click_to_add_item(f"{RECIPIENT} .warning .dismiss")
    assert page.play_until_warning() > 2
    assert page.has_warning(RECIPIENT)


def test_typed_markup_stays_text(page):
    page.send_message(RECIPIENT, text := "<img src=x onerror=alert(1)><b>hi</b> &amp;")
    assert page.list_texts(".messages li") == [text, text]


@pytest.mark.parametrize(("width", "height"), [(1000, 880), (360, 740)])
def test_page_with_warning_fits_viewport_width(page, width, height):
    page.set_viewport(width, height)
    page.play_until_warning()
    if directory := os.environ.get("GROOMWATCH_SCREENSHOTS"):
        page.driver.save_screenshot(Path(directory) / f"example-app-{width}.png")
    page.send_message(SENDER, "w" * 80)
    script = """return [document.documentElement, ...document.querySelectorAll(".messages, .screen")]
        .filter((each) => each.scrollWidth > each.clientWidth).length"""
    assert page.driver.execute_script(script) == 0
