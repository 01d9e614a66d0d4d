"""Which objective to train a deep network under, on clean, long-tailed and noisy CIFAR-10.

usage: study_cifar.py DIR OUT [key=value ...]

DIR holds CIFAR-10. The runs are experiment=cifar10_cpu, shortened, and amended by the keys. They go
to OUT, and those already there are kept. The 5,000 images of val and the test images stay balanced
and rightly labelled.
"""

import itertools
import sys
from pathlib import Path

import pandas as pd
import torch
from torch import Tensor, nn

import riskrun
from riskrun import risks
from riskrun.cli.main import main
from riskrun.data import Cifar10, Data

SEEDS, TAIL = (0, 1, 2), "cvar_0.1"
COMMON = "experiment=cifar10_cpu dataset.val_fraction=0.1 model.mirror=false eval_size=250"
DATASETS = {
    "clean": "epochs=3",
    "long-tailed": "epochs=8 dataset.imbalance=100",
    "noisy": "epochs=3 dataset.label_noise=0.2",
}
METHODS = {
    "mean": "objective=mean",
    "ramped CVaR": f"objective={TAIL}",
    "ramped DORO": "objective=doro alpha=0.1 objective.epsilon={outliers}",
    "mixture": f"objective=0.5*mean+0.5*{TAIL} ramp=0",
    "CVaR": f"objective={TAIL} ramp=0",
}
#: The share that DORO drops. For the noisy labels it is the true one.
OUTLIERS = {"clean": 0.02, "long-tailed": 0.02, "noisy": 0.2}
#: Attempts to improve on each dataset's best.
FURTHER = {
    "clean": {"milder ramp": "objective=cvar_0.3"},
    "long-tailed": {
        "logit adjustment": "loss.logit_adjustment=1",
        "logit adjustment, milder ramp": "loss.logit_adjustment=1 objective=cvar_0.3",
    },
    "noisy": {"ramped DORO at 1": "objective=doro_1_0.2"},
}


@torch.no_grad()
def logits_of(run: Path, data: Data) -> dict[str, Tensor]:
    if not (saved := run / "logits.pt").exists():
        model, found = riskrun.load(run).module.eval().cpu(), {}
        for name in ("val", "test"):
            batches = data.splits[name].inputs.batches(
                torch.arange(len(data.splits[name])).split(250)
            )
            found[name] = torch.cat([model(images) for images in batches])
        torch.save(found, saved)
    return torch.load(saved)


def figures(logits: dict[str, Tensor], data: Data) -> dict[str, float]:
    labels, held_out = data.splits["test"].targets, (logits["val"], data.splits["val"].targets)
    calibrated = riskrun.calibrate(nn.Identity(), held_out, objective=TAIL)
    right = (logits["test"].argmax(1) == labels).double()

    def tail(outputs: Tensor) -> float:
        losses = nn.functional.cross_entropy(outputs, labels, reduction="none")
        return float(risks.parse(TAIL)(losses))

    return {
        "accuracy": 100 * float(right.mean()),
        "worst class": 100 * float((labels.bincount(right) / labels.bincount()).min()),
        TAIL: tail(logits["test"]),
        "calibrated": tail(calibrated(logits["test"])),
    }


def study(root: str, out: Path, overrides: list[str]) -> pd.DataFrame:
    data, rows = Cifar10(root=Path(root), val_fraction=0.1).load(), []
    for seed, dataset in itertools.product(SEEDS, DATASETS):
        for method, keys in (METHODS | FURTHER.get(dataset, {})).items():
            run = out / f"{dataset},{method},{seed}"
            if not run.exists():
                words = f"{COMMON} {DATASETS[dataset]} {keys} seed={seed} plots=false"
                words = words.format(outliers=OUTLIERS[dataset]).split()
                main(["train", *words, *overrides, f"dataset.root={root}", f"output_dir={run}"])
            rows.append(
                {"dataset": dataset, "method": method} | figures(logits_of(run, data), data)
            )
    return pd.DataFrame(rows).groupby(["dataset", "method"], sort=False).agg(["mean", "std"])


if __name__ == "__main__":
    if len(sys.argv) < 3:
        raise SystemExit(__doc__)
    print(study(sys.argv[1], Path(sys.argv[2]), sys.argv[3:]).round(3).to_string())
