"""One ``Report`` as terminal text, as a page, and as Markdown and LaTeX."""

from pathlib import Path

import pandas as pd
from PIL import Image

from riskrun.reports.report import (
    Answers,
    Folded,
    NumberedList,
    Paragraph,
    Picture,
    Report,
    Warnings,
)
from riskrun.reports.tables import TextTable

MARKUP = "<b>&_x|$"


def every_section(text):
    Image.new("RGB", (100, 10)).save("plot.png")
    table = TextTable(text, [text, "b"], [[text, text]], {(0, 1)}, [text], name="first")
    return [
        Answers({text: text}),
        Paragraph(text, lead=text),
        Warnings([text, Paragraph(text, lead=text)]),
        NumberedList([text], text),
        NumberedList([text], code=True),
        Picture(text, text, Path("plot.png")),
        Folded(text, [table]),
    ]


def test_a_users_text_stays_text_in_every_form():
    report = Report(every_section(MARKUP), MARKUP, [MARKUP])
    report.write_page(Path())
    report.write_tables(Path())
    page = Path("report.html").read_text("utf-8")
    assert page.startswith("<!doctype html>") and "<b>" not in page and "&amp;lt;" not in page
    assert "<dd>&lt;b&gt;&amp;_x|$</dd>" in page and 'width="64"' in page
    assert r"| \<b\>\&\_x\|\$ | **\<b\>\&\_x\|\$** |" in Path("tables.md").read_text("utf-8")
    escaped = r"\textless{}b\textgreater{}\&\_x\textbar{}\$"
    assert rf"{escaped} & \textbf{{{escaped}}}" in Path("tables/first.tex").read_text("utf-8")


def test_the_terminal_has_neither_pictures_nor_folded_sections():
    assert Report(every_section("a")).text() == "a  a\n\na\n\na\n\na\n\na\n  1. a\n\n  1. a"


def test_empty_sections_are_left_out():
    empty = [Answers({}), Paragraph(""), Warnings([]), NumberedList([]), TextTable("t", ["a"], [])]
    report = Report([*empty, Folded("more", empty)])
    assert report.text() == "" and report.html() == Report([]).html()


def test_a_frame_has_its_text_flush_left_and_its_floats_rounded():
    table = TextTable.from_frame(pd.DataFrame({"count": [7], "model": ["a"], "mean": [1 / 3]}))
    assert table.aligned() == "count  model    mean\n-----  -----  ------\n    7  a      0.3333"
