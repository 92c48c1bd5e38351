"""MkDocs hooks. The site is laid out as the repository is, so that a link works in both."""

import posixpath
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel
from reference import reference_pages

ROOT = Path(__file__).parents[2]
_LINK = re.compile(r"(?<=\]\()[\w./-]+(?=\))")
_PATTERNS = "README.md", "CHANGELOG.md", "examples/*.md", "docs/**/*.*", "scripts/site/*.css"


def on_files(files: Files, config: MkDocsConfig) -> Files:
    found = [file for file in files if file.src_dir != config.docs_dir]  # the theme's
    paths = [path.relative_to(ROOT).as_posix() for one in _PATTERNS for path in ROOT.glob(one)]
    pages, sources = sorted(path for path in paths if path.endswith(".md")), set[str]()
    found += [File(path, str(ROOT), config.site_dir, False) for path in set(paths) - set(pages)]
    for page in pages:
        text = _link_to_listings(page, sources)
        found.append(File.generated(config, page, content=text))
    for path in sources:
        text = f"# {path}\n\n````{Path(path).suffix[1:]}\n{(ROOT / path).read_text('utf-8')}\n````"
        hidden = InclusionLevel.NOT_IN_NAV
        found.append(File.generated(config, f"{path}.md", content=text, inclusion=hidden))
    reference = {f"api/{name}.md": text for name, text in reference_pages().items()}
    found += [File.generated(config, path, content=text) for path, text in reference.items()]

    assert config.nav is not None
    unlisted = [page for page in pages if repr(page) not in repr(config.nav)]
    config.nav[-1:-1] = [{"More": unlisted}] * bool(unlisted) + [{"API reference": [*reference]}]
    return Files(found)


def _link_to_listings(page: str, sources: set[str]) -> str:
    """The page, with each link to a source file turned to its listing and noted in `sources`."""

    def turn(link: re.Match[str]) -> str:
        path = posixpath.normpath(posixpath.join(posixpath.dirname(page), link[0]))
        if path.startswith("docs/") or path.endswith(".md") or not (ROOT / path).is_file():
            return link[0]
        sources.add(path)
        return f"{link[0]}.md"

    return _LINK.sub(turn, (ROOT / page).read_text("utf-8"))
