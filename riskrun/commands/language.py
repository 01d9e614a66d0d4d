"""Assessing language models on a table of texts."""

import math
from pathlib import Path

import numpy as np
import pandas as pd

from riskrun import files
from riskrun.commands.assess import Assessment, assess_table
from riskrun.data.columns.roles import read_clusters, read_groups, read_weights
from riskrun.data.columns.table import Table
from riskrun.data.examples import Examples, ModelLosses
from riskrun.data.inputs import digest
from riskrun.data.metadata import Metadata, TableRows
from riskrun.data.sources.texts import Texts
from riskrun.errors import InputError, listing
from riskrun.evaluation.loss_table import LossTable
from riskrun.evaluation.scoring.likelihood import Likelihood, Scores
from riskrun.keys.assessment import AssessSettings, LineupKeys
from riskrun.models.language import LanguageModel
from riskrun.options import Hardware
from riskrun.progress import log
from riskrun.risks import Risk, require_groups
from riskrun.training.devices import World

LOSS = "bits_per_byte"
_FOR_IMAGES = ("weights", "resize", "crop", "classes")


def _names(lineup: LineupKeys, loss: object) -> list[str]:
    names = lineup.models or []
    if not names or len(set(names)) < len(names):
        raise InputError("Name each model once, as in 'models=[distilbert/distilgpt2,my/folder]'.")
    if unused := [key for key in _FOR_IMAGES if getattr(lineup, key) is not None]:
        raise InputError(f"{unused[0]} is for models of images. Leave it out.")
    if loss != "auto":
        raise InputError("Language models are assessed in bits per byte. Leave out loss.")
    return names


def _examples(table: Table, rows: np.ndarray, keys: Texts) -> Examples:
    examples = Examples(rows + 1, digest(str(table.path), rows))
    examples.described = Metadata.by(TableRows.of(table, [keys.split], rows=rows))
    if keys.weight is not None:
        examples.weights = read_weights(table, table.find(keys.weight, "dataset.weight"), rows)[
            rows
        ]
    if keys.group:
        examples.groups = read_groups(table, keys.group, "dataset.group", keys.cuts)[rows]
    if keys.cluster is not None:
        examples.clusters = read_clusters(table, keys.cluster, "dataset.cluster")[rows]
    return examples


def _caveats(likelihood: Likelihood, scores: Scores, ids: np.ndarray) -> list[str]:
    name, context, notes = likelihood.model.name, likelihood.context, []
    if long := int((scores.tokens >= context).sum()):
        log.info("%s: %s text(s) are scored in windows of %d tokens.", name, f"{long:,}", context)
    if len(changed := ids[scores.is_exact == 0]):
        notes.append(
            f"The tokeniser of {name} changes {len(changed):,} text(s), as by dropping characters "
            f"or case, which can flatter it: row {listing(changed, 5)}."
        )
    return notes


def assess_texts(
    lineup: LineupKeys,
    dataset: Texts,
    loss: object,
    chosen: list[Risk],
    settings: AssessSettings,
    hardware: Hardware,
    path: Path | None,
) -> Assessment:
    """Whatever can be refused is refused before the inference, which takes long."""
    names, (table, rows, texts) = _names(lineup, loss), dataset.read()
    examples = _examples(table, rows, dataset)
    settings.resolve_method(None)
    require_groups(chosen, examples.groups)
    members = [Likelihood(LanguageModel(name), lineup.context, hardware) for name in names]
    sizes = np.array([len(text.encode(errors="replace")) for text in texts])
    columns, caveats = {}, []
    for name in names:
        likelihood = members.pop(0)  # so that one model's weights are held at a time
        scores = likelihood.scores(texts)
        bits = scores.nats / math.log(2)
        log.info("%s: %.4f bits per byte over all the texts.", name, bits.sum() / sizes.sum())
        columns[name] = ModelLosses(bits / sizes, examples)
        caveats += _caveats(likelihood, scores, examples.ids)
    scored = LossTable(columns, caveats=caveats, loss=LOSS, sources=[str(dataset.path)])
    result = assess_table(scored, chosen, settings, path)
    if path is not None and World.current().leads:
        losses = {name: column.losses for name, column in columns.items()}
        files.write_frame(path / "losses.csv", pd.DataFrame({"id": examples.ids, **losses}))
    return result
