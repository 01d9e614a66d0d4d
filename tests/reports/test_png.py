"""riskrun's own PNG files, against matplotlib's."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from riskrun.reports.plots.canvas import subplots


def test_a_plot_has_the_pixels_and_the_resolution_that_matplotlib_would_write():
    with subplots(Path("ours.png"), size=(2.1, 1.3)) as (axes,):
        axes.plot([0, 1, 3], [2, 0, 1], alpha=0.5)
    axes.figure.savefig("theirs.png")
    with Image.open("ours.png") as ours:
        ours.verify()
    with Image.open("ours.png") as ours, Image.open("theirs.png") as theirs:
        np.testing.assert_array_equal(ours, theirs)
        assert ours.info["dpi"] == pytest.approx((150, 150), abs=0.1)
