"""One row through a loaded table model, checked against the command's prediction."""

import logging
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from timing import duration, print_hardware, race

import riskrun
from riskrun.data import TableSource


def table(rows: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(rows, 10)).round(4)).add_prefix("x")
    kinds = {f"kind{k}": rng.choice(list("abcdefgh"), rows) for k in range(4)}
    y = frame["x0"] * frame["x1"] + np.sin(frame["x2"]) + (kinds["kind0"] == "a")
    return frame.assign(**kinds, y=y + 0.3 * rng.normal(size=rows))


def main(folder: Path) -> None:
    (frame := table(5000)).to_csv(folder / "t.csv", index=False)
    source = TableSource(path=folder / "t.csv", target="y")
    for name in ("linear", "mlp", "trees", "auto"):
        run, written = folder / name, folder / f"{name}_predictions"
        riskrun.train(name, source, objective="cvar_0.1", epochs=50, plots=False, output_dir=run)
        words = ["predict", str(run), f"input={source.path}", f"output_dir={written}"]
        subprocess.run([sys.executable, "-m", "riskrun", *words], check=True, capture_output=True)
        model, inputs = riskrun.load(run), frame.drop(columns="y")
        forms = {"a dict": inputs.iloc[7].to_dict(), "a frame": inputs[7:8]}
        expected = pd.read_csv(written / "predictions.csv")["prediction"][7]
        for row in forms.values():
            np.testing.assert_allclose(model.predict(row)["prediction"], expected, rtol=1e-5)
        times = race({k: lambda x=x, m=model: m.predict(x) for k, x in forms.items()}, 15, 20)
        print(
            f"model={name}:", ", ".join(f"{k} {duration(t)}" for k, t in times.items()), flush=True
        )


if __name__ == "__main__":
    print_hardware()
    logging.getLogger("riskrun").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
