"""In files of losses or scores: columns that are no models, pooled models, and unpaired rows."""

import numpy as np
import pandas as pd
import pytest
from file_support import losses, read, save

from riskrun.errors import InputError

N = 60
RNG = np.random.default_rng(0)
A, B = RNG.random((2, N)).round(3)
COUNTS = RNG.integers(2, 30, N)
TWICE = {"id": np.tile(np.arange(N), 2), "loss": np.r_[A, B]}


@pytest.mark.parametrize(
    ("key", "names", "expected"),
    [
        ("scores", ["total_time", "working_time"], "has no scores"),
        ("scores", ["num_samples"], "has no scores"),
        ("losses", ["total_time", "working_time"], "not models"),
        ("losses", ["prompt_tokens", "completion_tokens"], "not models"),
        ("losses", ["latency_ms", "n_retries"], "not models"),
    ],
)
def test_durations_and_counts_are_no_models(key, names, expected):
    save(grade=np.where(A > 0.5, "C", "I"), **dict.fromkeys(names, COUNTS))
    with pytest.raises(InputError, match=expected):
        read(**{key: "f.csv"})
    assert list(losses(losses="f.csv", columns=names)) == names


def test_counts_beside_results_are_left_out():
    save(forest=A, n_beats=B, num_steps=COUNTS, retries=0, year=2020 + COUNTS % 3)
    table = read(losses="f.csv")
    assert list(table.columns) == ["forest", "n_beats"] and not table.reasons()
    table = read(losses=save(loss=A, cost=B, lr=0.1))
    assert list(table.columns) == ["loss"] and not table.reasons()


@pytest.mark.parametrize(
    "columns",
    [
        {"latency_ms": 100 * A},
        {"llama_latency": A, "gpt_latency": B},
        {"loss": A, "baseline_loss": B},
        {"lr": A, "rf": B},
        {"north": COUNTS % 3 - 1, "south": COUNTS % 4 - 1},
        {"zero_shot": COUNTS, "multi_step": COUNTS[::-1], "first_run": COUNTS + 1},
        {"naive": COUNTS, "fitted_line": 30 * A},
        {"alpha": np.arange(N) % 2, "beta": 1 * (A > 0.5)},
    ],
    ids=" ".join,
)
def test_ordinary_models_raise_no_alarm(caplog, columns):
    table = read(losses=save(**columns))
    assert list(table.columns) == list(columns) and not table.reasons() and not caplog.text


@pytest.mark.parametrize(
    ("key", "columns", "advice"),
    [
        ("losses", {"value": A, "difficulty": B}, "value=value"),
        ("losses", {"mse": A**2, "mae": A}, "value=mse"),
        ("scores", {"gpt": A > 0.5, "llama": A > 0.2, "difficulty": B}, "drop=[difficulty]"),
        ("scores", {"score": np.where(A > 0.9, -1, B)}, "may mark a missing"),
        ("scores", {"score": np.where(A > 0.9, -999, A > 0.5)}, "may mark a missing"),
        ("losses", {"forest": A, "net": B, "age": COUNTS}, "drop=[age]"),
    ],
)
def test_doubtful_models_are_not_certified_until_they_are_named(caplog, key, columns, advice):
    assert len(read(**{key: save(**columns)}).reasons()) == len(columns) and advice in caplog.text
    assert not read(**{key: "f.csv"}, columns=list(columns)).reasons()


@pytest.mark.parametrize("keys", [{}, {"id": "id"}])
def test_each_value_of_a_setting_is_a_model(keys):
    save(**TWICE, temperature=np.repeat([0.2, 1], N))
    found = losses(losses="f.csv", **keys)
    np.testing.assert_equal(found, {"temperature=0.2": A, "temperature=1.0": B})
    pooled = losses(losses="f.csv", id="id", drop=["temperature"])
    np.testing.assert_allclose(pooled["loss"], (A + B) / 2)


def test_settings_within_models_and_files():
    for name, shift in {"a": 0, "b": 1}.items():
        save(f"m/{name}.csv", id=TWICE["id"], loss=TWICE["loss"] + shift, k=np.repeat([1, 5], N))
    expected = {"a (k=1)": A, "a (k=5)": B, "b (k=1)": A + 1, "b (k=5)": B + 1}
    np.testing.assert_equal(losses(losses="m"), expected)
    long = pd.concat(pd.read_csv(f"m/{name}.csv").assign(model=name) for name in "ab")
    found = losses(losses=save(**long))
    np.testing.assert_allclose([found[name] for name in expected], [*expected.values()])


@pytest.mark.parametrize("values", [[64, 256], [1, 2], ["narrow", "wide"]], ids=str)
def test_other_columns_that_may_be_settings_void_the_intervals(caplog, values):
    save(**TWICE, width=np.repeat(values, N))
    assert read(losses="f.csv", id="id").reasons() and "set model=width" in caplog.text
    assert not read(losses="f.csv", model="width").reasons()
    assert not read(losses="f.csv", id="id", drop=["width"]).reasons()


def test_blocks_of_a_setting_void_the_intervals(caplog):
    save(loss=TWICE["loss"], lr=np.repeat([0.1, 0.01], N))
    assert read(losses="f.csv").reasons() and "set model=lr" in caplog.text
    np.testing.assert_equal(losses(losses="f.csv", model="lr"), {"0.1": A, "0.01": B})


def test_a_setting_of_each_model_or_of_the_examples_pools_nothing():
    save(model=np.repeat(["a", "b"], N), loss=TWICE["loss"], lr=np.repeat([0.1, 0.01], N))
    assert not read(losses="f.csv").reasons()
    assert not read(losses=save(loss=A, depth=np.arange(N) % 3 + 1), value="loss").reasons()


@pytest.mark.parametrize(
    ("name", "values"), [("seed", [42, 7]), ("go", [0, 1]), ("step", [1, 2]), ("k", [0, 1])]
)
def test_repeats_are_no_settings(name, values):
    table = read(losses=save(**TWICE, **{name: np.repeat(values, N)}), id="id")
    np.testing.assert_allclose(table.columns["loss"].losses, (A + B) / 2)
    assert not table.reasons()


def judged(name, numbers, **more):
    texts = [f"Describe thing {k}." for k in numbers]
    save(f"j/{name}.csv", instruction=texts, preference=1 + np.resize(A, 99)[numbers], **more)


def test_rows_without_ids_are_matched_by_what_identifies_them():
    judged("north", np.arange(N)), judged("south", RNG.permutation(N))
    np.testing.assert_allclose([*losses(scores="j", score_max=2).values()], [1 - A] * 2)
    (
        judged("north", np.delete(np.arange(N + 1), 5)),
        judged("south", np.delete(np.arange(N + 1), 45)),
    )
    with pytest.raises(InputError, match="lacks 1 of the 60 examples .* 1 row.s. left over"):
        read(scores="j", score_max=2)


def test_rows_with_one_id_must_agree_in_what_else_identifies_them(caplog):
    ids = np.arange(N) + 100
    judged("north", np.arange(N), id=ids), judged("south", np.arange(N)[::-1], id=ids)
    with pytest.raises(InputError, match="id=instruction matches them"):
        read(scores="j", score_max=2)
    save("j/south.csv", id=ids, instruction=[f"Sum {k * k}" for k in ids], preference=A)
    assert len(read(scores="j", score_max=2).reasons()) == 2
    assert not read(scores="j", score_max=2, drop=["instruction"]).reasons()


def test_each_models_own_answers_need_not_agree():
    for name in ("north", "south"):
        judged(name, np.arange(N), output=[f"{name} says {x}" for x in RNG.permutation(N)])
    assert not read(scores="j", score_max=2).reasons()


def test_the_models_of_a_long_file_without_ids_are_matched_too():
    order = RNG.permutation(N)
    texts = [f"Case {k}" for k in (*range(N), *order)]
    save(model=np.repeat(["a", "b"], N), instruction=texts, loss=np.r_[A, B[order]])
    np.testing.assert_equal(losses(losses="f.csv"), {"a": A, "b": B})


@pytest.mark.parametrize(("key", "name"), [("losses", "loss"), ("scores", "score")])
def test_columns_that_describe_the_examples_are_left_out_beside_a_plain_name(caplog, key, name):
    table = read(**{key: save(age=COUNTS, difficulty=B, **{name: A, f"old_{name}": B})})
    assert list(table.columns) == [name, f"old_{name}"] and not table.reasons()
    assert "not assessed: age, difficulty" in caplog.text


def test_a_frame_of_numbers_is_checked_too():
    frame = pd.DataFrame({"forest": A, "net": B, "age": COUNTS})
    assert read(losses=frame).reasons() and not read(losses=frame[["forest", "net"]]).reasons()
    assert not read(losses=frame, columns=list(frame)).reasons()
    with pytest.raises(InputError, match="not models"):
        read(losses=pd.DataFrame({"total_time": A, "working_time": B}))


def test_epochs_of_training_are_no_repeats(caplog):
    epochs = np.repeat([1, 2], N)
    assert read(losses=save(**TWICE, epoch=epochs)).reasons() and "model=epoch" in caplog.text
    assert not read(
        scores=save(id=TWICE["id"], score=TWICE["loss"], epoch=epochs), id="id"
    ).reasons()


@pytest.mark.parametrize("name", ["time_per_example", "price_per_example", "time_taken"])
def test_what_a_judge_spent_is_no_model(name):
    found = losses(scores=save(preference=1 + A, **{name: B}), score_max=2)
    assert list(found) == ["preference"]


def test_later_files_are_compared_on_a_column_that_the_first_lacks():
    ids = np.arange(N) + 100
    save("j/a.csv", id=ids, preference=1 + A)
    judged("b", np.arange(N), id=ids), judged("c", np.arange(N)[::-1], id=ids)
    with pytest.raises(InputError, match="b and c disagree on the instruction"):
        read(scores="j", score_max=2)


def test_a_missing_cluster_column_is_named(refused):
    assert "no column 'site', which cluster" in refused(
        f"assess losses={save(loss=A)} cluster=site"
    )
