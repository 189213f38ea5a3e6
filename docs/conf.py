"""Sphinx settings."""

import sklearn_metro

project = "sklearn_metro"
release = sklearn_metro.__version__
author = copyright = "the sklearn_metro developers"

extensions = [
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "numpydoc",
    "sphinx_gallery.gen_gallery",
]
exclude_patterns = ["_build"]
templates_path = ["_templates"]
html_theme = "pydata_sphinx_theme"
html_title = project
html_sidebars = {
    "architecture": [],
    "changelog": [],
    "getting_started": [],
    "index": [],
}
html_static_path = ["_static"]
html_css_files = ["site.css"]
html_show_sourcelink = False
toc_object_entries_show_parents = "hide"

autodoc_typehints = "none"
numpydoc_show_class_members = False

sphinx_gallery_conf = {
    "examples_dirs": "../examples",
    "gallery_dirs": "auto_examples",
    "subsection_order": [
        f"../examples/{section}"
        for section in (
            "start",
            "imbalanced",
            "labels",
            "experts",
            "networks",
            "theory",
        )
    ],
    "ignore_pattern": r"demo\.py",
    "download_all_examples": False,
}
