"""MkDocs hooks that add the repository's own pages, its pictures and the API reference to the manual in docs/."""

import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]
PAGES = {"README.md": "index.md", "CHANGELOG.md": "changelog.md", "CONTRIBUTING.md": "contributing.md"}
PAGES |= {"LICENSE": "licence.md"}
REFERENCE = "reference.md"


def _read(name):
    return (ROOT / name).read_text(encoding="utf-8")


def on_config(config):
    """The pages come in the order of the README's table, so one that it lacks fails the build."""
    table = _read("README.md").partition("\n## Manual\n")[2]
    manual = list(dict.fromkeys(re.findall(r"\]\(docs/([\w-]+\.md)", table)))
    manual.insert(manual.index("api.md") + 1, REFERENCE)
    config.nav = [{"Start": "index.md"}, *manual, *list(PAGES.values())[1:]]


def on_files(files, config):
    names = re.findall(r"^from (\S+) import (\w+) as", _read("src/napari_mmreg/__init__.pyi"), re.MULTILINE)
    entries = "\n\n".join(f"::: napari_mmreg{module}.{name}" for module, name in names)
    start = "# API reference\n\nEvery public name, from its docstring. [The Python API](api.md) shows them in use."
    files.append(File.generated(config, REFERENCE, content=f"{start}\n\n{entries}\n"))
    for name, page in PAGES.items():
        files.append(File.generated(config, page, content=_read(name)))
    for picture in sorted((ROOT / "resources").iterdir()):
        files.append(File.generated(config, f"resources/{picture.name}", abs_src_path=str(picture)))


def on_page_markdown(markdown, **_):
    """Links are written to work in the repository. In the site all pages lie in one folder."""
    return re.sub(r"\]\((?:docs/|\.\./)?([\w./-]+)", lambda link: f"]({PAGES.get(link[1], link[1])}", markdown)
