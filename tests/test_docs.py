"""Runs the manual's examples. `python -m tests.test_docs` redraws the guide's pictures."""

import re
import shutil
import tempfile
import textwrap
from contextlib import chdir
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).resolve().parent.parent
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(DOCS.glob("*.md"))]
BLOCK = re.compile(
    r"^(?P<skip> *<!-- needs [\w ]+ -->\n+)? *```(?P<language>\w*)\n(?P<code>.*?)^ *```$",
    re.M | re.S,
)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def read(page):
    return page.read_text(encoding="utf-8")


def run_examples(page, folder):
    # As __main__, guarded examples run, and Dask sends their functions to workers by value.
    text, namespace = read(page), {"__name__": "__main__"}
    matplotlib.use("Agg")
    try:
        for block in BLOCK.finditer(text):
            if block["language"] == "python":
                lines_before = "\n" * text.count("\n", 0, block.start("code"))
                code = compile(lines_before + textwrap.dedent(block["code"]), str(page), "exec")
                if not block["skip"]:
                    with chdir(folder):
                        exec(code, namespace)
    finally:
        plt.close("all")


def links(page):
    prose = re.sub(r"`[^`]*`", "", BLOCK.sub("", read(page)))
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", prose) if ":" not in link]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", read(page)), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_examples_run(page, tmp_path):
    run_examples(page, tmp_path)
    if page.name == "guide.md":
        shown = {Path(link).name for link in links(page) if link.endswith(".png")}
        assert shown == {picture.name for picture in tmp_path.glob("*.png")}


@each_page
def test_relative_links_resolve(page):
    for link in links(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or target.suffix != ".md" or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    assert {ROOT / link for link in links(ROOT / "README.md")} >= set(DOCS.glob("*.md"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        run_examples(DOCS / "guide.md", folder)
        for picture in Path(folder).glob("*.png"):
            shutil.copy(picture, DOCS / "images")
