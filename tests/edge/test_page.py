import re
import shutil

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

import fedwear
from edge.phone import CHROMIUM, Phone, Quiet, chromium, hosting
from edge.specimens import (
    CLASSES,
    DISPLAY,
    MOTION,
    assert_same,
    on_a_table,
    samples,
    streamed,
    write,
)
from fedwear.export import page as building
from fedwear_client.edge.bundle import Bundle

TIMES, ROWS = samples(MOTION, 40)
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser(runtime):
    if not CHROMIUM:
        pytest.skip("chromium is not installed")
    if not isinstance(runtime, dict):
        pytest.skip(str(runtime))
    with chromium() as launched:
        yield launched


@pytest.fixture(scope="module")
def url(browser, bundle):
    with hosting(bundle / "phone") as address:
        yield address


@pytest.mark.parametrize(
    ("system", "clocks"), [("ios", [(60, 0.1), (30, 0.5)]), ("android", [(50, 0.9), (200, 0)])]
)
def test_the_page_answers_as_python_and_sends_nothing(
    browser, url, bundle, tmp_path, system, clocks
):
    phone = Phone(browser, url, system)
    for rate, jitter in clocks:
        times, rows = samples(MOTION, 58, rate, jitter, [(None, 26, 27.3), (None, 40, 40.3)])
        times[100::50] = times[99:-1:50]
        expected = fedwear.predict(bundle, write(tmp_path / "r.csv", MOTION, times, rows))
        phone.page.evaluate("predictions.length = 0")
        phone.page.tap("#start")
        phone.replay(times, rows)
        phone.page.tap("#start")
        assert_same(phone.predictions(len(expected)), expected, 1e-3)
    assert not phone.errors and not phone.strays(url)
    assert phone.page.evaluate("document.documentElement.scrollWidth") == 390
    phone.context.close()


def test_it_withholds_answers_as_a_stream_does_and_shows_names_for_people(browser, url, bundle):
    rows = np.r_[ROWS[:700], on_a_table(70, width=6), 0 * ROWS[:300], 9.81 * ROWS[:300], ROWS[:600]]
    times = np.arange(len(rows)) / 50
    expected = pd.DataFrame(streamed(fedwear.stream(bundle), times, rows)).replace("", None)
    assert set(expected.status) == {"ok", "unfamiliar", "not_worn", "faulty"}
    with Phone(browser, url, "android") as phone:
        page = phone.page
        expect(page.locator("#answer")).to_have_text("Ready")
        page.tap("#start")
        phone.replay(times, rows)
        assert_same(phone.predictions(len(expected) - 1), expected[:-1], 1e-3)
        expect(page.locator("#history")).to_contain_text(re.compile("Sensor fault.*Not worn"))
        shown = DISPLAY[CLASSES.index(expected.activity.iloc[-2])]
        expect(page.locator("#live")).to_contain_text(shown)
        expect(page.locator("#carry")).to_have_text("Carry the phone in a pocket.")
        expect(page.locator("#declarations")).to_contain_text("on 7 people")


def test_an_encoder_of_ordinary_layers_runs_in_the_browser(browser, own_encoder_bundle):
    expected = pd.DataFrame(streamed(fedwear.stream(own_encoder_bundle), TIMES, ROWS[:, :3]))
    with hosting(own_encoder_bundle / "phone") as url, Phone(browser, url, "ios") as phone:
        phone.page.tap("#start")
        phone.replay(TIMES, ROWS)
        assert_same(phone.predictions(len(expected) - 1), expected[:-1], 1e-3)


def test_offline_a_recording_outlives_a_closed_tab_and_fedwear_reads_it(browser, bundle, tmp_path):
    with hosting(bundle) as root:
        phone = Phone(browser, root + "phone/", "android")
        expect(phone.page.locator("#offline")).to_be_visible()
    with phone:
        page, other = phone.page, '<b>"up", stairs'
        phone.context.set_offline(True)
        page.reload()
        phone.record(DISPLAY[0], TIMES[:600], ROWS[:600])
        page.tap("#other summary")
        page.fill("#label", "=1+1")
        page.tap("#record")
        expect(page.locator("#notices")).to_contain_text("cannot start with")
        page.fill("#label", other)
        page.tap("#record")
        page.locator("#pause:enabled").wait_for()
        phone.replay(TIMES[900:1500], ROWS[900:1500])
        assert phone.predictions(8)
        totals = f"{DISPLAY[0]} 0:11 · {other} 0:11"
        expect(page.locator("#recorded")).to_have_text(totals)
        page.close()  # It is still recording.
        phone.page = phone.context.new_page()
        phone.page.goto(root + "phone/")
        expect(phone.page.locator("#recorded")).to_have_text(totals)
        table = fedwear.read(phone.save(tmp_path))
    assert dict(table.activity.value_counts()) == {CLASSES[0]: 600, other: 600}
    np.testing.assert_allclose(table.iloc[:, 1:7], np.r_[ROWS[:600], ROWS[900:1500]], atol=1e-3)


def test_stretches_are_corrected_and_each_is_saved_once(browser, url, tmp_path):
    def saved():
        return dict(pd.read_csv(phone.save(tmp_path)).activity.value_counts())

    with Phone(browser, url, "android") as phone:
        page, asked = phone.page, []
        page.on("dialog", lambda dialog: (asked.append(dialog.message), dialog.accept()))
        for index in range(3):
            part = slice(100 * index, 100 * index + 100)
            phone.record(DISPLAY[index], TIMES[part], ROWS[part])
        page.locator("#pause").tap(force=True)  # The second half of a double tap.
        phone.replay(TIMES[300:400], ROWS[300:400])
        stretches = page.locator("#stretches li")
        expect(stretches).to_have_count(3)
        stretches.nth(1).locator("button").tap()
        expect(stretches).to_have_count(2)
        stretches.nth(0).locator("select").select_option(CLASSES[3])
        expect(page.locator("#recorded")).to_contain_text(DISPLAY[3])
        assert saved() == {CLASSES[3]: 100, CLASSES[2]: 100}
        page.get_by_text("No, save it again").tap()
        assert saved() == {CLASSES[3]: 100, CLASSES[2]: 100}
        phone.record(DISPLAY[1], TIMES[400:450], ROWS[400:450])
        assert saved() == {CLASSES[1]: 50}
        page.tap("#discard")
        expect(page.locator("#recorded")).to_have_text("Nothing recorded yet.")
        assert [question.split()[0] for question in asked] == ["Remove", "Discard"]


@pytest.mark.parametrize(("gyro", "commas"), [([], 4), ([1, 2, 3], 7)])
def test_a_gyroscope_is_saved_even_if_it_wakes_up_late(browser, url, gyro, commas):
    script = """async ([gyro]) => {
        const rows = [[0, 0, 0, -1], [0.02, 0, 0, -1, ...gyro]];
        return (await import("./csv.js")).csvFile([{ label: "sit", rows }], "activity").text();
    }"""
    with Phone(browser, url, "android") as phone:
        lines = phone.page.evaluate(script, [gyro]).splitlines()
    assert [line.count(",") for line in lines] == [commas] * 3


def test_it_says_when_the_sensors_stop_and_what_was_missed(browser, url):
    with Phone(browser, url, "android") as phone:
        page, notices = phone.page, phone.page.locator("#notices")
        page.evaluate("locks = 0; navigator.wakeLock.request = async () => ({ n: ++locks }); 0")
        expect(page.locator("#answer")).to_have_text("Ready")
        page.tap("#start")
        phone.replay(TIMES[:400], ROWS[:400])
        expect(page.locator("#answer")).to_have_text("No signal")
        expect(notices).to_contain_text("nothing is being measured")
        # The phone slept for 75 s, and the events' own clock did not count them.
        page.evaluate("now = Date.now; Date.now = () => now() + 75_000; 0")
        page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
        phone.replay(TIMES[400:450], ROWS[400:450])
        expect(notices).to_contain_text("1:15 has been missed")
        assert page.evaluate("locks") == 2


def test_errors_are_plain_and_outlast_the_next_tap(browser, bundle, tmp_path):
    shutil.copytree(bundle / "phone", tmp_path, dirs_exist_ok=True)
    (tmp_path / "activity.float.onnx").write_text("damaged")
    with hosting(tmp_path) as url, Phone(browser, url, "android", service_workers="block") as phone:
        page, notices = phone.page, phone.page.locator("#notices")
        expect(notices).to_have_text(re.compile(r"^The model failed to load\. Check .* works\.$"))
        page.tap("#start")
        expect(notices).to_contain_text("No motion events arrive")
        page.locator("#classes button").first.tap()
        page.tap("#start")
        page.tap("#start")
        assert re.search("failed to load.*No motion events", notices.text_content())


def test_it_says_why_it_cannot_answer(browser, url):
    with Phone(browser, url, "ios", permission="denied") as refused:
        refused.page.tap("#start")
        expect(refused.page.locator("#notices")).to_contain_text("refused")
    with Phone(browser, url, "android") as slow:
        slow.page.tap("#start")
        slow.replay(*samples(MOTION, 20, 10))
        expect(slow.page.locator("#notices")).to_contain_text("runs at 10 Hz")
        assert not slow.predictions(0)


def test_the_first_visit_after_a_change_has_the_new_model_on_a_host_that_redirects(
    browser, bundle, runtime, tmp_path
):
    class Redirecting(Quiet):
        def do_GET(self):
            if self.path != "/index.html":
                return super().do_GET()
            self.send_response(308)
            self.send_header("Location", "/")
            return self.end_headers()

    shutil.copytree(bundle / "phone", tmp_path, dirs_exist_ok=True)
    manifest = Bundle(bundle).manifest
    changed = manifest.replace(contract=manifest.contract.replace(sensors=("acc", "eda")))
    graphs = {name: (bundle / name).read_bytes() for name in manifest.graphs}
    with hosting(tmp_path, Redirecting) as url, Phone(browser, url, "android") as phone:
        expect(phone.page.locator("#offline")).to_be_visible()
        phone.page.goto(url + "index.html")
        expect(phone.page.locator("#answer")).to_have_text("Ready")
        for name, content in building.files(changed, graphs, runtime).items():
            (tmp_path / name).write_bytes(content)
        phone.page.goto(url)
        expect(phone.page.locator("#answer")).to_have_text("Recording only")
        expect(phone.page.locator("#detail")).to_contain_text("needs eda")
