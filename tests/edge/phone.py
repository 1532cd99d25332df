"""A bundle's page in headless Chromium at a phone's size. The benchmark uses it too."""

import shutil
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
from playwright.sync_api import sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
AGENTS = {
    "ios": "Mozilla/5.0 (iPhone; CPU iPhone OS 18_0 like Mac OS X) Safari/604.1",
    "android": "Mozilla/5.0 (Linux; Android 15; K) AppleWebKit/537.36 Chrome/140.0 Mobile",
}
_REPLAY = """(rows) => {
  for (const [ms, x, y, z, alpha, beta, gamma] of rows) {
    const readings = {accelerationIncludingGravity: {x, y, z}, rotationRate: {alpha, beta, gamma}};
    const event = new DeviceMotionEvent("devicemotion", readings);
    dispatchEvent(Object.defineProperty(event, "timeStamp", {value: ms}));
  }
}"""
_WATCH = """
window.predictions = [];
window.violations = [];
addEventListener("prediction", (event) => predictions.push(event.detail));
addEventListener("securitypolicyviolation", (event) => violations.push(event.blockedURI));
"""


class Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@contextmanager
def hosting(folder, handler=Quiet):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()


@contextmanager
def chromium():
    flags = [
        "--disable-gpu",
        "--disable-quic",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=flags)


class Phone:
    """`permission` is the user's answer to the prompt of iOS."""

    def __init__(self, browser, url, system, permission="granted", **options):
        self.system, self.requests, self.errors = system, [], []
        self.context = browser.new_context(
            viewport={"width": 390, "height": 844},
            is_mobile=True,
            has_touch=True,
            user_agent=AGENTS[system],
            **options,
        )
        self.context.on("request", lambda request: self.requests.append(request))
        self.context.add_init_script(_WATCH)
        prompt = f"async () => navigator.userActivation.isActive ? {permission!r} : 'denied'"
        self.context.add_init_script(
            f"DeviceMotionEvent.requestPermission = {prompt if system == 'ios' else 'undefined'}"
        )
        self.page = self.context.new_page()
        self.page.on("pageerror", self.errors.append)
        self.page.goto(url)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.context.close()

    def record(self, name, times, rows):
        """Taps an activity's button, plays the rows, and pauses."""
        self.page.locator("#classes").get_by_text(name, exact=True).tap()
        self.page.locator("#pause:enabled").wait_for()
        self.replay(times, rows)
        self.page.tap("#pause")

    def replay(self, times, rows):
        """Rows in fedwear's units and sign, sent as this system's browser would."""
        acc = rows[:, :3] * 9.80665 * (1 if self.system == "ios" else -1)
        gyro = np.degrees(rows[:, 3:6]) if rows.shape[1] > 3 else np.zeros_like(acc)
        self.page.locator("#start", has_text="Stop").wait_for()
        self.page.evaluate(_REPLAY, np.column_stack([times * 1000, acc, gyro]).tolist())

    def predictions(self, count):
        self.page.wait_for_function("(count) => predictions.length >= count", arg=count)
        return self.page.evaluate("predictions")

    def save(self, folder):
        with self.page.expect_download() as download:
            self.page.tap("#save")
        download.value.save_as(path := folder / download.value.suggested_filename)
        return path

    def strays(self, url):
        """Whatever was, or was to be, sent anywhere or fetched from elsewhere."""
        sent = [r.url for r in self.requests if r.method != "GET" or not r.url.startswith(url)]
        return sent + self.page.evaluate("violations")
