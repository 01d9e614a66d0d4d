"""What ``export``'s own check lets through, and what its card warns of."""

import pytest
from support import ROOT

import riskrun
from riskrun.errors import RunFailed
from riskrun.jobs import export as job
from riskrun.runs.predictor import Predictor


def test_only_a_few_rows_may_be_off_and_only_by_rounding(monkeypatch):
    check, checked = job._check, []
    monkeypatch.setattr(job, "_check", lambda *given: checked.extend(given) or check(*given))
    card = riskrun.export(ROOT / "tests/released/format2/blend", keep_rows=True).card
    assert card.index("may hold every training row") < card.index("## The promise")

    def check_with_error(rows, share_of_spread):
        def predict(self, input, predict=Predictor.predict):
            frame, task = predict(self, input), self.preprocessor.task
            if len(frame) > 1:
                nearest = (frame["prediction"] - task.shift).abs().nsmallest(rows).index
                frame.loc[nearest, "prediction"] += share_of_spread * task.scale
            return frame

        with monkeypatch.context() as patch:
            patch.setattr(Predictor, "predict", predict)
            return check(*checked)

    assert "1,001" in check_with_error(2, 5e-4)
    for rows, share_of_spread in [(3, 2e-5), (1, 2e-3)]:
        with pytest.raises(RunFailed, match=f"differs on {rows} of 1,001"):
            check_with_error(rows, share_of_spread)
