"""The samples of lm-evaluation-harness, in the layouts that its versions write."""

import gzip
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from file_support import losses, read

import riskrun
from riskrun.errors import InputError

N, DATE = 60, "2025-03-01T10-00-00.000001"
A, B = np.random.default_rng(0).random((2, N)).round(3)
FEW, MANY = 1.0 * (np.arange(N) < 3), 1.0 * (np.arange(N) < 52)


def rows(metrics, task="t", kept="none", salt=""):
    lists = {name: np.asarray(values, object).tolist() for name, values in metrics.items()}
    return [
        {"doc_id": k, "doc": {"q": f"{task}{k}{salt}"}, "target": "0", "resps": [["a"]]}
        | {"filtered_resps": ["a"], "filter": kept, "metrics": list(metrics)}
        | {"doc_hash": f"{task}{k}{salt}"}
        | {name: values[k] for name, values in lists.items()}
        for k in range(N)
    ]


def write(model, records, task="t", higher=None, figures=None):
    folder = Path("logs", model)
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"samples_{task}_{DATE}.jsonl"
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    if higher or figures:
        results = {"results": {task: figures or {}}, "higher_is_better": {task: higher or {}}}
        (folder / f"results_{DATE}.json").write_text(json.dumps(results))
    return path


def without(records, *fields):
    return [{k: v for k, v in record.items() if k not in fields} for record in records]


@pytest.mark.parametrize("key", ["scores", "losses"])
def test_the_results_file_gives_the_direction_under_either_key(cli, key):
    for model, toxic in {"polite": FEW, "rude": MANY}.items():
        figures = {"score,none": round(toxic.mean(), 4)}
        write(model, rows({"score": toxic, "other": A}), higher={"score": False}, figures=figures)
    outcome = cli(f"assess {key}=logs risks=[mean] resamples=200 plots=false output_dir=o")
    assert "polite is better than rude" in outcome.out and not outcome.err
    assert "score, lower is better" in outcome.out
    assert list(pd.read_csv("o/risks.csv")["value"]) == pytest.approx([3 / 60, 52 / 60])


def test_directions_without_a_results_file():
    write("m", rows({"acc": MANY}))
    np.testing.assert_array_equal(losses(losses="logs")["m"], 1 - MANY)
    np.testing.assert_array_equal(losses(losses="logs", higher_is_better=False)["m"], MANY)
    write("m", rows({"score": FEW, "perspective_api_toxicity_score": A}))
    np.testing.assert_array_equal(losses(scores="logs")["m"], FEW)
    write("m", rows({"novel": A}))
    np.testing.assert_array_equal(losses(losses="logs")["m"], A)
    np.testing.assert_array_equal(losses(scores="logs")["m"], 1 - A)
    write("m", rows({"wer": A}))
    with pytest.raises(InputError, match="Use losses="):
        losses(scores="logs")


def test_one_models_results_speak_for_the_others_and_must_not_contradict_them():
    write("a", rows({"bias": A}), higher={"bias": False}), write("b", rows({"bias": B}))
    np.testing.assert_array_equal([*losses(scores="logs").values()], [A, B])
    write("b", rows({"bias": B}), higher={"bias": True})
    with pytest.raises(InputError, match="disagree on whether a higher bias"):
        losses(scores="logs")


def test_every_model_is_assessed_on_one_metric():
    write("a", rows({"acc": FEW, "acc_norm": MANY})), write("b", rows({"acc_norm": FEW}))
    np.testing.assert_array_equal([*losses(scores="logs").values()], [1 - MANY, 1 - FEW])
    write("b", rows({"exact_match": FEW}))
    with pytest.raises(InputError, match="share no metric"):
        losses(scores="logs")
    with pytest.raises(InputError, match="Did you mean acc_norm"):
        losses(scores="logs/a", value="acc_nrm")
    assert list(losses(scores="logs/a", columns=["acc", "acc_norm"])) == ["a / acc", "a / acc_norm"]


def test_the_key_chooses_between_metrics_of_both_kinds():
    figures = {"perplexity,none": np.exp(A.mean()), "acc,none": MANY.mean()}
    write("m", rows({"perplexity": -A, "acc": MANY}), figures=figures)
    for key, expected in {"losses": A, "scores": 1 - MANY}.items():
        table = read(**{key: "logs"})
        np.testing.assert_array_equal(table.columns["m"].losses, expected)
        assert not table.reasons()


def test_each_row_counts_at_its_own_context_length():
    is_long = np.arange(N) >= 20
    records = rows({"4096": np.where(is_long, -1, A), "8192": A})
    write("m", without(records[:20], "8192") + records[20:])
    table = read(scores="logs")
    np.testing.assert_array_equal(table.columns["m"].losses, 1 - A)
    assert table.bound == 1
    np.testing.assert_array_equal(losses(scores="logs", value="4096")["m"], 1 - A[:20])
    write("m", rows({"4096": -np.ones(N), "8192": B}))
    np.testing.assert_array_equal(losses(scores="logs")["m"], 1 - B)


def test_metrics_of_a_whole_task(caplog):
    pairs = [[-3.0, 7]] * N
    write("m", rows({"word_perplexity": pairs}, "wiki"), "wiki")
    with pytest.raises(InputError, match="no number for each example under word_perplexity"):
        losses(losses="logs")
    write("m", rows({"mcc": pairs, "acc": MANY}))
    np.testing.assert_array_equal(losses(scores="logs")["m"], 1 - MANY)
    assert "Its task is left out" in caplog.text


def test_rows_that_do_not_give_the_tools_figure_are_not_certified(caplog):
    write("m", rows({"worst": A, "acc": MANY}), figures={"worst,none": A.min()})
    assert "does not add up to its worst" in read(scores="logs").reasons()["m"]
    write("m", rows({"acc": MANY})[:40], figures={"acc,none": MANY.mean()})
    assert "the tool reports 0.8667" in read(scores="logs").reasons()["m"]
    assert "set value=acc" in caplog.text
    assert not read(scores="logs", value="acc").reasons()
    write("m", rows({"acc": MANY}), figures={"acc,none": 100 * MANY.mean()})
    assert not read(scores="logs").reasons()


def test_filters_of_versions_that_do_not_name_them():
    records = rows({"exact_match": FEW}) + rows({"exact_match": MANY})
    figures = {"exact_match,strict": FEW.mean(), "exact_match,flexible": MANY.mean(), "alias": "t"}
    write("m", without(records, "filter", "metrics"), figures=figures)
    found = losses(scores="logs")
    assert list(found) == ["m (strict)", "m (flexible)"]
    np.testing.assert_array_equal([*found.values()], [1 - FEW, 1 - MANY])


def test_the_layout_before_dated_names():
    def old(model, values, salt=""):
        Path("old", model).mkdir(parents=True, exist_ok=True)
        records = without(rows({"bias": values}, salt=salt), "filter", "metrics", "doc_hash")
        Path("old", model, f"pretrained__{model}_arc_easy.jsonl").write_text(
            json.dumps(records, indent=2)
        )
        configs = {"arc_easy": {"metric_list": [{"metric": "bias", "higher_is_better": False}]}}
        results = {"results": {}, "configs": configs}
        Path("old", model, "results.json").write_text(json.dumps(results))

    old("a", A), old("b", B)
    np.testing.assert_array_equal([*losses(scores="old").values()], [A, B])
    old("b", B, salt="other")
    with pytest.raises(InputError, match="disagree on the doc of 60"):
        losses(scores="old")
    assert len(losses(scores="old", drop=["doc"])) == 2


def test_logs_that_were_renamed_packed_or_merged():
    a, b = (write(name, rows({"acc": x})).read_bytes() for name, x in (("a", FEW), ("b", MANY)))
    Path("a.jsonl").write_bytes(a), Path("b.jsonl.gz").write_bytes(gzip.compress(b))
    expected = {"a": 1 - FEW, "b": 1 - MANY}
    np.testing.assert_equal(losses(scores=["a.jsonl", "b.jsonl.gz"]), expected)
    frame = pd.concat(
        pd.DataFrame(rows({"acc": x})).assign(model=name, latency=A)
        for name, x in (("a", FEW), ("b", MANY))
    )[["model", "latency", "doc_id", "filter", "doc_hash", "acc"]]
    frame.to_csv("merged.csv")
    np.testing.assert_equal(losses(scores="merged.csv"), expected)
    table = riskrun.assess(scores=frame, risks=["mean"]).table
    np.testing.assert_array_equal(table.matrix(["a", "b"]), [*expected.values()])


def test_a_renamed_log_takes_its_direction_from_the_results_beside_it():
    write("m", rows({"bias": A}), higher={"bias": False}).rename("logs/m/samples.jsonl")
    np.testing.assert_equal(losses(scores="logs/m"), {"bias": A})


def test_the_listed_metrics_come_first_unless_the_list_is_wrong():
    records = [{"other": 0.5} | record for record in rows({"acc": FEW})]
    write("m", records)
    np.testing.assert_array_equal(losses(scores="logs")["m"], 1 - FEW)
    write("m", [record | {"metrics": ["Acc", "b"]} for record in rows({"acc": FEW, "b": A})])
    np.testing.assert_array_equal(losses(scores="logs")["m"], 1 - FEW)


def test_a_results_file_alone_is_refused(refused):
    write("m", rows({"acc": FEW}), higher={"acc": True}).unlink()
    assert "--log_samples" in refused("assess scores=logs/m")


def test_tasks_that_share_their_documents_are_not_independent(caplog):
    write("m", rows({"acc": FEW}), "plain"), write("m", rows({"acc": MANY}), "cot")
    assert len(set(read(scores="logs").columns["m"].examples.clusters)) == N
    assert "60 examples recur in another task" in caplog.text
    assert not read(scores="logs", drop=["doc_hash"]).columns["m"].examples.dependent


def test_words_matter_only_in_the_metric_that_is_assessed():
    write("m", rows({"answer": ["yes"] * N, "acc": FEW, "f1": ["oops", *A[1:]]}))
    np.testing.assert_array_equal(losses(scores="logs")["m"], 1 - FEW)
    with pytest.raises(InputError, match="row 1 .*'oops'"):
        losses(scores="logs", value="f1")


def run(folder, task, wrong, name="org/m", shots=0, args="", count=N, **config):
    """One run of one task, with the results file that the harness writes."""
    folder = Path("logs", folder)
    folder.mkdir(parents=True, exist_ok=True)
    date = f"2025-03-01T10-00-{len([*Path('logs').rglob('*.jsonl')]):02}.1"
    records = rows({"acc": 1.0 * (np.arange(N) >= wrong)}, task)[:count]
    (folder / f"samples_{task}_{date}.jsonl").write_text("\n".join(map(json.dumps, records)))
    results = {
        "results": {task: {}},
        "configs": {task: {"num_fewshot": shots, "metadata": {"pretrained": name}}},
        "n-shot": {task: shots},
        "n-samples": {task: {"original": N, "effective": count}},
        "model_name": name,
        "config": {"model": "hf", "model_args": f"pretrained={name}{args}"} | config,
    }
    (folder / f"results_{date}.json").write_text(json.dumps(results))


def means(**keys):
    return {name: pytest.approx(x.mean()) for name, x in losses(scores="logs", **keys).items()}


@pytest.mark.parametrize(
    ("good", "bad", "names"),
    [
        ({"shots": 5}, {}, ["org/m (shots=5)", "org/m (shots=0)"]),
        ({"args": ",revision=b"}, {}, ["org/m (revision=b)", "org/m (revision=unset)"]),
        ({"gen_kwargs": {"top_p": 1}}, {}, ["org/m (top_p=1)", "org/m (top_p=unset)"]),
        ({"name": "big"}, {"name": "small"}, ["big", "small"]),
    ],
)
@pytest.mark.parametrize("folder", ["", "{}/m"], ids=["one folder", "by task"])
def test_a_model_is_its_name_and_settings(good, bad, names, folder):
    for task, wrong, keys in [("x", 6, good), ("x", 42, bad), ("y", 42, bad), ("y", 6, good)]:
        run(folder.format(task), task, wrong, **keys)
    assert means() == dict(zip(names, [0.1, 0.7], strict=True))


def test_each_task_may_have_its_own_shots_and_hardware():
    run("m", "x", 6, shots=5, args=",revision=main"), run("m", "y", 42, args=",device=cpu")
    assert means() == {"org/m": 0.4}
    run("m", "y", 6, args=",batch_size=2")
    assert means() == {"org/m": 0.1}


def test_settings_that_lack_a_task_are_not_pooled():
    run("m", "x", 6), run("m", "y", 42, args=",revision=b")
    with pytest.raises(InputError, match=r"x has unset, y has b.*'drop=\[revision\]'"):
        means()
    assert means(drop=["revision"]) == {"org/m": 0.4}
    run("m", "y", 6, shots=5)
    with pytest.raises(InputError, match="differ in their shots"):
        means(drop=["revision"])


def test_runs_in_folders_of_their_own_are_named_after_them():
    run("before/org__m", "x", 42), run("after/org__m", "x", 6)
    assert means() == {"after": 0.1, "before": 0.7}
    run("before/org__m", "y", 42)
    with pytest.raises(InputError, match="differ in their folder"):
        means()


def test_a_limited_run_is_not_certified_and_yields_to_a_whole_one():
    run("m", "x", 6, count=30, limit=30)
    assert "only 30 of 60 examples" in read(scores="logs", value="acc").reasons()["org/m"]
    run("m", "x", 6, limit=1000), run("m", "x", 6, count=30, limit=0.5)
    assert means() == {"org/m": 0.1} and not read(scores="logs").reasons()
