"""The Python blocks of each page run, top to bottom in one namespace."""

import re

import pytest
from support.paths import ROOT

_BLOCK = re.compile(r"^(<!-- not run -->\s*)?```python\n(.*?)^```", re.M | re.S)


def blocks_of(text):
    """Each block, after enough empty lines that a traceback gives its line in the page."""
    found = [block for block in _BLOCK.finditer(text) if not block[1]]
    return ["\n" * text.count("\n", 0, block.start(2)) + block[2] for block in found]


_PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]


@pytest.mark.parametrize(
    "page", [page for page in _PAGES if blocks_of(page.read_text("utf-8"))], ids=lambda p: p.name
)
def test_page_runs(page, tmp_path, monkeypatch):
    if "import onnxruntime" in page.read_text("utf-8"):
        pytest.importorskip("onnxruntime")  # which comes late to a new Python
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    namespace = {"__name__": "__main__"}
    for block in blocks_of(page.read_text("utf-8")):
        exec(compile(block, str(page), "exec"), namespace)


def test_only_unmarked_python_blocks_are_found():
    text = "```python\na\n```\n<!-- not run -->\n\n```python\nb\n```\n```sh\nc\n```\n"
    assert blocks_of(text) == ["\na\n"]


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_a_heading():
    links = [
        (page.parent / path if path else page, anchor)
        for page in _PAGES
        for path, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text("utf-8"))
    ]
    assert len(links) > 50
    assert [path for path, _ in links if not path.exists()] == []
    assert [(path, name) for path, name in links if name and name not in anchors_of(path)] == []


def test_every_page_that_the_code_names_exists():
    folders = "src", "scripts", "examples", "benchmarks"
    files = [path for folder in folders for path in (ROOT / folder).rglob("*.py")]
    text = "".join(path.read_text("utf-8") for path in [*files, ROOT / "Makefile"])
    named = set(re.findall(r"\bdocs/[\w/-]+\.md\b", text))
    assert named
    assert [name for name in named if not (ROOT / name).exists()] == []


def test_every_module_that_the_manual_names_exists():
    text = "".join(page.read_text("utf-8") for page in _PAGES)
    named = set(re.findall(r"`(\w+/[\w/]*(?:\.py|\.txt|\.sh)?)`", text)) - {"dist/", "build/site"}
    paths = {name for name in named if name.endswith("/") or "." in name}
    assert len(paths) > 30
    folders = ROOT, ROOT / "src" / "anyboost"
    assert [path for path in paths if not any((one / path).exists() for one in folders)] == []
