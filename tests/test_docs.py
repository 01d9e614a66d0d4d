"""The ``sh`` and ``python`` blocks of the README and the docs run as written."""

import re
import shlex
import sys
from pathlib import Path

import pandas as pd
import pytest
from support import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page):
    return re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda p: p.name)
def test_the_examples_run(cli, monkeypatch, small_members, page):
    monkeypatch.setattr(sys, "path", list(sys.path))
    for language, code in blocks(page):
        if language == "sh":
            for line in code.splitlines():
                program, command, *words = shlex.split(line)
                assert program == "riskrun"
                cli(command, *words)
        elif file := re.match(r"# (\w+\.py)\n", code):
            Path(file[1]).write_text(code)
        else:
            exec(code, {})
    sys.modules.pop("parts", None)
    if page.name == "tutorial.md":
        assert pd.read_csv("forecast/predictions.csv")["prediction"].between(5, 120).sum() == 5
        shortlist = pd.read_csv("verdict/shortlist.csv").query("risk == 'cvar_0.1'")
        assert list(shortlist["model"]) == ["run"]


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
