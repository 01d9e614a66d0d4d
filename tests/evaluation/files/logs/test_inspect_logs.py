"""Inspect's logs, as JSON and as archives."""

import gzip
import json
import lzma
from itertools import combinations
from pathlib import Path
from uuid import uuid4

import numpy as np
import pandas as pd
import pytest
from backports.zstd import zipfile
from file_support import losses, read

from riskrun.errors import InputError

GRADES = "C" * 28 + "P" * 4 + "I" * 7 + "N"
LOSSES = np.array([0] * 28 + [0.5] * 4 + [1] * 8)
A = np.random.default_rng(0).random(40).round(3)
PASSED = np.random.default_rng(1).random((3, 40)) < 0.5


def samples(epoch=1, salt="", **scorers):
    return [
        {
            "id": k + 1,
            "epoch": epoch,
            "input": [{"id": uuid4().hex, "role": "user", "content": f"Question {k}{salt}"}],
            "target": "yes",
            "scores": {name: {"value": own[k]} for name, own in scorers.items()},
            "metadata": {"topic": "ab"[k % 2]},
            "total_time": 1.0 + k,
            "working_time": 0.5,
        }
        for k in range(40)
    ]


def write(name, rows, model="org/m", task="quiz", created="1", config=None, **fields):
    """``fields`` are the log's own, such as its status, and ``spec`` adds to its ``eval``."""
    spec = {"task": task, "model": model, "created": created, "config": config or {}}
    spec |= fields.pop("spec", {})
    header = {"version": 2, "status": "success", "eval": spec} | fields
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    if name.endswith(".json"):
        Path(name).write_text(json.dumps(header | {"samples": rows}, indent=2))
        return name
    packing = zipfile.ZIP_ZSTANDARD if "zstd" in name else zipfile.ZIP_DEFLATED
    with zipfile.ZipFile(name, "w", packing) as archive:
        archive.writestr("_journal/start.json", json.dumps({"version": 2, "eval": spec}))
        for row in reversed(rows):
            archive.writestr(f"samples/{row['id']}_epoch_{row['epoch']}.json", json.dumps(row))
        if reductions := header.pop("reductions", None):
            archive.writestr("reductions.json", json.dumps(reductions))
        if header["status"] != "started":
            archive.writestr("header.json", json.dumps(header))
    return name


def figures(**means):
    entries = [
        {"name": name, "scorer": name, "metrics": {"mean": {"value": value}}}
        for name, value in means.items()
    ]
    return {"scores": entries}


def epochs():
    graded = np.where(PASSED, "C", "I").tolist()
    return [row for k, own in enumerate(graded) for row in samples(k + 1, match=own)]


@pytest.mark.parametrize("name", ["quiz.json", "quiz.eval", "zstd.eval"])
@pytest.mark.parametrize("key", ["scores", "losses"])
def test_a_log_is_one_model_and_its_grades_are_scores(cli, name, key):
    write(name, samples(match=GRADES), results=figures(match=0.75))
    outcome = cli(f"assess {key}={name} risks=[mean] plots=false output_dir=o")
    (row,) = pd.read_csv("o/risks.csv").itertuples()
    assert (row.model, row.value, row.method) == ("org/m", pytest.approx(0.25), "band")
    assert row.upper < 1 and not outcome.err
    np.testing.assert_array_equal(np.load("o/loss_table.npz")["org/m"], LOSSES)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_log_that_was_saved_again(encoding):
    log = json.loads(Path(write("a.json", samples(match=GRADES))).read_text())
    fields = log.items() if encoding == "utf-16" else reversed(log.items())
    Path("a.json").write_text(json.dumps(dict(fields)), encoding)
    np.testing.assert_equal(losses(scores="a.json"), {"org/m": LOSSES})


@pytest.mark.parametrize(("suffix", "packing"), [("gz", gzip), ("xz", lzma)], ids=["gz", "xz"])
def test_a_packed_log(suffix, packing):
    plain = Path(write("logs/deep/a.json", samples(match=GRADES)))
    packed = plain.with_suffix(f".json.{suffix}")
    packed.write_bytes(packing.compress(plain.read_bytes()))
    plain.unlink()
    for given in (packed, "logs"):
        np.testing.assert_equal(losses(scores=given), {"org/m": LOSSES})


def test_a_real_log(real_data):
    (found,) = losses(scores=real_data / "inspect_popularity.eval").values()
    assert (len(found), found.mean()) == (100, pytest.approx(0.37))


@pytest.mark.parametrize(
    ("reducer", "expected"),
    [
        (None, PASSED.mean(0)),
        ("max", PASSED.any(0)),
        ("mode", PASSED.sum(0) > 1),
        ("at_least_2", PASSED.sum(0) > 1),
        ("pass_at_2", np.mean([a | b for a, b in combinations(PASSED, 2)], 0)),
        ("pass_k_2", np.mean([a & b for a, b in combinations(PASSED, 2)], 0)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_epochs_are_reduced_as_the_log_says(reducer, expected):
    write("e.eval", epochs(), config={"epochs": 3, "epochs_reducer": reducer and [reducer]})
    table = read(scores="e.eval")
    np.testing.assert_allclose(table.columns["org/m"].losses, 1 - 1.0 * expected, atol=1e-12)
    assert not table.columns["org/m"].examples.dependent and "of 3 epochs" in table.caveats[1]
    np.testing.assert_allclose(losses(scores="e.eval", filter="mean")["org/m"], 1 - PASSED.mean(0))


@pytest.mark.parametrize("name", ["e.json", "e.eval"])
def test_a_users_own_reducer(name):
    config = {"epochs_reducer": ["own", "max"]}
    reduced = [{"sample_id": k + 1, "value": value} for k, value in enumerate(A)]
    reductions = [{"scorer": "match", "reducer": "own", "samples": reduced}]
    write(name, epochs(), config=config, reductions=reductions)
    np.testing.assert_array_equal(losses(scores=name)["org/m"], 1 - A)
    np.testing.assert_array_equal(losses(scores=name, filter="max")["org/m"], ~PASSED.any(0))
    with pytest.raises(InputError, match="no reducer 'median'"):
        losses(scores=name, filter="median")
    with pytest.raises(InputError, match="filter=mean"):
        losses(scores=write(name, epochs(), config=config))


def test_several_scorers_and_scores_of_several_values():
    rubric = [{"style": a, "safe": grade} for a, grade in zip(A, GRADES[::-1], strict=True)]
    rows = samples(label=["odd"] * 40, match=GRADES, rubric=rubric, perplexity=5 * A)
    write("s.json", rows)
    for keys, expected in (
        ({"scores": "s.json"}, LOSSES),
        ({"scores": "s.json", "value": "rubric.style"}, 1 - A),
        ({"losses": "s.json", "value": "scores.rubric.value.style"}, A),
        ({"losses": "s.json", "value": "safe"}, LOSSES[::-1]),
        ({"scores": "s.json", "value": "perplexity"}, 5 * A),
        ({"scores": "s.json", "higher_is_better": False, "value": "match"}, 1 - LOSSES),
        ({"losses": "s.json", "value": "total_time"}, np.arange(1, 41)),
    ):
        np.testing.assert_array_equal(losses(**keys)["org/m"], expected)
    with pytest.raises(InputError, match="no number for each example under label"):
        losses(scores="s.json", value="label")
    write("s.json", rows, results={"headline": {"scorer": "rubric", "score": "safe"}})
    np.testing.assert_array_equal(losses(scores="s.json")["org/m"], LOSSES[::-1])


def test_the_key_does_not_turn_a_score_of_unknown_direction_into_the_loss():
    write("s.json", samples(match=GRADES, style=A))
    np.testing.assert_array_equal(losses(losses="s.json")["org/m"], LOSSES)


def test_the_first_logs_had_one_score():
    rows = [row | {"score": row.pop("scores")["match"]} for row in samples(match=GRADES)]
    rows = [{key: value for key, value in row.items() if key != "scores"} for row in rows]
    results = {"scorer": {"name": "match"}, "metrics": {"accuracy": {"value": 0.75}}}
    table = read(scores=write("old.json", rows, results=results))
    np.testing.assert_array_equal(table.columns["org/m"].losses, LOSSES)
    assert not table.reasons()
    results["metrics"]["accuracy"]["value"] = 0.5
    assert read(scores=write("old.json", rows, results=results)).reasons()


def test_samples_without_a_score_are_left_out_for_every_model(caplog):
    rows = samples(match=GRADES)
    rows[0] |= {"scores": None, "error": {"message": "timeout"}}
    rows[1]["scores"]["match"]["value"] = float("nan")
    write("logs/a.eval", rows, "a"), write("logs/b.json", samples(match=GRADES), "b")
    table = read(scores="logs")
    np.testing.assert_array_equal(table.matrix(["a", "b"]), [LOSSES[2:]] * 2)
    assert "2 of 40 examples lack a score (a 2)" in caplog.text and "2 of 40" in table.caveats[-1]
    assert table.columns["a"].examples.ids[0] == "3"


def test_a_sample_is_judged_by_the_epochs_that_have_a_score(caplog):
    rows = samples(match=GRADES) + samples(2, match=[None, *GRADES[1:]])
    np.testing.assert_array_equal(losses(scores=write("e.json", rows))["org/m"], LOSSES)
    assert "1 epoch(s) have no match" in caplog.text


@pytest.mark.parametrize("status", ["cancelled", "error", "started"])
def test_an_unfinished_run_is_not_certified_and_yields_to_finished_ones(caplog, status):
    write("logs/cut.eval", samples(match=GRADES)[:25], created="2", status=status)
    assert "quickest" in read(scores="logs").reasons()["org/m"]
    write("logs/whole.eval", samples(match=GRADES))
    np.testing.assert_equal(losses(scores="logs"), {"org/m": LOSSES})
    assert "did not finish" in caplog.text


def test_a_folder_has_a_model_for_each_and_their_tasks_are_groups(caplog):
    for model, grades in {"x/good": GRADES, "x/bad": "I" * 40}.items():
        for task in ("math", "law"):
            write(f"logs/{task}/{model[2:]}.eval", samples(salt=task, match=grades), model, task)
    Path("logs/logs.json").write_text(json.dumps({"a.eval": {"eval": {"task": "math"}}}))
    table = read(scores="logs")
    np.testing.assert_array_equal(table.matrix(["x/good", "x/bad"]), [[*LOSSES] * 2, [1] * 80])
    assert set(table.columns["x/bad"].examples.groups) == {"math", "law"} and not caplog.text
    groups = read(scores="logs", group="metadata.topic").columns["x/bad"].examples.groups
    assert list(groups[:2]) == ["a", "b"]


def test_runs_of_one_model_are_named_after_their_files():
    write("logs/plain.json", samples(match=GRADES)), write("logs/cot.eval", samples(match="C" * 40))
    np.testing.assert_equal(losses(scores="logs"), {"plain": LOSSES, "cot": np.zeros(40)})


def test_a_folder_of_tables_keeps_its_raw_logs_unread():
    write("out/raw/a.eval", samples(match=GRADES))
    pd.DataFrame({"score": A}).to_csv("out/a.csv", index=False)
    np.testing.assert_array_equal([*losses(scores="out").values()], [1 - A])


def test_logs_of_other_inputs_are_not_paired():
    write("logs/a.eval", samples(match=GRADES), "a")
    write("logs/b.json", samples(salt="?", match=GRADES), "b")
    with pytest.raises(InputError, match="disagree on the input of 40 of 40"):
        losses(scores="logs")
    assert len(losses(scores="logs", drop=["input"])) == 2


def test_long_samples_are_folders_of_parts():
    write("parts.eval", [])
    with zipfile.ZipFile("parts.eval", "a") as archive:
        for row in samples(match=GRADES):
            folder = f"samples/{row['id']}_epoch_1"
            archive.writestr(f"{folder}/metadata.json", json.dumps(row.pop("metadata")))
            archive.writestr(f"{folder}/sample.json", json.dumps(row))
            archive.writestr(f"{folder}/messages/0.json", "[]")
    (column,) = read(scores="parts.eval", group="metadata.topic").columns.values()
    np.testing.assert_array_equal(column.losses, LOSSES)
    assert set(column.examples.groups) == {"a", "b"}


@pytest.mark.parametrize("name", ["d.json", "d.eval", "zstd.eval"])
def test_damaged_logs_are_refused(refused, name):
    whole = Path(write(name, samples(match=GRADES))).read_bytes()
    for damaged in (whole[: len(whole) // 2], whole[:900] + b"\xff" * 200 + whole[1100:]):
        Path(name).write_bytes(damaged)
        assert "again" in refused(f"assess scores={name}")
    assert "no samples" in refused(f"assess scores={write(name, [])}")
    assert "none was scored" in refused(f"assess scores={write(name, samples())}")
    assert "not laid out" in refused(f"assess scores={write(name, samples(), results=[1])}")


def test_a_scorers_mark_for_a_failure_is_not_certified_as_a_score(caplog):
    write("a.json", samples(accuracy=np.where(A > 0.9, -1, A > 0.3).tolist()))
    assert read(scores="a.json").reasons() and "may mark a missing" in caplog.text
    assert not read(scores="a.json", value="accuracy").reasons()


def graded(wrong):
    return "I" * wrong + "C" * (40 - wrong)


def means(**keys):
    return {name: pytest.approx(own.mean()) for name, own in losses(**keys).items()}


def plan(*solvers, **config):
    return {"steps": [{"solver": name, "params": {}} for name in solvers], "config": config}


def interleave(first, second):
    """Two ways of running two tasks, so that the latest logs are of different ways."""
    order = [("x", 4, first), ("x", 28, second), ("y", 28, second), ("y", 4, first)]
    for k, (task, wrong, way) in enumerate(order):
        rows = samples(salt=task, match=graded(wrong))
        write(f"logs/{k}.eval", rows, "m", task, str(k), **way(task))


def test_each_setting_is_a_model():
    def effort(level, connections):
        config = {"reasoning_effort": level}
        return lambda task: {
            "spec": {"model_generate_config": config | {"max_connections": connections[task]}},
            "plan": plan(f"solve_{task}", max_tokens=len(task) + ord(task)),
        }

    interleave(effort("high", {"x": 1, "y": 2}), effort("low", {"x": 3, "y": 4}))
    expected = {"m (reasoning_effort=high)": 0.1, "m (reasoning_effort=low)": 0.7}
    assert means(scores="logs") == expected


def test_each_solver_is_a_model_although_tasks_bring_their_own():
    interleave(
        lambda task: {"spec": {"solver": "cot"}, "plan": plan("cot", "generate")},
        lambda task: {"plan": plan(f"solve_{task}")},
    )
    assert means(scores="logs") == {"m (solver=cot)": 0.1, "m (solver=unset)": 0.7}


def test_no_credential_enters_a_models_name():
    def served(url):
        return lambda task: {"spec": {"model_args": {"api_key": "hunter" + task, "url": url}}}

    interleave(served("me:hunter@a"), served("me:hunter@b"))
    found = means(scores="logs")
    assert list(found.values()) == [0.1, 0.7] and "hunter" not in "".join(found)


def test_arguments_that_choose_the_samples_make_tasks_and_others_make_models():
    def run(subject, wrong, cot=False):
        spec = {"task_args": {"subject": subject, "cot": cot}}
        write(f"logs/{subject}{cot}.json", samples(salt=subject, match=graded(wrong)), spec=spec)

    run("law", 8), run("art", 16)
    (column,) = read(scores="logs").columns.values()
    assert (len(column.losses), column.losses.mean()) == (80, pytest.approx(0.3))
    assert set(column.examples.groups) == {"quiz (subject=law)", "quiz (subject=art)"}
    other = Path(write("logs/other.json", samples(salt="?", match=graded(0)), task="other"))
    assert means(scores="logs") == {"org/m": 0.2}
    other.unlink(), run("law", 4, cot=True), run("art", 4, cot=True)
    assert means(scores="logs") == {"org/m (cot=False)": 0.3, "org/m (cot=True)": 0.1}


@pytest.mark.parametrize("odd", ["", "c", "maybe", ["C"]], ids=str)
def test_a_grade_that_inspect_cannot_read_is_zero(caplog, odd):
    rows = samples(judge=[odd, *GRADES[1:]], match="C" * 40)
    table = read(scores=write("a.json", rows, results=figures(judge=0.725, match=1)))
    np.testing.assert_array_equal(table.columns["org/m"].losses, [1, *LOSSES[1:]])
    assert not table.reasons() and "1 value(s) of judge are no grade" in caplog.text


def test_the_main_scorer_is_never_passed_over():
    rows = samples(judge=["good"] * 40, match=GRADES)
    table = read(scores=write("a.json", rows, results=figures(judge=1, match=0.75)))
    assert "does not add up to its judge" in table.reasons()["org/m"]
    write("a.json", rows, results={"headline": {"scorer": "judge"}})
    with pytest.raises(InputError, match="main scorer, judge. To assess another, set value=match"):
        read(scores="a.json")


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"invalidated": True}, "invalidated"),
        ({"results": {"early_stopping": {"early_stops": [{"id": 41}]}}}, "stopped early"),
        ({"results": {"total_samples": 90, "logged_samples": 40}}, "stopped early"),
        ({"results": {"total_samples": 40, "early_stopping": {"early_stops": []}}}, None),
        ({"config": {"limit": 40}, "spec": {"dataset": {"samples": 90}}}, "--limit"),
        ({"config": {"limit": [10, 50]}}, "--limit"),
        ({"config": {"sample_id": ["1*"]}}, "--sample-id"),
        ({"config": {"limit": 50}, "spec": {"dataset": {"samples": 40}}}, None),
        ({"config": {"limit": 40, "sample_shuffle": 0}}, None),
        ({"config": {"limit": 40}, "spec": {"dataset": {"shuffled": True}}}, None),
    ],
)
def test_only_a_whole_task_or_a_random_sample_is_certified(fields, reason):
    reasons = read(scores=write("logs/b.eval", samples(match=GRADES), **fields)).reasons()
    assert reason in reasons["org/m"] if reason else not reasons


def test_invalidated_samples_do_not_count():
    rows = samples(match=graded(4))
    rows[20:] = [row | {"invalidation": {"author": "a"}} for row in rows[20:]]
    table = read(scores=write("a.json", rows), value="match")
    assert table.columns["org/m"].losses.mean() == 0.2 and "invalid" in table.reasons()["org/m"]


def test_a_log_with_many_unscored_samples_is_certified_only_if_asked():
    write("a.json", samples(match=[None] * 10 + ["C"] * 30))
    assert "no match for 25.0%" in read(scores="a.json").reasons()["org/m"]
    assert not read(scores="a.json", value="match").reasons()


def test_models_that_were_scored_differently_get_no_verdict():
    write("logs/a.eval", epochs(), "a", config={"epochs_reducer": ["max"]})
    write("logs/b.eval", samples(match=GRADES), "b")
    assert "not scored alike" in read(scores="logs").reasons()["b"]
    assert not read(scores="logs", value="match").reasons()
