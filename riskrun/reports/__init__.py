"""Results as text, tables, plots and pages.

``report.Report`` is the one format: a list of sections, which it renders for the terminal, as HTML,
and as Markdown or LaTeX. ``tables``, ``wording``, ``contenders`` and ``plots`` make the sections'
contents. Each other module says what one command shows.
"""
