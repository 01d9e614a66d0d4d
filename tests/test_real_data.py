"""Results on real data. These skip unless ``RISKRUN_TEST_DATA`` names its folder."""

import pandas as pd
import pytest

# A linear model's least training risk, from least squares and a convex solver.
TABLES = {
    "concrete": ("strength", 174, {"mean": 107.197, "cvar_0.05": 554.930, "cvar_0.02": 676.451}),
    "power_plant": ("output", 18, {"mean": 20.767, "cvar_0.05": 125.634, "cvar_0.02": 194.172}),
}


def test_small_vgg16_passes_40_percent_on_cifar10(cli, unpack):
    root = unpack("cifar10-jpeg.tar.xz", "--wildcards", "*/0???.jpg")  # 1,000 of each class
    cli(
        f"train dataset=cifar10 dataset.root={root} dataset.train_size=10000 "
        "dataset.test_size=2000 model.width=0.125 batch_size=100 lr=0.02 epochs=6 objective=hrm "
        "plots=false output_dir=r"
    )
    assert pd.read_csv("r/metrics.csv")["accuracy"].iloc[-1] > 0.4


@pytest.mark.parametrize(
    ("name", "objective"),
    [("power_plant", "mean"), ("concrete", "cvar_0.05"), ("power_plant", "cvar_0.02")],
)
def test_linear_models_reach_the_optimum(cli, real_data, name, objective):
    target, epochs, optima = TABLES[name]
    tiny_batches = f"estimator=memory batch_size=8 lr=0.003 noise=0 epochs={epochs}"
    keys, tolerance = (tiny_batches, 0.003) if objective == "cvar_0.02" else ("", 0.01)
    cli(
        f"train dataset=table dataset.target={target} dataset.test_fraction=0 model=linear "
        f"objective={objective} {keys} risks=[] plots=false output_dir=r",
        f"dataset.path={real_data / name}.csv",
    )
    assert (
        -1e-4
        < pd.read_csv("r/metrics.csv")["objective"].iloc[-1] / optima[objective] - 1
        < tolerance
    )


def test_penguins_train_as_they_are(cli, real_data):
    path = real_data / "penguins.csv"
    cli(
        "train dataset=table dataset.target=species plots=false output_dir=r",
        f"dataset.path={path}",
    )
    assert pd.read_csv("r/metrics.csv")["accuracy"].iloc[-1] > 0.95
    cli("predict r output_dir=p", f"input={path}")
    assert (
        pd.read_csv("p/predictions.csv")["prediction"] == pd.read_csv(path)["species"]
    ).mean() > 0.95
