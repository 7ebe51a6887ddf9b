"""The system's Chromium and Firefox, with no network. Each opens a page, and runs scripts in it."""

import json
import shutil
import subprocess
import time
from contextlib import contextmanager

from playwright.sync_api import sync_playwright
from websockets.sync.client import connect

QUIET_CHROMIUM = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)
QUIET_FIREFOX = {
    "app.normandy.enabled": False,
    "app.update.disabledForTesting": True,
    "browser.newtabpage.enabled": False,
    "browser.region.update.enabled": False,
    "browser.safebrowsing.malware.enabled": False,
    "browser.safebrowsing.phishing.enabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.usage.uploadEnabled": False,
    "dom.push.connection.enabled": False,
    "extensions.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.trr.mode": 5,
    "toolkit.telemetry.enabled": False,
}
PATIENCE_S = 120


def program(*names):
    path = next(filter(None, map(shutil.which, names)), None)
    assert path, f"These tests need {names[0]} on PATH."
    return path


class Chromium:
    def __init__(self, browser):
        self._browser = browser

    @classmethod
    @contextmanager
    def started(cls):
        path = program("chromium", "chromium-browser")
        with sync_playwright() as playwright:
            yield cls(playwright.chromium.launch(executable_path=path, args=QUIET_CHROMIUM.split()))

    @contextmanager
    def opened(self, path, width):
        """Playwright's page, which by the end must have asked for nothing and logged nothing."""
        viewport = {"width": width, "height": 800}
        with self._browser.new_context(offline=True, viewport=viewport) as context:
            page, events = context.new_page(), []
            page.on("console", lambda message: events.append(message.text))
            page.on("pageerror", lambda error: events.append(str(error)))
            page.on("request", lambda request: events.append(request.url))
            page.goto(path.as_uri())
            yield page
            assert events == [path.as_uri()]


class Firefox:
    """Through WebDriver BiDi. Playwright sends a command that Firefox's ESR does not know."""

    def __init__(self, socket):
        self._socket, self._events = socket, []
        self._send("session.new", capabilities={})
        self._tab = self._send("browsingContext.create", type="tab")["context"]
        events = ["log.entryAdded", "network.beforeRequestSent"]
        self._send("session.subscribe", events=events, contexts=[self._tab])

    @classmethod
    @contextmanager
    def started(cls, profile):
        settings = (f'user_pref("{k}", {json.dumps(v)});\n' for k, v in QUIET_FIREFOX.items())
        (profile / "user.js").write_text("".join(settings))
        command = [program("firefox-esr", "firefox"), "--headless", "--profile", profile]
        with subprocess.Popen([*command, "--no-remote", "--remote-debugging-port=0"]) as process:
            try:
                with connect(_address(profile, process), proxy=None, max_size=None) as socket:
                    yield cls(socket)
            finally:
                process.terminate()

    @contextmanager
    def opened(self, path, width):
        """The page, which by the end must have asked for nothing and logged nothing."""
        viewport = {"width": width, "height": 800}
        self._send("browsingContext.setViewport", context=self._tab, viewport=viewport)
        self._events.clear()
        self._send(
            "browsingContext.navigate", context=self._tab, url=path.as_uri(), wait="complete"
        )
        yield self
        seen = [event.get("text") or event["request"]["url"] for event in self._events]
        assert {one for one in seen if not one.startswith("data:")} <= {path.as_uri()}

    def evaluate(self, function):
        """What a script's function returns."""
        script = {"expression": f"JSON.stringify(({function})() ?? null)", "awaitPromise": False}
        reply = self._send("script.evaluate", target={"context": self._tab}, **script)
        assert reply["type"] == "success", reply
        return json.loads(reply["result"]["value"])

    def _send(self, method, **params):
        self._socket.send(json.dumps({"id": 1, "method": method, "params": params}))
        while (message := json.loads(self._socket.recv(PATIENCE_S)))["type"] == "event":
            self._events.append(message["params"])
        assert message["type"] == "success", message
        return message["result"]


def _address(profile, process):
    """Firefox writes its port to the profile once it listens."""
    file, deadline = profile / "WebDriverBiDiServer.json", time.monotonic() + PATIENCE_S
    while not (file.exists() and file.read_text().strip().endswith("}")):
        assert process.poll() is None, "Firefox ended."
        assert time.monotonic() < deadline, "Firefox did not start."
        time.sleep(0.1)
    return f"ws://127.0.0.1:{json.loads(file.read_text())['ws_port']}/session"
