"""Makes one of the README's pictures from an HTML report: its flame graph, or else its top.

usage: ./dev python docs/picture/picture.py report.html
"""

import shutil
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

WIDTH = 1200

with sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    page = browser.new_page(viewport={"width": WIDTH, "height": 800})
    page.goto(Path(sys.argv[1]).resolve().as_uri())
    if (flame := page.locator("figure:has(.flame)")).count():
        flame.screenshot(path=Path(__file__).with_name("flame.png"))
    else:
        bottom = page.evaluate("document.querySelector('.stacks').getBoundingClientRect().bottom")
        page.screenshot(
            path=Path(__file__).with_name("report.png"),
            clip={"x": 0, "y": 0, "width": WIDTH, "height": bottom + 12},
        )
