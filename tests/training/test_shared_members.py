"""A sweep over objectives fits a blend's common members once, and ends as separate runs do."""

import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pandas as pd
import pytest
from support import houses

import riskrun
from riskrun.training.caches import SharedFolder

TRAIN = (
    "train dataset=table dataset.path=t.csv dataset.target=price risks=[mean] plots=false "
    "model=auto model.folds=2"
)
LINE = f"{TRAIN} model.members=[linear] -m objective=mean,cvar_0.5"


@pytest.fixture(autouse=True)
def table(small_members):
    houses().assign(price=lambda t: t["price"] ** 2 / 1e6).to_csv("t.csv", index=False)


def fits(outcome):
    """How often a command fitted each member, by its progress lines."""
    printed = " ".join((outcome.out + outcome.err).split())
    return Counter(re.findall(r"Member \d+ of \d+, (\w+): \S+ \S+ out of fold, in ", printed))


def test_only_tilted_members_are_fitted_again_and_the_run_is_the_same(cli):
    command = f"{TRAIN} model.members=[trees,kernel,network,tilted_trees,tilted_network]"
    swept = cli(f"{command} -m objective=mean,cvar_0.5 output_dir=s")
    shared = {"trees": 1, "kernel": 1, "network": 1}
    assert fits(swept) == shared | {"tilted_trees": 2, "tilted_network": 2}
    assert (swept.out + swept.err).count("from another job") == 3
    assert not Path("s/.shared").exists()
    cli(f"{command} objective=cvar_0.5 output_dir=alone")
    for name in ("metrics.csv", "members.csv"):
        assert Path("s/cvar_0.5", name).read_text() == Path("alone", name).read_text()
    ours, theirs = (riskrun.predict(run, houses(seed=1)) for run in ("s/cvar_0.5", "alone"))
    pd.testing.assert_frame_equal(ours, theirs, check_exact=True)
    plain, tilted = (
        pd.read_csv(f"s/{run}/members.csv").groupby("member")["mean"].sum()
        for run in ("mean", "cvar_0.5")
    )
    assert set(plain.index[plain != tilted]) == {"tilted_trees", "tilted_network"}


@pytest.mark.parametrize("keys", ["seed=0,1", "loss=squared,absolute", "model.seconds=600"])
def test_jobs_that_differ_otherwise_or_have_a_time_limit_share_nothing(cli, keys):
    assert fits(cli(f"{LINE} {keys} output_dir=s")) == {"linear": 2}


@pytest.mark.parametrize("is_damaged", [False, True])
def test_a_resumed_sweep_takes_what_is_whole(cli, monkeypatch, is_damaged):
    def interrupted(self, name, stack, claim=SharedFolder.claim):
        if any(Path("s/.shared").glob("*/linear.pt")):
            raise KeyboardInterrupt
        return claim(self, name, stack)

    with monkeypatch.context() as patch:
        patch.setattr(SharedFolder, "claim", interrupted)
        assert fits(cli(f"{LINE} output_dir=s", code=130)) == {"linear": 1}
    (saved,) = Path("s/.shared").glob("*/linear.pt")
    if is_damaged:
        saved.write_bytes(saved.read_bytes()[:-100])
    assert fits(cli("resume s"))["linear"] == is_damaged


def test_a_job_waits_while_another_is_at_the_same_work():
    def claims(name):
        with ExitStack() as stack:
            return SharedFolder(Path("shared")).claim(name, stack)

    with ThreadPoolExecutor(1) as other:
        with ExitStack() as stack:
            assert SharedFolder(Path("shared")).claim("trees", stack)
            assert list(other.map(claims, ["trees", "kernel"])) == [False, True]
        assert other.submit(claims, "trees").result()
