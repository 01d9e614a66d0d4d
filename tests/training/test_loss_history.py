"""``history``: the losses that the steps computed, and the examples that they single out."""

import copy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from support import interrupting_loss
from torch import nn
from torch.nn import functional

import riskrun

GENERATOR = torch.Generator().manual_seed(0)
X, Y = torch.randn(40, 4, generator=GENERATOR), torch.arange(40) % 3


@pytest.mark.parametrize("loss", ["auto", {"label_smoothing": 0.3}], ids=str)
@pytest.mark.parametrize("chunk_size", [9, 40])
def test_a_row_has_the_plain_losses_that_its_epoch_stepped_on(loss, chunk_size):
    model = nn.Linear(4, 3)
    first = functional.cross_entropy(copy.deepcopy(model)(X), Y, reduction="none").detach()
    keys = {"loss": loss, "chunk_size": chunk_size, "batch_size": "full", "tail": 0.1}
    result = riskrun.train(model, (X, Y), epochs=5, lr=2, history=True, **keys)
    history, hardest = result.history, result.hardest.set_index("id").sort_index()
    np.testing.assert_allclose(history[0], first, rtol=1e-5)
    np.testing.assert_allclose(history.mean(1), result.metrics["mean"][:5], rtol=1e-5)
    np.testing.assert_allclose(hardest["mean_loss"], history.mean(0), rtol=1e-5)
    in_tail = history >= np.sort(history)[:, [-4]]
    np.testing.assert_allclose(hardest["tail_share"], in_tail.mean(0))
    assert result.hardest["mean_loss"].is_monotonic_decreasing


@pytest.mark.on_cpu
def test_an_interrupted_run_has_the_same_history(caplog):
    def run(name, interrupt_at=None):
        loss = interrupting_loss(interrupt_at)
        torch.manual_seed(0)
        keys = {"epochs": 4, "batch_size": 8, "plots": False, "risks": ["mean"], "history": True}
        riskrun.train(nn.Linear(4, 3), (X, Y), loss=loss, output_dir=name, resume=True, **keys)
        return np.load(f"{name}/history.npy")

    whole = run("whole")
    assert whole.shape == (4, 40) and np.isfinite(whole).all()
    for name in ("cut", "lost"):
        with pytest.raises(KeyboardInterrupt):
            run(name, interrupt_at=13)  # in the third epoch
    with Path("cut/history.npy").open("ab") as file:  # as if killed well after its checkpoint
        file.write(bytes(1000))
    np.testing.assert_array_equal(run("cut"), whole)
    assert Path("cut/hardest.csv").read_text() == Path("whole/hardest.csv").read_text()

    Path("lost/history.npy").unlink()
    lost = run("lost")
    assert np.isnan(lost[:2]).all() and (lost[2:] == whole[2:]).all()
    assert pd.read_csv("lost/hardest.csv")["mean_loss"].notna().all()


def test_a_solver_without_steps_gives_its_evaluations():
    result = riskrun.train(nn.Linear(4, 1), (X, X[:, 0] ** 2), optimizer="exact", history=True)
    np.testing.assert_allclose(result.history[-1], result.losses["train"], rtol=1e-5)
    assert len(result.history) == result.metrics["epoch"].max()


def test_the_hardest_images_are_those_with_changed_labels(cli, photos, monkeypatch):
    sheets = {}
    monkeypatch.setattr(
        "riskrun.reports.run_plots._plot_rows",
        lambda path, of, rows, titles, _: sheets.update({path.name: (of.pictures(rows), titles)}),
    )
    keys = "dataset=image_folder dataset.image_size=8 dataset.label_noise=0.2 model=linear"
    cli(f"train {keys} lr=0.01 epochs=25 history=true output_dir=r", f"dataset.root={photos}")
    hardest, changed = pd.read_csv("r/hardest.csv"), pd.read_csv("r/label_noise.csv")
    assert list(hardest) == ["id", "label", "mean_loss", "tail_share", "prediction", "original"]
    top = hardest.head(len(changed))
    assert set(top["id"]) == set(changed["id"])
    assert list(top["original"]) == list(top["prediction"]) == [x.split("/")[0] for x in top["id"]]
    images, titles = sheets["hardest.png"]
    for image, title, row in zip(images, titles, top.itertuples(), strict=False):
        assert ["red", "green", "blue"][image.mean((0, 1)).argmax()] == row.original
        assert title[:3] == [row.id, f"label {row.label}", f"changed from {row.original}"]
