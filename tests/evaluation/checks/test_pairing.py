"""Whether paired rows are the same examples."""

import numpy as np
import pandas as pd
import pytest

from riskrun.data.tables.formats import as_table
from riskrun.errors import InputError
from riskrun.evaluation.checks.pairing import (
    ExampleColumns,
    Indexes,
    check_same_examples,
    find_reordered_key,
)

N = 200
RNG = np.random.default_rng(0)
ORDER, TEXTS = RNG.permutation(N), np.array([f"Describe thing {k}." for k in range(N + 1)])
FLOATS, DAYS = RNG.normal(size=N), np.arange(N) % 30


def pair(name, ours, theirs):
    return [ExampleColumns.of(as_table({name: cells})) for cells in (ours, theirs)]


@pytest.mark.parametrize(
    ("name", "ours", "theirs", "is_id"),
    [
        ("wording", TEXTS[:N], TEXTS[ORDER], True),
        ("wording", np.delete(TEXTS, 5), np.delete(TEXTS, 45), True),
        ("wording", TEXTS[:N], TEXTS[[1, 0, *range(2, N)]], True),
        ("height", FLOATS, FLOATS[ORDER], True),
        ("day", DAYS, DAYS[ORDER], False),
        ("Unnamed: 0", np.arange(N), ORDER, False),
    ],
)
def test_the_same_values_on_other_rows_are_refused(name, ours, theirs, is_id):
    with pytest.raises(InputError, match=rf"not the same examples.*drop=\[{name}\]"):
        check_same_examples(*pair(name, ours, theirs))
    key = find_reordered_key(*pair(name, ours, theirs))
    assert (key and key.name) == (name if is_id else None)


@pytest.mark.parametrize("name", ["question", "image_id", "user_input", "text"])
def test_other_values_in_a_column_of_ids_or_inputs_get_a_warning(name):
    warning = check_same_examples(
        *pair(name, TEXTS[:N], [f"Describe {k * k}?" for k in ORDER]), by_id=True
    )
    assert warning.voids_intervals and f"{name} of 200 of 200" in warning.finding


@pytest.mark.parametrize(
    ("name", "ours", "theirs"),
    [
        ("transcript", TEXTS[:N], np.where(ORDER < 60, "mumble", TEXTS[:N])),
        ("text", TEXTS[:N], [f"Of {k}, I know {ORDER[k]} things." for k in range(N)]),
        ("text", *(np.where(RNG.random(N) < 0.8, DAYS, RNG.permutation(DAYS)) for _ in "ab")),
        ("latency", *RNG.integers(0, 400, (2, N))),
        ("tokens", *RNG.integers(0, 15, (2, N))),
        ("fold", DAYS, DAYS[ORDER]),
        ("rank", ORDER, ORDER[::-1]),
        ("request_id", TEXTS[:N], ORDER),
        ("path", [f"/a/{k}.jpg" for k in ORDER], [f"C:\\b\\{k}.png" for k in ORDER]),
        ("prompt", TEXTS[:N], [f"<user>{text}</user>" for text in TEXTS[:N]]),
        ("image_id", ORDER, [f"{k}.0" for k in ORDER]),
        ("Unnamed: 0", np.arange(N), 3 * ORDER),
    ],
)
def test_what_each_model_has_of_its_own_raises_no_alarm(name, ours, theirs):
    assert check_same_examples(*pair(name, ours, theirs)) is None
    assert find_reordered_key(*pair(name, ours, theirs)) is None


def test_row_numbers_say_nothing_against_ids():
    table = as_table({"index": np.arange(N)})
    assert (
        check_same_examples(ExampleColumns.of(table), ExampleColumns.of(table, ORDER), True) is None
    )


def test_pandas_indexes():
    plain, named = pd.Series(FLOATS), pd.Series(FLOATS, TEXTS[:N])
    with pytest.raises(InputError, match="indexes of a and b differ"):
        Indexes({"a": named, "array": FLOATS, "b": named.iloc[ORDER]}, None).compare()
    assert Indexes({"a": plain, "b": plain.iloc[ORDER]}, None).compare().voids_intervals
    assert Indexes({"a": named, "b": plain.set_axis(3 * ORDER)}, None).compare().voids_intervals
    assert Indexes({"a": plain, "b": named, "c": named.to_frame()}, None).compare() is None


def test_text_beside_the_same_prompts_is_each_models_own():
    answers = [[f"Answer {k}" for k in own] for own in (ORDER, ORDER + N)]
    rows = [ExampleColumns.of(as_table({"prompt": TEXTS[:N], "text": own})) for own in answers]
    assert check_same_examples(*rows) is None
