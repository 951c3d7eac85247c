"""The manual as a site: sphinx-build -W docs site"""

import re
from importlib.metadata import version as installed_version
from pathlib import Path

from sphinx.application import Sphinx

project, release = "bayes_sysid", installed_version("bayes-sysid")
copyright = author = "the bayes_sysid project"

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]
myst_heading_anchors = 3
templates_path = ["_templates"]

default_role = "code"
add_module_names = False
autodoc_member_order = "bysource"
autodoc_typehints = "none"
napoleon_custom_sections = [("Attributes", "params_style")]
napoleon_use_param = napoleon_use_rtype = napoleon_attr_annotations = False

html_theme = "sphinx_book_theme"
html_title = project
html_static_path, html_css_files = ["_static"], ["manual.css"]
html_theme_options = {
    "use_download_button": False,
    "use_fullscreen_button": False,
    "navbar_persistent": [],
}
html_copy_source = False


def lead_with_the_readme(app: Sphinx, page: str, source: list[str]) -> None:
    """The site's first page is the README, whose links start one folder higher, with the hidden contents after it."""
    if page == "index":
        readme = (Path(app.srcdir).parent / "README.md").read_text(encoding="utf-8")
        source[0] = readme.replace("](docs/", "](") + "\n".join(
            re.findall(r"```.*?```", source[0], re.DOTALL)
        )


def drop_field_numbers(
    app: Sphinx, what: str, name: str, obj: object, options: object, lines: list[str]
) -> None:
    """Python documents each field of a named tuple by its position."""
    lines[:] = [line for line in lines if not line.startswith("Alias for field number")]


def drop_private_fields(
    app: Sphinx,
    what: str,
    name: str,
    obj: object,
    options: object,
    signature: str | None,
    returns: str | None,
) -> tuple[str | None, str | None]:
    """A dataclass takes even its private fields as arguments."""
    return signature and re.sub(r", _\w+=\w+", "", signature), returns


def setup(app: Sphinx) -> None:
    app.connect("source-read", lead_with_the_readme)
    app.connect("autodoc-process-docstring", drop_field_numbers)
    app.connect("autodoc-process-signature", drop_private_fields)
