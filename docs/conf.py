"""Sphinx's settings for the manual. build.py runs Sphinx."""

project = "cupria"
extensions = ["myst_parser"]
# Anchors are named as on GitHub, so one link serves both.
myst_heading_anchors = 4
# Options such as --arch keep their dashes.
smartquotes = False
highlight_language = "text"

html_theme = "furo"
html_title = "cupria"
html_copy_source = False
html_show_copyright = False
html_use_index = False
