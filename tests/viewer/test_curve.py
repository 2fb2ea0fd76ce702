import pytest
from qtpy.QtGui import QColor

from napari_mmreg.viewer.widgets.curve import ACCENT, Curve


@pytest.mark.parametrize("comparable", [True, False])
def test_comparable_costs_share_one_scale_so_a_late_small_rise_does_not_end_at_the_top(qtbot, comparable):
    curve = Curve()
    qtbot.addWidget(curve)
    for stage, cost in (("rigid", 1.0), ("rigid", 0.3), ("deformable", 0.2), ("deformable", 0.21)):
        curve.add(stage, cost, comparable=comparable)
    curve.resize(200, curve.height())
    picture, accent = curve.grab().toImage(), QColor(ACCENT)
    end = min(
        range(curve.height()),
        key=lambda y: (
            abs(picture.pixelColor(194, y).red() - accent.red())
            + abs(picture.pixelColor(194, y).blue() - accent.blue())
        ),
    )
    assert (end > curve.height() / 2) == comparable
