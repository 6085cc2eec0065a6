"""Runs each page's examples in turn. With LWOT_KEEP_PICTURES=1, their pictures replace those in
docs/images."""

import os
import re
import shutil
from pathlib import Path

import matplotlib
import pytest

import lwot.cli

matplotlib.use("agg")

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks_of(page):
    """Only the walkthrough's commands need nothing but what comes before them."""
    kinds = "python|sh|toml|csv" if page.stem == "walkthrough" else "python"
    return re.findall(rf"```({kinds})\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", list(filter(blocks_of, PAGES)), ids=lambda page: page.name)
@pytest.mark.filterwarnings("error::lwot.errors.ConvergenceWarning")
def test_examples_run(page, run):
    for panel, copy in (("C0.npz", "old.npz"), ("C2.npz", "new.npz")):
        shutil.copy(Path(lwot.cli.__file__).with_name("demo_data") / panel, copy)
    names = {}
    for kind, code in blocks_of(page):
        if kind == "python":
            exec(code, names)
        elif kind in ("toml", "csv"):
            Path({"toml": "panel.toml", "csv": "rig.csv"}[kind]).write_text(code, "utf-8")
        else:
            said = [run(line.removeprefix("lwot ").replace("'", "")) for line in code.splitlines()]
    if page.stem == "walkthrough":
        assert re.search(r"Damage found.\nIn record 2026-04-06, of 2026-04-06: x (9[5-9]|10[0-5])", said[-1])
    for picture in re.findall(r'savefig\(\s*"(.*?)"', page.read_text("utf-8")):
        assert f"(images/{picture})" in page.read_text("utf-8")
        if os.environ.get("LWOT_KEEP_PICTURES"):
            shutil.copy(picture, ROOT / "docs" / "images")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]
