"""Regenerate the screenshots in docs/images: `python -m benchmarks.dashboard_pictures`.

They show the demo, and the example notebook's store for the views that need several systems or human labels.
"""

import io
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import nbformat
from PIL import Image
from playwright.sync_api import Browser

from evaldash.api.workspace import DEFAULT_STORE_DIRECTORY
from evaldash.demo import events
from evaldash.demo.workspace import build_demo
from tests.dashboard.browser_driver import Tab, launch_chromium, start_server

OUTPUT_DIRECTORY = Path(__file__).parents[1] / "docs" / "images"
NOTEBOOK_PATH = OUTPUT_DIRECTORY.parent / "examples" / "rank-and-audit.ipynb"
PALETTE_SIZE = 256
MIN_VIEWPORT_HEIGHT = 900  # in pixels


class Screenshot(NamedTuple):
    """A view to capture. If `parameters` select an item, only the item's dialog is captured."""

    path: str
    parameters: dict[str, str]
    height: int = MIN_VIEWPORT_HEIGHT  # the maximum, in pixels
    container_text: str | None = None  # if set, only the innermost container with this text is captured


RAG_SUITE = {"suite": events.RAG_SUITE}
REGRESSED_RUN = RAG_SUITE | {"candidate": events.REGRESSED_PULL_REQUEST_RUN}
DEMO_SCREENSHOTS = {
    "overview": Screenshot("/", {}),
    "compare": Screenshot("/compare", REGRESSED_RUN, height=844),
    "compare-item": Screenshot("/compare", REGRESSED_RUN | {"item": "refunds-001"}, height=560),
    "sign-off": Screenshot("/sign-off", RAG_SUITE),
    "drift": Screenshot("/drift", {"suite": events.SAFETY_SUITE, "alarm": events.COLLAPSE_RUN}),
    "drift-buckets": Screenshot("/drift", RAG_SUITE | {"view": "buckets"}, height=660),
    "items": Screenshot("/items", RAG_SUITE),
    "item": Screenshot("/items", RAG_SUITE | {"item": "billing-002"}),
    "plan": Screenshot("/plan", RAG_SUITE, height=728),
}
NOTEBOOK_SCREENSHOTS = {
    "systems": Screenshot("/systems", {}, height=1130),
    "corrected": Screenshot(
        "/compare",
        {"system": "small", "candidate": "small", "baseline": "large"},
        container_text="Corrected by human labels",
    ),
}


def capture_screenshot(tab: Tab, screenshot: Screenshot) -> Image.Image:
    """Open the view `screenshot` in `tab`, and return it cropped and reduced to a palette."""
    page = tab.open_page(screenshot.path, **screenshot.parameters).page
    if screenshot.container_text:
        target = page.get_by_test_id("stVerticalBlock").filter(has_text=screenshot.container_text).last
    elif "item" in screenshot.parameters:
        target = page.get_by_role("dialog")
    else:
        target = page
    image = Image.open(io.BytesIO(target.screenshot(animations="disabled"))).convert("RGB")
    cropped_image = image.crop((0, 0, image.width, min(image.height, screenshot.height)))
    return cropped_image.quantize(PALETTE_SIZE, method=Image.Quantize.MAXCOVERAGE, kmeans=2)


def save_screenshots(browser: Browser, directory: Path, screenshots: dict[str, Screenshot]) -> None:
    """Serve the workspace in `directory`, and save each of `screenshots` under its name."""
    with start_server(directory) as server:
        for name, screenshot in screenshots.items():
            tab = Tab(browser, server, height=max(screenshot.height, MIN_VIEWPORT_HEIGHT))
            capture_screenshot(tab, screenshot).save(OUTPUT_DIRECTORY / f"{name}.png", optimize=True)
            tab.context.close()


def build_notebook_store(directory: Path) -> None:
    """Run the example notebook, and copy its store into the workspace in `directory`."""
    cells = nbformat.read(NOTEBOOK_PATH, as_version=4).cells
    *sources, cleanup_source = [cell.source for cell in cells if cell.cell_type == "code"]
    namespace: dict[str, Any] = {}
    exec("\n".join(sources), namespace)
    Path(namespace["store_directory"].name).copy(directory / DEFAULT_STORE_DIRECTORY)
    exec(cleanup_source, namespace)


def main() -> None:
    with launch_chromium() as browser:
        for build_workspace, screenshots in [
            (build_demo, DEMO_SCREENSHOTS),
            (build_notebook_store, NOTEBOOK_SCREENSHOTS),
        ]:
            with tempfile.TemporaryDirectory() as directory:
                build_workspace(Path(directory))
                save_screenshots(browser, Path(directory), screenshots)


if __name__ == "__main__":
    main()
