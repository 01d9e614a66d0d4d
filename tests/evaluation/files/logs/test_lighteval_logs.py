"""The details of lighteval, in its present layout and its earlier ones."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from file_support import losses, read

from riskrun.errors import InputError

pyarrow = pytest.importorskip("pyarrow")
parquet = pytest.importorskip("pyarrow.parquet")

N, DATE = 40, "2025-11-05T09-30-00.123456"
GOOD, BAD = 1 * (np.arange(N) >= 3), 1 * (np.arange(N) >= 30)
A = np.random.default_rng(0).random(N).round(3)


def details(task="t|0", salt="", **metrics):
    metrics = {name: np.asarray(values).tolist() for name, values in metrics.items()}
    return [
        {
            "doc": {"query": f"{task} {k}{salt}", "choices": ["a", "b"], "gold_index": k % 2}
            | {"id": str(k), "num_samples": 1, "task_name": task, "specific": {"level": k % 3}},
            "metric": {name: values[k] for name, values in metrics.items()},
            "model_response": {"text": ["a"], "truncated_tokens_count": 0},
        }
        for k in range(N)
    ]


def save(path, rows):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    parquet.write_table(pyarrow.Table.from_pylist(rows), path)
    return path


def run(model, rows, task="t|0", results=None, date=DATE):
    save(f"out/details/{model}/{date}/details_{task.replace('|', '_')}_{date}.parquet", rows)
    if results:
        Path("out/results", model).mkdir(parents=True, exist_ok=True)
        Path("out/results", model, f"results_{date}.json").write_text(json.dumps(results))


@pytest.mark.parametrize("key", ["scores", "losses"])
def test_the_metric_is_assessed_and_no_field_of_the_document(cli, key):
    good = save("runs/good/details.parquet", details(acc=GOOD)[::-1])
    bad = save("runs/bad/details.parquet", details(acc=BAD))
    outcome = cli(f"assess {key}=[{good},{bad}] risks=[mean] plots=false")
    assert "good is better than bad" in outcome.out and not outcome.err
    table = read(**{key: "runs"})
    np.testing.assert_array_equal(table.matrix(["good", "bad"]), [1 - GOOD, 1 - BAD])
    assert not table.columns["good"].examples.dependent
    np.testing.assert_equal(losses(**{key: good}, value="metric.acc"), {"details": 1 - GOOD[::-1]})


def test_an_output_folder_has_a_model_for_each_and_their_tasks_are_groups():
    for model, acc in {"org/good": GOOD, "org/bad": BAD}.items():
        run(model, details("x", acc=acc), "x"), run(model, details("y", em=acc[::-1]), "y")
    table = read(scores="out")
    np.testing.assert_array_equal(table.columns["org/good"].losses, 1 - np.r_[GOOD, GOOD[::-1]])
    assert set(table.columns["org/bad"].examples.groups) == {"x", "y"}
    run("org/bad", details("x", acc=GOOD), "x", date="2025-12-01T00-00-00.1")
    table = read(scores="out/details", group="doc.specific.level")
    np.testing.assert_array_equal(table.columns["org/bad"].losses, 1 - np.r_[GOOD, BAD[::-1]])
    assert set(table.columns["org/bad"].examples.groups) == {"0", "1", "2"}


@pytest.mark.parametrize(
    "declared",
    [
        {"t|0": {"metrics": [{"metric_name": "drift", "higher_is_better": False}]}},
        {"t": {"metric": [{"metric_name": ["drift"], "higher_is_better": {"drift": False}}]}},
    ],
    ids=["single", "grouped"],
)
def test_the_results_give_the_direction_and_the_figure(declared):
    results = {"config_tasks": declared, "results": {"t|0": {"drift": A.mean()}}}
    run("m", details(drift=A), results=results)
    table = read(scores="out")
    np.testing.assert_array_equal(table.columns["m"].losses, A)
    assert not table.reasons()
    results["results"]["t|0"]["drift"] = A.min()
    run("m", details(drift=A), results=results)
    assert "does not add up" in read(scores="out").reasons()["m"]


def test_metrics_of_the_whole_corpus_are_no_scores():
    inputs = [{"golds": 1, "preds": 0}] * N
    run("m", details(loglikelihood_f1=inputs, acc=GOOD))
    np.testing.assert_array_equal(losses(scores="out")["m"], 1 - GOOD)
    run("m", details(loglikelihood_f1=inputs))
    with pytest.raises(InputError, match="no number for each example under loglikelihood_f1"):
        losses(scores="out")


def test_details_that_were_saved_in_another_format():
    rows = details(f1=[{"golds": 1, "preds": 0}] * N, acc=GOOD)
    Path("a.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    pd.json_normalize(rows[::-1]).to_csv("b.csv")
    table = read(losses=["a.jsonl", "b.csv"])
    np.testing.assert_array_equal(table.matrix(["a", "b"]), [1 - GOOD] * 2)
    assert not table.columns["a"].examples.dependent


def test_details_of_other_documents_are_not_paired():
    run("a", details(acc=GOOD)), run("b", details(salt="?", acc=BAD))
    with pytest.raises(InputError, match="disagree on the query of 40"):
        losses(scores="out")


def test_ids_that_start_again_in_each_split_are_no_repeats():
    run("m", details(acc=GOOD) + details(salt=" of the second split", acc=BAD))
    (column,) = read(scores="out").columns.values()
    assert len(column.losses) == 2 * N and not column.examples.dependent


@pytest.mark.parametrize("printed", [False, True])
def test_the_earlier_layouts_are_matched_by_their_queries(printed):
    def old(acc):
        return [
            {"example": f"q{k}", "full_prompt": f"Q: q{k}", "num_asked_few_shots": 0}
            | {"metrics": f"{{'qem': np.float64({x})}}" if printed else {"qem": x}}
            for k, x in enumerate(acc.tolist())
        ]

    run("a", old(GOOD)), run("b", old(BAD)[::-1])
    np.testing.assert_equal(losses(losses="out"), {"a": 1 - GOOD, "b": 1 - BAD})
    run("b", [row | {"example": "other"} for row in old(BAD)])
    with pytest.raises(InputError, match="disagree on the query"):
        losses(scores="out")


def test_the_rows_of_each_sampling_method_are_one_example(caplog):
    methods = [{"acc": GOOD, "em": [None] * N}, {"acc": [None] * N, "em": BAD}]
    rows = [row for metrics in methods for row in details(**metrics)]
    run("m", rows, results={"results": {"t|0": {"acc": GOOD.mean(), "em": BAD.mean()}}})
    pd.json_normalize(rows).to_csv("saved.csv")
    for given in ("out", "saved.csv"):
        table = read(scores=given, columns=["acc", "em"])
        np.testing.assert_array_equal(table.matrix([*table.columns]), [1 - GOOD, 1 - BAD])
        assert not any(column.examples.dependent for column in table.columns.values())
    assert not read(scores="out").reasons() and not caplog.text


def test_shots_and_settings_make_models():
    for k, (shots, revision, acc) in enumerate([(0, "a", BAD), (5, "a", GOOD), (5, "b", BAD)]):
        general = {"model_config": {"revision": revision, "batch_size": k + 1}}
        results = {"config_general": general, "results": {f"t|{shots}": {}}}
        run("m", details(acc=acc), f"t|{shots}", results, f"2025-11-0{k + 1}T00-00-00.1")
    expected = {"a, shots=0": 1 - BAD, "a, shots=5": 1 - GOOD, "b, shots=5": 1 - BAD}
    np.testing.assert_equal(
        losses(scores="out"), {f"m (revision={name})": x for name, x in expected.items()}
    )
