import numpy as np
import pytest

from harness import check, noise, refusal

LABELS = np.array([[0, 2], [-100, 1]])


def loss(kind, reduction, weights="", outputs="y"):
    shape = "N,D" if reduction == "none" else ""
    results = f"float[{shape}] y" if shape else "float y"
    results += ", float[N,C,D] p" if "p" in outputs else ""
    return f"""(float[N,C,D] x, int32[N,D] t, float[C] w) => ({results}) {{
        {outputs} = {kind}<reduction="{reduction}", ignore_index=-100>(x, t{weights}) }}"""


@pytest.mark.parametrize("weights", ["", ", w"])
@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
def test_an_ignored_label_adds_nothing_even_beside_infinity(reduction, weights):
    x, w = noise(2, 3, 2), np.array([0.5, 2, 3]) if weights else np.ones(3)
    x[1, :, 0] = -np.inf
    losses = -np.array([[x[0, 0, 0] * w[0], x[0, 2, 1] * w[2]], [0, x[1, 1, 1] * w[1]]])
    want = {"none": losses, "sum": losses.sum(), "mean": losses.sum() / w.sum()}[reduction]
    text, feed = (
        loss("NegativeLogLikelihoodLoss", reduction, weights),
        {"x": x, "t": LABELS, "w": w},
    )
    check(text, feed, targets=[11, 7], want=[[want]], rtol=1e-5)


def test_cross_entropy_of_large_scores():
    text = loss("SoftmaxCrossEntropyLoss", "mean", ", w", "y, p")
    feed = {"x": noise(2, 3, 2) * 500, "t": LABELS, "w": [0.5, 2, 3]}
    check(text, feed, targets=[12, 11, 9, 7], rtol=1e-5)


def test_an_unknown_reduction_is_named():
    assert "'max' is not a reduction" in refusal(loss("SoftmaxCrossEntropyLoss", "max"), 11)
