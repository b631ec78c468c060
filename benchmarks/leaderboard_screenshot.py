"""Takes the README's picture of a fresh install's site. Arguments go to `warpsmith leaderboard`.

python benchmarks/leaderboard_screenshot.py [--device H100] [--home DIR]
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

PICTURE = Path(__file__).parents[1] / "docs" / "leaderboard.png"
WIDTH, MARGIN = 1180, 16
LEAST_HEIGHT = 750


def main() -> None:
    with tempfile.TemporaryDirectory() as home, sync_playwright() as playwright:
        site = Path(home, "site")
        arguments = ["leaderboard", "--home", home, "--html", site, *sys.argv[1:]]
        subprocess.run([sys.executable, "-m", "warpsmith", *arguments], check=True)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": WIDTH, "height": LEAST_HEIGHT}, device_scale_factor=1.5)
        page.goto((site / "index.html").as_uri())
        page.locator("#problems").wait_for()
        boxes = filter(None, (card.bounding_box() for card in page.locator(".card").all()))
        ends = sorted(box["y"] + box["height"] + MARGIN for box in boxes)
        height = next((end for end in ends if end >= LEAST_HEIGHT), ends[-1])  # so that no card is cut
        page.screenshot(path=PICTURE, full_page=True, clip={"x": 0, "y": 0, "width": WIDTH, "height": height})
    print(f"Wrote {PICTURE}")


if __name__ == "__main__":
    main()
