"""Fixtures that drive the desk in Chromium. Set GROOMWATCH_SCREENSHOTS to a directory to save screenshots."""

import os
import socket
import threading
from pathlib import Path

import pytest
import uvicorn

TIMEOUT_SECONDS = 30
VIEWPORTS = {"narrow": (390, 780), "wide": (1280, 800)}


class Tab:
    """A browser tab. Selectors are CSS."""

    def __init__(self, driver, wait_until, download_directory):
        self.driver, self._wait_until, self._download_directory = driver, wait_until, download_directory

    def run_script(self, script, *args):
        return self.driver.execute_script(script, *args)

    def wait_until(self, condition):
        return self._wait_until(condition, TIMEOUT_SECONDS)

    def get_text(self, selector):
        return self.run_script("return document.querySelector(arguments[0])?.innerText ?? ''", selector)

    def get_texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map((element) => element.innerText)"
        return self.run_script(script, selector)

    def wait_for_text(self, selector, expected):
        try:
            self.wait_until(lambda: expected in self.get_text(selector))
        except AssertionError:
            page, errors = self.get_text("body"), self.get_console_errors()
            pytest.fail(f"{selector} lacks {expected!r}. Console: {errors}. Page:\n{page}")

    def find_element(self, selector):
        return self.wait_until(lambda: self.driver.find_elements("css selector", selector))[0]

    def press_keys(self, keys):
        self.driver.switch_to.active_element.send_keys(keys)

    def click_button(self, label):
        """Click the first enabled, visible button or link whose text starts with `label`."""
        script = """
            const scope = document.querySelector("dialog[open]") ?? document;
            const button = [...scope.querySelectorAll("button:enabled, a")].find(
                (element) => element.checkVisibility() && element.innerText.startsWith(arguments[0]));
            button?.click();
            return Boolean(button);"""
        self.wait_until(lambda: self.run_script(script, label))

    def open_page(self, path):
        self.run_script("location.hash = arguments[0]", f"#/{path}")

    def read_download(self, file_name):
        self.wait_until((self._download_directory / file_name).exists)
        return (self._download_directory / file_name).read_text()

    def get_console_errors(self):
        """Return the console's new messages, except for requests that got a 4xx status."""
        messages = [entry["message"] for entry in self.driver.get_log("browser")]
        return [message for message in messages if "responded with a status of 4" not in message]

    def set_viewport(self, name):
        width, height = VIEWPORTS[name]
        metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)

    def assert_layout_fits(self, screenshot_name):
        """Assert that the page does not scroll horizontally in any viewport, and end in the wide one."""
        script = """
            return [...document.querySelectorAll("html, main, article, dialog")]
                .filter((element) => element.scrollWidth > element.clientWidth + 1)
                .map((element) => element.id || element.tagName);"""
        for name in VIEWPORTS:
            self.set_viewport(name)
            if directory := os.environ.get("GROOMWATCH_SCREENSHOTS"):
                self.driver.save_screenshot(Path(directory) / f"{screenshot_name}-{name}.png")
            assert self.run_script(script) == [], name


@pytest.fixture(params=["sqlite"])
def database(database):
    """SQLite only, unless a test parametrizes this fixture indirectly."""
    return database


@pytest.fixture
def client(start_service):
    """An admin's client of an empty store, with no model and no encoder. A test module may override it."""
    return start_service()


@pytest.fixture
def desk_url(client, wait_until):
    """Serve `client`'s application on loopback, in this process."""
    server = uvicorn.Server(uvicorn.Config(client.app, log_config=None, access_log=False, ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        wait_until(lambda: server.started or not thread.is_alive())
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/desk/"
        server.should_exit = True
        thread.join()


@pytest.fixture
def open_desk(client, desk_url, get_browser, wait_until, tmp_path):
    """Return a function that signs a user in, in a separate browser. Console errors fail the test."""
    tabs = []

    def open_tab(name="ann", role="reviewer", path=""):
        tab = Tab(get_browser(len(tabs)), wait_until, tmp_path)
        tabs.append(tab)
        downloads = {"behavior": "allow", "downloadPath": str(tmp_path)}
        tab.driver.execute_cdp_cmd("Browser.setDownloadBehavior", downloads)
        tab.set_viewport("wide")
        tab.driver.get(f"{desk_url}#/{path}")
        tab.get_console_errors()  # Discards the previous test's.
        tab.wait_for_text("#sign-in:not([hidden])", "Sign in")
        tab.press_keys(client.service.tokens.issue_token(name, role) + "\n")
        tab.wait_for_text("#desk:not([hidden])", "Queue")
        return tab

    yield open_tab
    errors = [error for tab in tabs for error in tab.get_console_errors()]
    for tab in tabs:
        tab.run_script("sessionStorage.clear()")
        tab.driver.execute_cdp_cmd("Emulation.setTimezoneOverride", {"timezoneId": ""})
        tab.driver.get("about:blank")
    assert errors == []
