"""Builds the site from the repository's Markdown as it is. CONTRIBUTING.md has the command."""

import dataclasses
import inspect
import re
import shutil
from pathlib import Path
from typing import Any, get_type_hints

from sphinx.application import Sphinx

import uqjax
from uqjax.data.options import DataOptions
from uqjax.evaluation.csv_predictions import ScoreFormat
from uqjax.faces.protocol import Protocol
from uqjax.options import choices_of
from uqjax.settings import Training
from uqjax.storage.text import TextFormat
from uqjax.tasks.decisions import Goals

project = html_title = "uqjax"
release = uqjax.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]

# The source is the whole repository, so that a link means what it means on GitHub.
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs/*.md", "evaluate/**/*.md"]
exclude_patterns = [".*", "build", "runs"]
myst_heading_anchors = 4
myst_enable_extensions = ["html_image"]  # Only an <img> can have a width on GitHub.
nitpicky = True

default_role = "literal"
autodoc_typehints = "none"  # They name private types, and the docstrings give the shapes.
autodoc_member_order = "bysource"
toc_object_entries_show_parents = "hide"
smartquotes_action = "D"  # Dashes alone: quotes stay as they are typed.

html_theme = "furo"
html_copy_source = html_show_copyright = False

# The functions that take the fields of these dataclasses as further keywords.
_KEYWORDS = {
    "uqjax.evaluate": (Goals, TextFormat),
    "uqjax.predict": (TextFormat,),
    "uqjax.fit": (DataOptions, Training),
    "uqjax.score": (Goals, ScoreFormat),
    "uqjax.verify": (Protocol,),
}


def add_navigation(app: Sphinx, name: str, source: list[str]) -> None:
    """Groups the pages as the README's "Manual" does. A page that it omits fails the build."""
    if name != root_doc:
        return
    manual = source[0].partition("\n## Manual\n")[2].partition("\n## ")[0]
    trees = []
    for group in manual.split("\n### ")[1:]:
        caption = group.partition("\n")[0]
        pages = re.findall(r"^- \[.*?\]\(([\w/-]+)\.md\)", group, re.MULTILINE)
        trees += ["", "```{toctree}", ":hidden:", f":caption: {caption}", *pages, "```"]
    source[0] += "\n".join(trees)


def add_title_to_results(app: Sphinx, name: str, source: list[str]) -> None:
    """An experiment's tables have no title, and no place in the navigation."""
    if name.startswith("evaluate/"):
        source[0] = f"---\norphan: true\n---\n# {Path(name).parent.name}\n\n{source[0]}"


def add_options(app: Sphinx, what: str, name: str, item: Any, _: Any, lines: list[str]) -> None:
    """Adds the help that the flags have, and a link to the named tuple that is returned."""
    if what == "class" and dataclasses.is_dataclass(item):
        lines += ["", *_option_lines(item, "param")]
    elif what == "function":
        for owner in _KEYWORDS.get(name, ()):
            lines += ["", *_option_lines(owner, "keyword")]
        result = inspect.signature(item).return_annotation
        if hasattr(result, "_fields"):
            lines += ["", f":returns: :class:`~uqjax.metrics.{result.__name__}`"]


def _option_lines(owner: Any, role: str) -> list[str]:
    lines, hints = [], get_type_hints(owner)
    for field in dataclasses.fields(owner):
        if text := field.metadata.get("help"):
            choices = ", ".join(f'`"{choice}"`' for choice in choices_of(hints[field.name]))
            lines.append(f":{role} {field.name}: {choices}{': ' if choices else ''}{text}.")
    return lines


def hide_constructor(app: Sphinx, what: str, name: str, item: Any, *_: Any) -> Any:
    """Of the classes that only `fit`, `load` or their own `empty` make."""
    is_hidden = name == "uqjax.Ensemble" or (what == "class" and hasattr(item, "empty"))
    return ("", None) if is_hidden else None


def skip_tuple_field(app: Sphinx, what: str, name: str, item: Any, *_: Any) -> bool | None:
    """The signature has them, and their own docstring is only "Alias for field number 0"."""
    return isinstance(item, type(uqjax.Gaussian.mean)) or None


def add_index_page(app: Sphinx, error: Exception | None) -> None:
    if error is None:
        shutil.copy(Path(app.outdir, f"{root_doc}.html"), Path(app.outdir, "index.html"))


def setup(app: Sphinx) -> None:
    app.connect("source-read", add_navigation)
    app.connect("source-read", add_title_to_results)
    app.connect("autodoc-process-docstring", add_options, priority=600)  # After napoleon.
    app.connect("autodoc-process-signature", hide_constructor)
    app.connect("autodoc-skip-member", skip_tuple_field)
    app.connect("build-finished", add_index_page)
