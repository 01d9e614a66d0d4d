"""A report's tables, and their forms as Markdown and LaTeX."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from riskrun.reports.collect import Run, by_setting, varied_keys

_LATEX = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "[": "{[}",
    "\n": " ",
}


@dataclass
class TextTable:
    """Cells of plain text. ``best`` holds the (row, column) places to emphasise."""

    title: str
    header: list[str]
    rows: list[list[str]]
    best: set[tuple[int, int]] = field(default_factory=set)

    def markdown(self) -> str:
        def escape(text: str) -> str:
            # An underscore between letters or digits is no markup, and risk names are full of them.
            marked = re.sub(r"[\\`*\[\]<>|$&~#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)
            return marked.replace("\n", " ")

        lines = [list(map(escape, self.header)), [":--"] + ["--:"] * (len(self.header) - 1)]
        for r, row in enumerate(self.rows):
            lines.append(
                [
                    f"**{escape(x)}**" if (r, c) in self.best else escape(x)
                    for c, x in enumerate(row)
                ]
            )
        return f"## {escape(self.title)}\n\n" + "".join(f"| {' | '.join(x)} |\n" for x in lines)

    def latex(self) -> str:
        """A ``table`` environment that needs the booktabs package."""

        def escape(text: str) -> str:
            return "".join(_LATEX.get(character, character) for character in text)

        def row(r: int, cells: list[str]) -> str:
            marked = [
                rf"\textbf{{{escape(x)}}}" if (r, c) in self.best else escape(x)
                for c, x in enumerate(cells)
            ]
            return " & ".join(marked) + r" \\"

        lines = [r"\begin{table}", r"\centering", rf"\caption{{{escape(self.title)}}}"]
        lines += [rf"\begin{{tabular}}{{l{'r' * (len(self.header) - 1)}}}", r"\toprule"]
        lines += [row(-1, self.header), r"\midrule", *(row(r, x) for r, x in enumerate(self.rows))]
        return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", r"\end{table}", ""])


def splits_of(runs: Sequence[Run]) -> list[str]:
    """The splits that any run has, the held-out ones first."""
    present = {split for run in runs for split in run.metrics["split"].unique()}
    return [split for split in ("test", "val", "train") if split in present]


def objectives_of(runs: Sequence[Run]) -> list[str]:
    return list(dict.fromkeys(run.objective for run in runs if run.objective))


def summary(runs: Sequence[Run]) -> pd.DataFrame:
    """A row per run and split, at its last epoch. A run without results has one empty row."""
    keys, objectives, rows = dict.fromkeys([*varied_keys(runs), "seed"]), objectives_of(runs), []
    for run in runs:
        head = {"run": run.name, "status": run.status, "trained_under": run.objective}
        settings = {key: str(run.settings.get(key, "")) for key in keys}
        splits = [] if run.status == "failed" else list(run.metrics["split"].unique())
        for split in splits or [""]:
            final = run.final(split, objectives) if split else {"epoch": None}
            rows.append({**head, **settings, "split": split, **final})
            rows[-1] |= {"best_epoch": run.best_epoch, "error": run.error}
    frame = pd.DataFrame(rows, dtype=object)
    last = ["best_epoch", "error"]
    frame = frame[[key for key in frame if key not in last] + last]
    return frame if frame["best_epoch"].notna().any() else frame.drop(columns="best_epoch")


def _cell(values: np.ndarray, percent: bool) -> str:
    if np.isnan(values).any():
        return ""
    mean = f"{values.mean():.1%}" if percent else f"{values.mean():#.4g}".rstrip(".")
    if len(values) == 1:
        return mean
    spread = values.std(ddof=1)
    return f"{mean} ± {100 * spread:.1f}" if percent else f"{mean} ± {float(f'{spread:.2g}'):g}"


def risk_table(
    runs: Sequence[Run], split: str, wanted: Sequence[str], title: str, selected: bool = False
) -> TextTable:
    """Trained-under against evaluated-under risk: the mean ± standard deviation over seeds."""
    frames = {}
    for label, members in by_setting(runs).items():
        if selected:
            rows = [run.row(split, run.best_epoch) for run in members if run.best_epoch is not None]
        else:
            rows = [run.final(split, wanted) for run in members]
        if rows := [row for row in rows if row]:
            frames[label] = pd.DataFrame(rows)
    keys = [key for key in dict.fromkeys(wanted) if any(key in frame for frame in frames.values())]
    table = TextTable(title, ["trained under", "runs", *keys], [])
    means = np.full((len(frames), len(keys)), np.nan)
    for r, (label, frame) in enumerate(frames.items()):
        values = frame.reindex(columns=keys).to_numpy(float).T
        cells = [_cell(column, key == "accuracy") for key, column in zip(keys, values, strict=True)]
        table.rows.append([label, str(len(frame)), *cells])
        means[r] = values.mean(1) * np.where(np.array(keys) == "accuracy", -1, 1)
    # Values of different losses are not on one scale, so none is marked as the best.
    if len(frames) > 1 and not any(
        key.startswith("loss") and key != "loss_bound" for key in varied_keys(runs)
    ):
        lowest = np.fmin.reduce(means, axis=0)
        table.best = {(int(r), int(c) + 2) for r, c in np.argwhere(means == lowest)}
    return table


def risk_tables(runs: Sequence[Run]) -> list[TextTable]:
    """The main table for each split, then for the selected epochs, then with every risk."""
    main = ["accuracy", "mean", *objectives_of(runs), "cvar_0.05"]
    splits = splits_of(runs)
    tables = [risk_table(runs, s, main, f"Risks on the {s} split, last epoch") for s in splits]
    for split in splits[:1]:
        title = f"Risks on the {split} split, selected epoch"
        tables.append(risk_table(runs, split, main, title, selected=True))
        every = list(dict.fromkeys(key for run in runs for key in run.metrics.columns[3:]))
        tables.append(risk_table(runs, split, every, f"All risks on the {split} split, last epoch"))
    return [table for table in tables if table.rows]


def run_table(runs: Sequence[Run]) -> TextTable:
    """Each run's status, and the settings in which the runs differ."""
    keys = varied_keys(runs)
    rows = [
        [run.name, run.status, run.objective, *(str(run.settings.get(key, "")) for key in keys)]
        for run in runs
    ]
    return TextTable(
        "Runs, and the settings that differ", ["run", "status", "objective", *keys], rows
    )
