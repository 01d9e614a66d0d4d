"""The ``sh`` and ``python`` blocks of the README and the docs run, and their links lead somewhere.

A page's blocks run in order, in one folder. ``INPUTS`` writes small files under the names that the
page uses. A command that needs a download, a GPU or a cluster only has its keys checked.
"""

import json
import re
import shlex
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from backbone_support import save_vit
from lightgbm import LGBMRegressor
from support import ROOT, houses, make_images
from text_support import reviews, save_bert

from riskrun.commands import load_command

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
#: The commands that cannot run offline on one CPU.
KEYS_ONLY = re.compile(r"^torchrun|riskrun figures|cifar10|resnet|gpt2|MLflow|waterbirds")
#: Keys that shorten a command with this word in it. They win over the page's own.
SHORTER = {
    "dataset.path=adult.csv": "epochs=2",
    "dataset.path=hours.csv": "epochs=2",
    "dataset.path=visits.csv": "epochs=2",
    "trials=20": "trials=2 epochs=2 seed=0 risks=[mean]",
    "dataset.folds=5": "dataset.folds=2 model.folds=2 model.members=[linear]",
    "dataset.root=birds": "model.folds=2",
    "dataset.text=text": "dataset.train_size=60",
    "experiment=finetune": "epochs=1",
}


def save(**tables):
    for name, table in tables.items():
        table.to_csv(f"{name}.csv", index=False)


def save_houses():
    save(houses=houses(500), new_houses=houses(20, seed=1).drop(columns="price"))
    save(week1=houses(100, seed=2), week2=houses(100, seed=3))
    save(errors=pd.DataFrame({"loss": np.random.default_rng(0).exponential(0.9, 200)}))


def save_lightgbm_predictions():
    table = houses(500).astype({"town": "category"})
    table.index = pd.RangeIndex(1, len(table) + 1, name="id")
    y, x = table.pop("price"), table
    fitted = pd.read_csv("run/splits.csv", index_col="id")["split"].sort_index() == "train"
    rival = LGBMRegressor(n_jobs=1, verbose=-1).fit(x[fitted], y[fitted])
    x[~fitted].assign(prediction=rival.predict)[["prediction"]].to_csv("lightgbm.csv")


def save_tables():
    """One regression problem, under each table's own column names."""
    table = houses(200)
    save(
        adult=loans(200).assign(income=lambda rows: rows["income"] > 0),
        bike=table.rename(columns={"price": "cnt"}).assign(casual=0, registered=0, instant=0),
        concrete=table.rename(columns={"price": "strength"}),
        hours=table.rename(columns={"price": "rides"}).assign(day=np.arange(200) // 2),
        visits=table.rename(columns={"price": "cost"}).assign(patient=np.arange(200) % 40),
    )


def loans(n, seed=1):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(n, 2)), columns=["income", "debt"])
    table["age"], table["sex"] = rng.integers(18, 80, n), rng.choice(["f", "m"], n)
    table["region"] = rng.choice(["north", "south"], n)
    return table.assign(defaults=table["debt"] - table["income"] + rng.normal(0, 0.4, n) > 1)


def save_loans():
    table = loans(1000).rename_axis("id").reset_index()
    target = table.pop("defaults").astype(int)
    chance = 1 / (1 + np.exp(4 * (1 + table["income"] - table["debt"])))
    losses = pd.DataFrame({"loss": (chance - target) ** 2})
    save(
        october=loans(500, seed=2),
        customers=table.assign(target=target),
        scores=table[["id"]].assign(target=target, probability=chance),
        results=table.join(losses),
        september_losses=losses[:500],
        october_losses=losses[500:],
    )


def save_runs_to_explain(cli):
    save(loans=loans(1500, seed=3))
    train = "train dataset=table dataset.path=loans.csv dataset.target=defaults optimizer=exact"
    for run, more in {"run": "", "old_run": "dataset.drop=[debt]", "new_run": ""}.items():
        cli(f"{train} dataset.val_fraction=0.2 plots=false {more} output_dir={run}")


def save_logs():
    """Two models' logs, as lm-evaluation-harness and Inspect write them."""
    for model, skill in {"small": 0.5, "large": 0.8}.items():
        right = dict(enumerate((np.random.default_rng(0).random(80) < skill).tolist()))
        Path("logs", model).mkdir(parents=True)
        rows = [{"doc_id": k, "filter": "none", "acc": float(ok)} for k, ok in right.items()]
        log = Path("logs", model, "samples_quiz_2025-01-01T00-00-00.000000.jsonl")
        log.write_text("\n".join(json.dumps(row | {"metrics": ["acc"]}) for row in rows))
        with zipfile.ZipFile(f"{model}.eval", "w") as archive:
            header = {"version": 2, "status": "success", "eval": {"task": "quiz", "model": model}}
            archive.writestr("header.json", json.dumps(header))
            for k, ok in right.items():
                sample = {"id": k, "epoch": 1, "input": f"Question {k}", "target": "yes"}
                sample["scores"] = {"model_graded_qa": {"value": "C" if ok else "I"}}
                sample["metadata"] = {"category": "ab"[k % 2]}
                archive.writestr(f"samples/{k}_epoch_1.json", json.dumps(sample))


def save_images_and_texts():
    """A local folder wins over a Hugging Face name, so tiny networks can take those names."""
    make_images(Path("birds"), ["gull", "wren"], 12)
    make_images(Path("new_birds"), ["."], 2)
    tickets = reviews(100)[["review", "mood"]].set_axis(["text", "topic"], axis=1)
    save(tickets=tickets, new_tickets=tickets[["text"]][:5])
    save_vit("facebook/dinov2-small")
    save_bert("sentence-transformers/all-MiniLM-L6-v2")


INPUTS = {
    "README.md": save_houses,
    "assessment.md": save_logs,
    "control.md": lambda: (save_loans(), save_houses()),
    "data.md": save_tables,
    "explain.md": save_loans,
    "pretrained.md": save_images_and_texts,
    "shipping.md": save_houses,
    "sweeps.md": save_tables,
    "tables.md": lambda: save(houses=houses()),
    "training.md": save_tables,
}


def blocks(page, languages="sh|python"):
    return re.findall(rf"^```({languages})\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)


def run_command(cli, line, plots):
    words = shlex.split(line, comments=True)
    if "riskrun" not in words:  # make, pip or mlflow
        return
    command, *words = words[words.index("riskrun") + 1 :]
    declared = load_command(command).keys
    if KEYS_ONLY.search(line) and command == "train":
        cli(command, *words, "--cfg", "job")
    elif KEYS_ONLY.search(line):
        assert {word.partition("=")[0] for word in words if "=" in word} <= {*declared, "dataset"}
    else:
        if "predictions=lightgbm.csv" in words:
            save_lightgbm_predictions()
        words += [key for word in words for key in SHORTER.get(word, "").split()]
        cli(command, *words, *["plots=false"] * ("plots" in declared and not plots))


#: Hugging Face's Trainer cannot use the simulated GPU.
MARKS = {"risks.md": [pytest.mark.on_cpu]}


@pytest.mark.parametrize(
    "page", [pytest.param(p, id=p.name, marks=MARKS.get(p.name, [])) for p in PAGES if blocks(p)]
)
def test_the_examples_run(cli, monkeypatch, small_members, page):
    monkeypatch.setattr(sys, "path", list(sys.path))
    INPUTS.get(page.name, lambda: None)()
    if page.name == "explain.md":
        save_runs_to_explain(cli)
    for language, code in blocks(page):
        if language == "sh":
            for line in code.replace("\\\n", " ").splitlines():
                run_command(cli, line, plots=page.name == "tutorial.md")
        elif file := re.match(r"# (\w+\.py)\n", code):
            Path(file[1]).write_text(code)
        else:
            exec(code, {})
    sys.modules.pop("parts", None)
    if page.name == "README.md":
        check_readme()
    if page.name == "tutorial.md":
        check_tutorial()


def check_readme():
    tested = pd.read_csv("sweep/summary.csv").query("split == 'test'")
    worst = tested.set_index("trained_under")["worst_group_accuracy"]
    assert worst["mean"] == 0 and worst["group_max"] >= 0.76

    (risks,), (forecast,) = (Path().glob(f"outputs/*/{n}.csv") for n in ("risks", "predictions"))
    assert set(pd.read_csv(risks)["model"]) == {"run", "lightgbm"}
    prices, forecast = houses(20, seed=1)["price"], pd.read_csv(forecast)
    assert (forecast["prediction"] - prices).std() < 0.1 * prices.std()
    assert prices.between(forecast["lower"], forecast["upper"]).mean() > 0.7
    assert Path("shipped/model.onnx").exists()
    assert pd.read_csv("watch/monitor.csv")[["examples", "limit"]].values.tolist() == [[100, 0.1]]


def check_tutorial():
    assert pd.read_csv("forecast/predictions.csv")["prediction"].between(5, 120).sum() == 5
    shortlist = pd.read_csv("verdict/shortlist.csv").query("risk == 'cvar_0.1'")
    assert list(shortlist["model"]) == ["run"]
    assert pd.read_csv("why/slices.csv")["slice"].str.contains("rain").any()
    window = pd.read_csv("promised/predictions.csv")
    assert (window["upper"] - window["lower"]).between(2, 60).sum() == 5


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_no_command_hides_in_a_block_that_does_not_run(page):
    for _, text in blocks(page, "text"):
        assert not re.search(r"^(riskrun|torchrun) ", text, re.M)


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[.*?\]\(docs/(\w+\.md)\)", PAGES[0].read_text("utf-8"), re.M)
    assert sorted(listed) == [page.name for page in PAGES[2:]]


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
