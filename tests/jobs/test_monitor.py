"""``monitor``: its alarms, the rows that it counts, its blocks, and its folder."""

import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from loan_cases import held_out, loans, scores

import riskrun
from riskrun import files, risks
from riskrun.analysis.monitor import ledger, state
from riskrun.data.tables import parts
from riskrun.errors import InputError

RATE = {"limit": 0.1, "plots": False}


def errors(*spells, seed=0):
    """0/1 losses, from pairs of a length and a rate."""
    rates = np.concatenate([np.full(*spell) for spell in spells])
    return pd.DataFrame({"loss": 1 * (np.random.default_rng(seed).random(len(rates)) < rates)})


def last(watcher):
    table = watcher.table
    return table[table["call"] == table["call"].max()].drop(columns="call").set_index("group")


def counted(*calls, **keys):
    watcher = riskrun.monitor(limit=1000, **keys)
    return [watcher.update(call).table["examples"].iloc[-1] for call in calls]


def test_an_alarm_exits_with_3_and_stays_raised(cli):
    for name, spell in {"calm": (900, 0.05), "bad": (400, 0.4), "good": (3000, 0)}.items():
        errors(spell).to_csv(f"{name}.csv", index=False)
    assert "No alarm" in cli("monitor losses=calm.csv limit=0.1 plots=false output_dir=w").out
    assert "is broken" in cli("monitor w losses=bad.csv", code=3).out
    cli("monitor w losses=good.csv plots=true", code=3)
    cli("monitor w", code=3)
    table, page = pd.read_csv("w/monitor.csv"), Path("w/report.html").read_text()
    assert list(table["examples"]) == [900, 1300, 4300] and table["value"].iloc[-1] < 0.1
    assert list(table["evidence"] >= 1) == list(table["alarm_at"].between(901, 990)) == [0, 1, 1]
    assert Path("w/plots/monitor.png").exists()
    assert "is broken" in page


@pytest.mark.parametrize(
    "keys",
    [
        {"risk": "cvar_0.2", "limit": 2.5, "each": "site"},
        {"limit": 1, "time": "day", "block": 10, "each": "site"},
        {"limit": 1, "time": "order", "block": 7},
        {"limit": 1, "cluster": "visit", "each": "site"},
        {"limit": 0.9, "time": "day"},
        {"risk": "extremile_2", "limit": 1.3, "each": "site"},
        {"risk": "extremile_2", "limit": 1.3, "cluster": "visit", "block": 20},
    ],
    ids=["rows", "time", "order", "clusters", "chosen blocks", "batches", "batches of clusters"],
)
def test_the_result_does_not_depend_on_the_calls(keys, monkeypatch):
    rng, rows = np.random.default_rng(0), np.arange(2000)
    frame = pd.DataFrame({"loss": rng.exponential(np.where(rows < 800, 0.8, 2.5)).round(1)})
    frame["site"] = np.where(rows < 300, "b", rng.choice(["a", "b"], len(rows)))
    frame["day"], frame["visit"] = rows // 6, np.where(rows % 50 < 45, rows // 5, 3)
    whole = riskrun.monitor(losses=frame, value="loss", **keys)
    monkeypatch.setattr(state, "CHUNK", 97)
    cut = riskrun.monitor(value="loss", **keys)
    for part in np.split(rows, [1, 2, 3, 299, 803, 804, 1111]):
        cut.update(frame.iloc[part])
    assert whole.alarm and last(whole)["alarm_at"].min() > 800
    pd.testing.assert_frame_equal(last(cut), last(whole), rtol=1e-9)
    expected = float(risks.parse(keys.get("risk", "mean"))(frame["loss"].to_numpy()))
    assert last(cut).loc["all", "value"] == pytest.approx(expected)


def test_blocks_are_bet_on_as_single_losses():
    frame = errors((4000, 0.13)).assign(day=np.arange(4000) // 8)
    means = frame.groupby("day")["loss"].mean()[:-1]  # the last block is still open
    expected = last(riskrun.monitor(losses=means, **RATE))["evidence"]["all"]
    shuffled = frame.sample(frac=1, random_state=0)
    for rows, keys in ((shuffled, {"time": "day", "block": 5}), (frame, {"cluster": "day"})):
        found = last(riskrun.monitor(losses=rows, **RATE, **keys))["evidence"]["all"]
        assert found == pytest.approx(expected)


def test_one_bad_cluster_is_one_bet(cli):
    frame = errors((600, 0.05), (200, 1.0))
    frame["patient_id"] = np.r_[np.arange(600) // 3, [999, 998] * 100]
    frame.to_csv("visits.csv", index=False)
    said = " ".join(cli("monitor losses=visits.csv limit=0.1 plots=false").out.split())
    assert "cluster=patient_id" in said and "198 rows add no evidence" in said
    cli("monitor losses=visits.csv limit=0.1 plots=false cluster=none", code=3)


@pytest.mark.parametrize("layout", ["mixed", "by store", "dated"])
def test_clusters_that_keep_coming_back_are_followed(layout):
    frame = errors((1200, 0.05), (2400, 0.9)).assign(store_id=np.arange(3600) % 30 + 100)
    if layout == "by store":
        frame["store_id"] = np.arange(3600) // 20 % 30 + 100
    weeks = [frame[k : k + 600] for k in range(0, 3600, 600)]
    if layout == "dated":
        weeks = [frame.assign(day=np.arange(3600) // 100)]
    guessed, named = riskrun.monitor(**RATE), riskrun.monitor(cluster="store_id", **RATE)
    for week in weeks:
        guessed.update(week), named.update(week)
    assert last(guessed)["alarm_at"]["all"] > 1200 and "followed in" in str(guessed.summary[0])
    assert not named.alarm and "an alarm may never come" in str(named.summary[0])


def test_new_clusters_whose_rows_are_scattered_stay_one_bet_each():
    watcher, rng = riskrun.monitor(**RATE), np.random.default_rng(0)
    for week in range(5):
        patients = rng.permutation(1000) // 20 + 50 * week
        watcher.update({"patient_id": patients, "loss": 1 * (patients % 50 < 2 * week)})
    assert "on 250 complete clusters" in str(watcher.summary[0]) and not watcher.alarm


def spells(seed, rows=6000, length=60):
    """Errors at the limit of 10%, all in spells."""
    rng = np.random.default_rng(seed)
    lengths = rng.geometric(np.tile([1 / 9, 1], 100) / length)
    return np.repeat(np.tile([0.0, 1.0], 100), lengths)[:rows]


@pytest.mark.parametrize("time", ["order", None])
def test_spells_at_the_limit_raise_no_false_alarm(time):
    streams = [spells(seed) for seed in range(20)]
    assert sum(riskrun.monitor(losses=x, time=time, **RATE).alarm for x in streams) <= 1
    assert all(riskrun.monitor(losses=x, block=1, **RATE).alarm for x in streams[:3])


def test_blocks_follow_the_spells_and_a_lasting_rise_does_not_hide():
    def size(losses):
        said = riskrun.monitor(losses=losses, time="order", **RATE).summary[0]
        return int(re.search(r"now ([\d,]+) rows", str(said))[1].replace(",", ""))

    assert size(spells(0, 30_000, 200)) > 500 > 5 * size(errors((15_000, 0.05), (15_000, 0.5)))
    risen = np.append(spells(1), np.maximum(spells(2, 12_000), errors((12_000, 0.15))["loss"]))
    assert last(riskrun.monitor(losses=risen, **RATE))["alarm_at"]["all"] > 6000


@pytest.mark.parametrize("time", ["order", None])
@pytest.mark.parametrize(("swing", "delay"), [(0.02, 500), (0.045, 9000)])
def test_a_slow_drift_within_the_limit_hides_no_outage(time, swing, delay):
    rates = np.append(0.045 + swing * np.sin(np.arange(40_000) / 1500), np.full(delay, 0.9))
    watcher = riskrun.monitor(losses=np.random.random(len(rates)) < rates, time=time, **RATE)
    assert watcher.alarm and last(watcher)["alarm_at"]["all"] > 40_000


def test_one_bad_spell_among_independent_rows_is_a_change(cli):
    errors((900, 0.05), (200, 0.4), (9000, 0.02)).to_csv("a.csv", index=False)
    pd.DataFrame({"loss": spells(0)}).to_csv("b.csv", index=False)
    assert "is broken" in cli("monitor losses=a.csv limit=0.1 plots=false output_dir=w", code=3).out
    said = " ".join(cli("monitor w losses=b.csv", code=3).out.split())
    assert "It may be false" in said and "not independent" in said and "block= overrules" in said


@pytest.mark.parametrize("column", ["region", "size", "age", "loss"])
def test_rows_that_are_sorted_by_a_column_raise_no_false_alarm(column):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"size": rng.random(3000), "day": rng.integers(0, 50, 3000)})
    frame["region"] = np.where(frame["size"] < 0.8, "west", "east")
    frame["age"] = (80 * frame["size"]).astype(int)
    frame["loss"] = rng.exponential(np.where(frame["size"] < 0.8, 0.5, 2.5))
    rows, keys = frame.sort_values(column), {"value": "loss", "limit": 1}
    watcher = riskrun.monitor(losses=rows, **keys)
    assert not watcher.alarm and "so were shuffled" in str(watcher.summary[0])
    assert riskrun.monitor(losses=rows, block=1, **keys).alarm
    assert riskrun.monitor(losses=rows.assign(day=np.arange(3000) // 60), **keys).alarm


@pytest.mark.parametrize("column", ["region", "loss"])
def test_sorted_clusters_raise_no_false_alarm(column):
    frame = errors((3000, 0.02), (1000, 0.25)).assign(customer_id=np.arange(4000) // 4)
    frame["region"] = np.repeat([*"abcd"], 1000)
    rows = frame.sort_values(column, ascending=False, kind="stable")
    watcher = riskrun.monitor(losses=rows, **RATE)
    assert not watcher.alarm and "on 999 complete clusters" in str(watcher.summary[0])
    assert riskrun.monitor(losses=rows, block=1, **RATE).alarm


def test_a_few_errors_on_top_were_sorted_and_many_at_the_end_are_an_outage():
    assert not riskrun.monitor(losses=[1] * 3 + [0] * 800, limit=0.01).alarm
    watcher = riskrun.monitor(losses=[0] * 950 + [1] * 50, **RATE)
    assert watcher.alarm and "an outage or a sorted file" in str(watcher.summary[0])


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a.jsonl", "a.parquet", "a.npy", "odd.csv"])
def test_a_long_file_is_read_in_parts_with_the_same_result(name, monkeypatch):
    frame = pd.concat([errors((450, 0.02))] * 2 + [errors((700, 0.3))], ignore_index=True)
    frame["note"] = np.where(frame.index % 3, "plain", 'two\nlines, "quoted"')
    if name == "odd.csv":
        text = frame.to_csv(sep=";", index=False)
        Path(name).write_text(f"Weekly export\n\n{text}End of report\n")
    elif name == "a.npy":
        np.save(name, frame["loss"])
    elif name == "a.jsonl":
        frame.to_json(name, orient="records", lines=True)
    elif name == "a.parquet":
        pytest.importorskip("pyarrow")
        frame.to_parquet(name)
    else:
        frame.to_csv(name, index=False)
    expected, sizes, add = last(riskrun.monitor(losses=name, **RATE)), [], ledger.Ledger.append
    monkeypatch.setattr(parts, "ROWS", 200)
    monkeypatch.setattr(parts, "_SAMPLE", 50)
    monkeypatch.setattr(ledger.Ledger, "append", lambda x, y: (sizes.append(len(y)), add(x, y)))
    watcher = riskrun.monitor(losses=name, **RATE)
    assert watcher.alarm and sum(sizes) == 1600 and max(sizes) <= 400
    pd.testing.assert_frame_equal(last(watcher), expected)
    assert last(watcher.update(name))["examples"]["all"] == 1600


def test_a_long_file_that_parts_would_misread_is_read_whole(trained, monkeypatch, refused):
    monkeypatch.setattr(parts, "ROWS", 200)
    monkeypatch.setattr(parts, "_SAMPLE", 50)
    rows = loans(1500, 1).assign(day=np.arange(1500) // 10)
    for frame, keys in ((rows, {}), (rows[::-1], {"time": "day"}), (rows.sort_values("x"), {})):
        frame.to_csv("long.csv", index=False)
        found, expected = (
            last(riskrun.monitor(trained / "amount", data, limit=1, **keys))
            for data in ("long.csv", frame)
        )
        pd.testing.assert_frame_equal(found, expected)
    errors((1500, 0.1)).assign(loss=lambda x: x["loss"].mask(x.index == 1200, -1)).to_csv("b.csv")
    assert "b.csv, row 1201" in refused("monitor losses=b.csv limit=0.5 output_dir=w")
    assert riskrun.monitor("w").table.empty


def test_groups_share_delta_and_raise_their_own_alarms():
    frame = errors((3000, 0.02)).assign(site=np.tile(["a"] * 9 + ["b"], 300))
    frame.loc[frame["site"] == "b", "loss"] = errors((300, 0.3))["loss"].to_numpy()
    found = last(riskrun.monitor(losses=frame, each="site", **RATE))
    assert list(found["alarm_at"].notna()) == [False, False, True]
    alone = last(riskrun.monitor(losses=frame.query("site == 'b'"), delta=0.05 / 12, **RATE))
    assert found["evidence"]["b"] == pytest.approx(alone["evidence"]["all"])
    assert found["alarm_at"]["b"] == 10 * alone["alarm_at"]["all"]


@pytest.mark.parametrize("kind", ["errors", "amounts", "named"])
def test_repeated_rows_count_once(kind, monkeypatch):
    monkeypatch.setattr(ledger, "PART", 64)
    frame = errors((2000, 0.1))
    if kind == "amounts":
        frame["loss"] = np.random.default_rng(0).exponential(size=2000)
    if kind == "named":
        frame["name"] = [f"case {k}" for k in range(2000)]
    calls = [frame[:500], frame[:500], frame[:900], frame[700:1400], frame[200:600], frame]
    assert counted(*calls) == [500, 500, 900, 1400, 1400, 2000]
    assert counted(*calls[:2], all_new=True) == [500, 1000]
    if kind == "named":
        corrected = frame[300:700].assign(loss=lambda x: x["loss"].mask(x.index == 400, 7))
        assert counted(frame[:500], corrected.sample(frac=1, random_state=0)) == [500, 700]


def test_a_growing_export_counts_once_in_any_order():
    frame = errors((3000, 0.1)).assign(day=np.arange(3000) // 100)
    amounts = frame.assign(loss=np.random.default_rng(0).exponential(size=3000))
    for rows, by in ((frame, "day"), (amounts, "loss")):
        calls = [
            rows[:n].sort_values(by, ascending=False, kind="stable") for n in (1000, 2000, 3000)
        ]
        assert counted(*calls) == [1000, 2000, 3000]


def test_rows_are_recognised_in_another_format():
    frame = errors((60, 0.05)).assign(day=pd.date_range("2024-03-01", periods=60), area=1.5)
    frame.iloc[:, ::-1].to_csv("excel.csv", sep=";", decimal=",", date_format="%d.%m.%Y")
    assert counted(frame[:40], "excel.csv", value="loss") == [40, 60]


def test_honest_equal_rows_all_count():
    weeks = [errors((200, 0.1), seed=seed) for seed in range(4)]
    for calls in (
        [[0.0] * 30, [0.0] * 30, [1.0] * 30, [1.0] * 30],
        [[1.0], [1.0], [0.0], [0.0]],
        weeks,
        [week.assign(x=np.insert(np.random.random(199), 90, 0)) for week in weeks],
        [week.assign(id=range(200)) for week in weeks],
        [np.random.exponential(size=500).round(2) for _ in range(4)],
    ):
        assert counted(*calls) == [k * len(calls[0]) for k in (1, 2, 3, 4)]


def test_a_list_of_dicts_is_a_table():
    watcher = riskrun.monitor(losses=[{"loss": 1}, {"loss": 0}], limit=0.1)
    assert watcher.table[["examples", "value"]].values.tolist() == [[2, 0.5]]


def test_ids_decide_if_they_are_named():
    calls = [pd.DataFrame({"ref": ids, "loss": 0}) for ids in ([2**60, 2**60 + 1], [7, 2**60, 7])]
    assert counted(*calls, id="ref") == [2, 3]


def test_a_short_file_is_known_by_its_path():
    watcher, found = riskrun.monitor(limit=0.5), []
    for losses in ("0", None, "001", "0010", "11", "110", None):  # a log, which is then overwritten
        if losses:
            Path("log.csv").write_text("\n".join(["loss", *losses]))
            os.utime("log.csv", (len(found), len(found)))  # whatever the clock's resolution
        found.append(watcher.update("log.csv").table["examples"].iloc[-1])
    assert found == [1, 1, 3, 4, 6, 9, 9]


@pytest.mark.parametrize("step", range(1, 7))
def test_a_killed_call_loses_nothing(step, monkeypatch):
    weeks, atomic, left = (
        [errors((300, 0.12), seed=seed) for seed in range(2)],
        files.atomic,
        [step],
    )

    def dying(path):
        left[0] -= 1
        if not left[0]:
            raise KeyboardInterrupt
        return atomic(path)

    monkeypatch.setattr(files, "atomic", dying)
    for week in weeks:
        try:
            watcher = riskrun.monitor(losses=week, output_dir="w", **RATE)
        except KeyboardInterrupt:
            watcher = riskrun.monitor(losses=week, output_dir="w", **RATE)
    assert left[0] <= 0 and pd.read_csv("w/monitor.csv")["examples"].iloc[-1] == 600
    expected = last(riskrun.monitor(losses=pd.concat(weeks), **RATE))
    pd.testing.assert_frame_equal(last(watcher), expected)
    assert watcher.update(weeks[1]).table["examples"].iloc[-1] == 600


def test_a_killed_first_call_leaves_no_guess_behind(monkeypatch):
    frame = errors((2000, 0.9)).assign(day=np.arange(2000) // 50, user_id=np.arange(2000) % 7)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(ledger.Ledger, "append", lambda *_: 1 / 0)
        riskrun.monitor(losses=frame, output_dir="w", **RATE)
    assert riskrun.monitor("w", losses=frame).alarm


def test_calls_at_once_all_count():
    weeks = [errors((300, 0.1), seed=seed % 4) for seed in range(6)]
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda week: riskrun.monitor(losses=week, output_dir="w", **RATE), weeks))
    found = last(riskrun.monitor("w")).loc["all"]
    assert (found["examples"], found["value"]) == (1200, pd.concat(weeks[:4])["loss"].mean())


@pytest.mark.parametrize(
    ("run", "keys"),
    [
        ("paid", {"rule": "abstain", "limit": 0.1, "each": ["sex", "region"]}),
        ("paid", {"rule": "abstain", "loss": "brier", "risk": "cvar_0.5", "limit": 0.5}),
        ("paid", {"rule": "abstain", "loss": "brier", "risk": "extremile_2", "limit": 0.4}),
        ("paid", {"rule": "set", "limit": 0.1, "each": "class"}),
        ("paid", {"rule": "threshold", "limit": 0.1}),
        ("amount", {"rule": "interval", "limit": 0.1}),
        ("amount", {"rule": "abstain", "risk": "value_at_risk_0.2", "limit": 2}),
        (None, {"rule": "threshold", "limit": 0.1, "probability": "chance"}),
    ],
    ids=lambda x: x["rule"] if isinstance(x, dict) else x,
)
def test_a_rule_is_watched_in_its_groups(trained, run, keys):
    make, first = (
        (loans, {"run": trained / run}) if run else (scores, {"predictions": scores(900, 1)})
    )
    certified = riskrun.control(**first, **keys, plots=False, output_dir="safe")
    calm, bad = make(1500, 2), make(600, 3)
    watcher = riskrun.monitor("safe", calm)
    assert not watcher.alarm and list(last(watcher).index) == list(certified.table["group"])
    check = riskrun.assess_runs("safe", data=calm, risks=["mean"], resamples=100, plots=False)
    for column in ("examples", "value", "limit"):
        assert list(last(watcher)[column]) == pytest.approx(list(check.control[column]), rel=1e-3)
    assert (last(watcher)["evidence"] < 1).all()
    target = run or "target"
    assert watcher.update(bad.assign(**{target: np.roll(bad[target], 1)})).alarm


def test_a_group_is_known_in_another_case(trained):
    keys = {"rule": "set", "limit": 0.1, "each": "sex", "plots": False}
    riskrun.control(trained / "paid", **keys, output_dir="safe")
    first, second = loans(200, 1), loans(200, 2)
    expected = {"all": 400, **pd.concat([first, second])["sex"].value_counts()}
    for given in ({}, {"each": "sex"}):
        watcher = riskrun.monitor("safe", first, **given)
        watcher.update(second.assign(sex=second["sex"].str.upper()))
        assert last(watcher)["examples"].to_dict() == expected


def test_any_loss_of_a_run_can_be_watched(trained):
    rows = loans(400, 1)
    is_wrong = riskrun.predict(trained / "paid", rows)["prediction"] != rows["paid"]
    watcher = riskrun.monitor(trained / "paid", rows, loss="false_negative", limit=0.3, each="sex")
    expected = is_wrong[(rows["paid"] == "yes") & (rows["sex"] == "m")].mean()
    assert last(watcher)["value"]["m"] == pytest.approx(expected)

    def gap(predictions, targets):
        return (predictions - targets).abs()

    gaps = (riskrun.predict(trained / "amount", rows)["prediction"] - rows["amount"]).abs()
    keys = {"risk": "exceedance_2", "limit": 0.5, "plots": False}
    watcher = riskrun.monitor(trained / "amount", rows, loss=gap, output_dir="w", **keys)
    assert watcher.table["value"][0] == pytest.approx((gaps > 2).mean())
    with pytest.raises(InputError, match="own gap again"):
        riskrun.monitor("w", rows)


def test_a_module_is_watched_on_arrays_with_their_times():
    x, model = torch.randn(1400, 2), torch.nn.Linear(2, 2)
    y = model(x).argmax(1)
    riskrun.control(model, (x[:400], y[:400]), rule="set", limit=0.1, plots=False, output_dir="c")
    watcher = riskrun.monitor("c", model=torch.nn.Linear(2, 2))
    watcher.update((x[400:], 1 - y[400:]), time=np.arange(1000), block=50)
    assert watcher.alarm and watcher.table["alarm_at"][0] % 50 == 1
    with pytest.raises(InputError, match="bets on blocks of time"):
        watcher.update((x, y))


def test_rows_that_are_sorted_by_class_raise_no_false_alarm(trained):
    rows = pd.concat(
        [loans(900, 1).query("z > 1").assign(paid="yes"), loans(30, 2).assign(paid="no")]
    )
    keys = {"loss": "zero_one", "limit": 0.15}
    assert not riskrun.monitor(trained / "paid", rows[::-1], **keys).alarm
    assert riskrun.monitor(trained / "paid", rows[::-1], time="order", block=1, **keys).alarm
    with pytest.raises(InputError, match="positive and costs need"):
        riskrun.monitor(trained / "paid", rows, limit=1, positive="no")


def test_rows_that_were_fitted_are_left_out(trained):
    riskrun.control(trained / "paid", rule="set", limit=0.1, plots=False, output_dir="safe")
    rows = pd.concat([pd.read_csv(trained / "t.csv"), loans(100, 1)])
    assert riskrun.monitor("safe", rows).table["examples"][0] == 100
    plain = riskrun.monitor(trained / "paid", rows, limit=1)
    assert plain.table["examples"][0] == 100 + len(held_out(trained / "paid"))


def test_rows_without_labels_get_no_verdict_and_count_later(trained, cli):
    rows = loans(500, 1).assign(z=lambda x: x["z"] + 1, sex="f")
    rows.loc[:49, "x"] = 9
    rows.drop(columns="amount").to_csv("new.csv", index=False)
    said = cli("monitor", trained / "amount", "data=new.csv", "output_dir=w", "plots=false").out
    assert "No verdict" in said and "alarm" not in said and pd.read_csv("w/monitor.csv").empty
    inputs = pd.read_csv("w/inputs.csv", index_col="input")
    assert inputs["moved"].to_dict() == {"x": True, "z": True, "sex": True, "region": False}
    assert inputs["unfamiliar"]["x"] == 0.1 and inputs["shift"]["z"] == pytest.approx(1, abs=0.15)
    watcher = riskrun.monitor("w", rows.assign(amount=np.nan))
    watcher.update(rows.assign(amount=rows["amount"].where(rows.index % 2 == 0)), limit=1000)
    assert list(watcher.update(rows).table["examples"]) == [250, 500]
    assert not watcher.update(loans(500, 2)).inputs["moved"].any()


def test_a_monitor_moves_with_its_run_and_refuses_another(trained, cli, refused):
    shutil.copytree(trained / "amount", "here/run")
    loans(50, 1).to_csv("new.csv", index=False)
    cli("monitor here/run data=new.csv limit=100 plots=false output_dir=here/w")
    Path("here").rename("there")
    cli("monitor there/w data=new.csv")
    assert "another model" in refused("monitor", trained / "paid", "output_dir=there/w")
    assert "either a run" in refused("monitor there/w losses=new.csv")
    assert "Set limit=" in refused("monitor there/run data=new.csv")


def test_mistakes_are_refused_and_change_nothing(cli, refused):
    errors((100, 0.1)).to_csv("a.csv", index=False)
    Path("negative.csv").write_text("loss\n1\n-2\n")
    Path("right.csv").write_text("accuracy\n1\n0\n")
    Path("two.csv").write_text("bert,gpt\n1,2\n0.5,1\n")
    for words, cause in {
        "losses=a.csv": "limit=",
        "losses=a.csv limit=1 risk=variance": "monotone",
        "losses=a.csv limit=1 loss=brier": "Unknown key loss",
        "losses=a.csv limit=1 id=name": "no column 'name'",
        "losses=negative.csv limit=1": "row 2",
        "losses=two.csv limit=1": "value=",
        "losses=right.csv limit=1": "look(s) like scores, where higher is better. Name the losses",
    }.items():
        assert cause in refused(f"monitor {words} output_dir=w")
    cli("monitor losses=a.csv limit=0.5 plots=false output_dir=w")
    assert "began with limit=0.5" in refused("monitor w losses=a.csv limit=0.6")
    assert "not empty" in refused("monitor losses=a.csv limit=0.5 output_dir=.")
    assert len(pd.read_csv("w/monitor.csv")) == 1
    for name, cause in (("rows.bin", "cut short"), ("monitor.npz", "damaged")):
        Path("w", name).write_bytes(b"PK")
        assert cause in refused("monitor w losses=a.csv")
