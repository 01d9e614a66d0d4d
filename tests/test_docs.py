"""The ``sh`` and ``python`` blocks of the README and the docs run as written."""

import re
import shlex
import sys
from pathlib import Path

import pandas as pd
import pytest
from lightgbm import LGBMRegressor
from support import ROOT, houses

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
    if page.name == "README.md":
        tested = pd.read_csv("sweep/summary.csv").query("split == 'test'")
        worst = tested.set_index("trained_under")["worst_group_accuracy"]
        assert worst["mean"] == 0 and worst["group_max"] >= 0.76
    if page.name == "tutorial.md":
        assert pd.read_csv("forecast/predictions.csv")["prediction"].between(5, 120).sum() == 5
        shortlist = pd.read_csv("verdict/shortlist.csv").query("risk == 'cvar_0.1'")
        assert list(shortlist["model"]) == ["run"]
        assert pd.read_csv("why/slices.csv")["slice"].str.contains("rain").any()
        window = pd.read_csv("promised/predictions.csv")
        assert (window["upper"] - window["lower"]).between(2, 60).sum() == 5


def test_the_readmes_table_workflow_runs(cli, small_members):
    """The files that it names are the reader's own, so they are made here."""
    text = (ROOT / "README.md").read_text("utf-8")
    (block,) = re.findall(r"^```text\n(riskrun train dataset=table.*?)^```", text, re.S | re.M)
    train, assess, control, predict = (shlex.split(line)[1:] for line in block.splitlines())
    table, new = houses(500), houses(20, seed=1)
    table.to_csv("houses.csv", index=False)
    new.drop(columns="price").to_csv("new_houses.csv", index=False)
    cli(*train, "plots=false")

    table.index = pd.RangeIndex(1, len(table) + 1, name="id")
    y, x = table.pop("price"), table.astype({"town": "category"})
    fitted = pd.read_csv("run/splits.csv", index_col="id")["split"].sort_index() == "train"
    rival = LGBMRegressor(n_jobs=1, verbose=-1).fit(x[fitted], y[fitted])
    x[~fitted].assign(prediction=rival.predict)[["prediction"]].to_csv("lightgbm.csv")
    cli(*assess, "plots=false")
    cli(*control, "plots=false")
    cli(*predict)

    (risks,), (forecast,) = (Path().glob(f"outputs/*/{n}.csv") for n in ("risks", "predictions"))
    assert set(pd.read_csv(risks)["model"]) == {"run", "lightgbm"}
    assert (pd.read_csv(forecast)["prediction"] - new["price"]).std() < 0.1 * new["price"].std()
    assert (
        new["price"].between(*pd.read_csv(forecast)[["lower", "upper"]].T.to_numpy()).mean() > 0.7
    )


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[.*?\]\(docs/(\w+\.md)\)", PAGES[0].read_text("utf-8"), re.M)
    assert sorted(listed) == [page.name for page in PAGES[1:]]


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
