import numpy as np
import pytest

from harness import MAX, check, noise

# Whole coordinates give flipped and empty boxes, and overlaps exactly at the threshold.
BOXES = (noise(2, 20, 4) * 2).round()
SCORES = noise(2, 3, 20).round(1)


def suppress(operands, centred=0):
    return f"""(float[N,S,4] x, float[N,C,S] s, int64[1] m, float[1] i, float[1] t)
        => (int64[K,3] y) {{ y = NonMaxSuppression<center_point_box={centred}>(x, s{operands}) }}"""


def feed(**changes):
    return {"x": BOXES, "s": SCORES, "m": [MAX], "i": [0.25], "t": [0.2]} | changes


@pytest.mark.parametrize("centred", [0, 1])
def test_limits_thresholds_and_ties(centred):
    feeds = [feed(), feed(m=[2]), feed(m=[0]), feed(i=[0]), feed(t=[9])]
    no_boxes = feed(x=BOXES[:, :0], s=SCORES[..., :0])
    check(suppress(", m, i, t", centred), *feeds, no_boxes, targets=[10, 9, 7])


@pytest.mark.parametrize("operands", ["", ", m"])
def test_without_a_threshold_even_the_lowest_score_counts(operands):
    check(suppress(operands), feed(s=np.where(SCORES < 0, -np.inf, SCORES)), targets=[9])
