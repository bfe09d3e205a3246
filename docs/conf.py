"""Sphinx's settings. The build needs no network, and executes no notebook."""

from importlib.metadata import version as installed
from pathlib import Path

project = "NetworkVI"
author = "The NetworkVI developers"
copyright = author
version = release = installed("networkvi")

extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]
templates_path = ["_templates"]
exclude_patterns = ["_build", "**.ipynb_checkpoints"]
default_role = "literal"

myst_enable_extensions = ["amsmath", "colon_fence", "dollarmath"]
myst_heading_anchors = 3
nb_execution_mode = "off"
nb_merge_streams = True

autodoc_member_order = "bysource"
autodoc_typehints = "description"
autodoc_typehints_description_target = "documented_params"
napoleon_google_docstring = False
napoleon_custom_sections = [("Attributes", "params_style")]

html_theme = "sphinx_book_theme"
html_title = project
html_static_path = ["_static"]
html_css_files = ["custom.css"]
html_theme_options = {"navigation_with_keys": False}


def _keep_prose(app, what, name, obj, options, lines):
    """Keep napoleon from reading a `Returns` section, or a property's words before a colon, as types."""
    if what == "property" and lines and ": " in lines[0]:
        lines[0] = f": {lines[0]}"
    headings = [at for at, below in enumerate(lines[1:]) if set(below) == {"-"}]
    for start, end in zip(headings, [*headings[1:], len(lines)], strict=False):
        if lines[start] == "Returns":
            body = [f"    {line}".rstrip() for line in lines[start + 2 : end]]
            lines[start:end] = ["", ":returns:", *body]
            break


def _keep_figures_in_build(app):
    """myst-nb would unpack the notebooks' figures beside the build folder, among the sources."""
    folder = str(Path(app.doctreedir) / "notebooks")
    app.env.mystnb_config = app.env.mystnb_config.copy(output_folder=folder)


def setup(app):
    """Run the first hook before napoleon's, and the second after myst-nb's."""
    app.connect("autodoc-process-docstring", _keep_prose, priority=100)
    app.connect("builder-inited", _keep_figures_in_build, priority=900)
