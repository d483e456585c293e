"""Headless Chromium."""

import json
import os
import shutil

from selenium import webdriver

from tests.service.processes import eventually

_QUIET = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync --disable-component-update"
# Else each visit starts a renderer, which costs more than most tests do.
_THRIFTY = (
    "--disable-site-isolation-trials --renderer-process-limit=1"
    " --disable-features=BackForwardCache,ProactivelySwapBrowsingInstance,RenderDocument,InitialWebUI"
)
_STILL_CLOCK = "window.time = Date.now(); Date.now = () => time"


class Browser:
    """A page's own clock moves only by `wait`, so no notice passes and nothing grows stale by itself."""

    def __enter__(self):
        options = webdriver.ChromeOptions()
        options.binary_location = shutil.which("chromium")
        for flag in (
            *_QUIET.split(),
            *_THRIFTY.split(),
            "--disable-background-networking",
            "--disable-dev-shm-usage",
        ):
            options.add_argument(flag)
        if os.geteuid() == 0:
            options.add_argument("--no-sandbox")
        options.set_capability("goog:loggingPrefs", {"browser": "SEVERE", "performance": "ALL"})
        self.driver = webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver")))
        self.driver.execute_cdp_cmd("Page.addScriptToEvaluateOnNewDocument", {"source": _STILL_CLOCK})
        self.emulate()
        return self

    def __exit__(self, *_):
        self.driver.quit()

    def emulate(self, width=1100, height=900, scheme="light"):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})

    def sign_in(self, url, token):
        self.driver.get(url)
        (field := self.one("#token")).click()
        self.driver.execute_cdp_cmd("Input.insertText", {"text": token})  # As if pasted.
        field.send_keys("\n")

    def one(self, selector):
        """The first that can be seen, once there is one."""
        find = "return [...document.querySelectorAll(arguments[0])].find(each => each.checkVisibility())"
        return eventually(lambda: self.driver.execute_script(find, selector))

    def control(self, text):
        """The link or button with this text, once it can be used."""
        find = (
            "return [...document.querySelectorAll('a, button')].find(each => each.checkVisibility()"
            " && each.ariaDisabled !== 'true' && each.innerText.includes(arguments[0]))"
        )
        return eventually(lambda: self.driver.execute_script(find, text))

    def click(self, text):
        self.control(text).click()

    def refresh(self):
        """Have the page ask now, and not in two seconds, and wait until it has drawn the answer."""
        self.driver.execute_async_script("refresh().then(arguments[0])")

    def wait(self, seconds):
        self.driver.execute_script("time += 1000 * arguments[0]", seconds)

    def notes(self, selector=".span[title]"):
        """What the timeline says of these spans, less their times."""
        return [title.partition("  ")[2] for title in self.texts(selector, "title")]

    def boxes(self, selector):
        return self.driver.execute_script(
            "return [...document.querySelectorAll(arguments[0])].map(each => each.getBoundingClientRect())",
            selector,
        )

    def box(self, selector):
        return self.boxes(selector)[0]

    def in_view(self, selector):
        box = self.box(selector)
        return box["height"] > 0 and box["top"] >= 0 and box["bottom"] <= self.value("innerHeight")

    def texts(self, selector, field="innerText"):
        """Of the elements that can be seen."""
        return self.driver.execute_script(
            "return [...document.querySelectorAll(arguments[0])]"
            ".filter(each => each.checkVisibility()).map(each => each[arguments[1]])",
            selector,
            field,
        )

    def shows(self, selector, text):
        try:
            eventually(lambda: any(text in each for each in self.texts(selector)))
        except AssertionError:
            raise AssertionError(f"{text!r} is not in {self.texts(selector)}") from None

    def lists(self, selector, expected):
        try:
            eventually(lambda: self.texts(selector) == expected)
        except AssertionError:
            assert self.texts(selector) == expected

    def value(self, expression):
        return self.driver.execute_script(f"return {expression}")

    def console(self):
        return [each["message"] for each in self.driver.get_log("browser")]

    def requested(self):
        """The URLs since this was last asked."""
        events = [json.loads(each["message"])["message"] for each in self.driver.get_log("performance")]
        return [e["params"]["request"]["url"] for e in events if e["method"] == "Network.requestWillBeSent"]
