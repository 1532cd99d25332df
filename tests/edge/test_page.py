import numpy as np
import pytest
from playwright.sync_api import expect

import fedwear
from edge.phone import CHROMIUM, Phone, chromium, hosting
from edge.specimens import assert_same, samples, save_run, write
from fedwear_common.signals.sensors import Preparation
from fedwear_simulation.datasets.catalogue import open_dataset
from fedwear_simulation.datasets.check import check

MOTION = ("acc", "gyro")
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
        expect(phone.page.locator("#activity")).to_have_text(expected.activity.iloc[-1])
    assert not phone.errors and not phone.strays(url)
    assert phone.page.evaluate("document.documentElement.scrollWidth") == 390
    phone.context.close()


def test_offline_it_predicts_and_saves_stretches_that_fedwear_reads(browser, bundle, tmp_path):
    with hosting(bundle) as root:
        phone = Phone(browser, root + "phone/", "android")
        expect(phone.page.locator("#offline")).to_be_visible()
    page, (times, rows) = phone.page, samples(MOTION, 30)
    phone.context.set_offline(True)
    page.reload()
    page.fill("#label", "=1+1")
    page.tap("#record")
    expect(page.locator("#notice")).to_contain_text("cannot start with")
    names = {'<b>"up", stairs': slice(0, 600), "walk": slice(900, 1500)}
    for name, part in names.items():
        page.fill("#label", name)
        page.tap("#record")
        phone.replay(times[part], rows[part])
        page.tap("#record")
    assert phone.predictions(8)
    expect(page.locator("#recorded")).to_have_text('<b>"up", stairs 0:11 · walk 0:11')
    (folder := tmp_path / "data").mkdir()
    phone.save(folder)
    phone.context.close()

    data = open_dataset(str(folder))
    prepared = data.load(data.subjects[0], Preparation(sensors=MOTION, rate=50))
    assert not check(data).problems and set(prepared.classes) == set(names)
    recorded = np.concatenate([rows[part] for part in names.values()])
    np.testing.assert_allclose(prepared.signal, recorded, atol=1e-3)


@pytest.mark.parametrize(("gyro", "commas"), [(None, 4), ([1, 2, 3], 7)])
def test_a_gyroscope_is_saved_even_if_it_wakes_up_late(browser, url, gyro, commas):
    phone = Phone(browser, url, "android")
    script = """async ([gyro]) => {
        const recording = new (await import("./recording.js")).Recording();
        recording.add({ seconds: 0, acc: [0, 0, -1], gyro: null }, "sit");
        recording.add({ seconds: 0.02, acc: [0, 0, -1], gyro }, "sit");
        return recording.file().text();
    }"""
    lines = phone.page.evaluate(script, [gyro]).splitlines()
    assert [line.count(",") for line in lines] == [commas] * 3
    phone.context.close()


def test_it_says_why_it_cannot_answer(browser, url):
    refused = Phone(browser, url, "ios", permission="denied")
    refused.page.tap("#start")
    expect(refused.page.locator("#notice")).to_contain_text("refused")
    refused.context.close()
    slow = Phone(browser, url, "android")
    slow.page.tap("#start")
    slow.replay(*samples(MOTION, 20, 10))
    expect(slow.page.locator("#notice")).to_contain_text("runs at 10 Hz")
    assert not slow.predictions(0)
    slow.context.close()


def test_a_model_of_sensors_that_phones_lack_only_records(browser, export, runtime, tmp_path):
    run = save_run(tmp_path / "run", sensors=("acc", "eda"), encoder="none")
    with hosting(export(run, tmp_path / "bundle", runtime) / "phone") as address:
        phone = Phone(browser, address, "android")
        expect(phone.page.locator("#detail")).to_contain_text("needs eda")
        phone.context.close()
