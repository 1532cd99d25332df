"""Saves the top of a run's report as a small PNG, for the README. It needs chromium on PATH.

python benchmarks/report_picture.py RUN docs/report.png
"""

import argparse
import shutil
from io import BytesIO
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

WIDTH, MOST_HEIGHT, MOST_BYTES = 900, 900, 150_000
QUIET = "--no-first-run", "--disable-background-networking", "--disable-component-update"


def photograph(report):
    """Down to the end of the first table, so that no line is cut in half."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        page = browser.new_page(
            viewport={"width": WIDTH, "height": MOST_HEIGHT}, device_scale_factor=2
        )
        page.goto(report.resolve().as_uri())
        box = page.locator("table, #training").first.bounding_box()
        height = min(box["y"] + box["height"] + 4, MOST_HEIGHT)
        return page.screenshot(clip={"x": 0, "y": 0, "width": WIDTH, "height": height})


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run", type=Path)
    parser.add_argument("picture", type=Path)
    given = parser.parse_args()
    picture = Image.open(BytesIO(photograph(given.run / "report.html"))).convert("RGB")
    # This method keeps rare colours, such as the baseline's marks.
    picture.quantize(64, Image.Quantize.MAXCOVERAGE).save(given.picture, "PNG", optimize=True)
    size = given.picture.stat().st_size
    print(f"{given.picture}: {picture.width} by {picture.height}, {size / 1000:.0f} KB")
    if size > MOST_BYTES:
        raise SystemExit(f"That is over {MOST_BYTES // 1000} KB.")


if __name__ == "__main__":
    main()
