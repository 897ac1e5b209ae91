"""Sphinx's settings for `make docs`. Its source is the checkout, so the pages' links hold as they are."""

import sys
from pathlib import Path

import holdall

sys.path.append(str(Path(__file__).parent))

project = html_title = "Holdall"
release = holdall.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "manual"]
include_patterns = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs/*.md", "docs/site/*.rst"]
# Sphinx would otherwise walk through them.
exclude_patterns = [".*", "build*", "dist", "gpu-bundle"]
root_doc = "README"
default_role = "literal"
myst_heading_anchors = 3
autodoc_default_options = {"members": True}
autodoc_member_order = "bysource"
napoleon_use_ivar = True
html_theme = "furo"
html_copy_source = html_show_copyright = False
