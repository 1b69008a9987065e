from itertools import product

import numpy as np
import pytest
from onnx import numpy_helper

from harness import check, noise, operators, refusal, run_reference
from ml_models import (
    ML,
    MODES,
    THRESHOLDS,
    TRANSFORMS,
    eighths,
    leaf_votes,
    lowered,
    ml_model,
    numbered_trees,
    random_trees,
)

WALKS = pytest.mark.parametrize(("depth", "walk"), [(2, "by_matrix_products"), (5, "by_traversal")])


def around(values, dtype="float32"):
    """A column of the values and their neighbours."""
    values = np.array(values, dtype)
    sides = [np.nextafter(values, np.array(each, dtype)) for each in (-np.inf, np.inf)]
    return np.concatenate([values, *sides])[:, None]


def rows(dtype="float32", features=3):
    return np.random.default_rng(0).choice(around(THRESHOLDS, dtype).ravel(), (100, features))


def regressor(attrs, count=1, kind="float", shape="N,F", version=3):
    ports = f"({kind}[{shape}] x) => (float[A,B] y)"
    return ml_model("TreeEnsembleRegressor", ports, version, n_targets=count, **attrs)


def classifier(attrs, labels, kind="float"):
    label = "string" if isinstance(labels[0], str) else "int64"
    ports = f"({kind}[N,F] x) => ({label}[N] y, float[N,C] z)"
    return ml_model("TreeEnsembleClassifier", ports, **attrs, **{f"classlabels_{label}s": labels})


def grown(role, targets_of, depth=2, count=4, low=-8, **options):
    numbers = np.random.default_rng(depth)
    nodes, leaves = random_trees(numbers, count, depth, 3, **options)
    return nodes | leaf_votes(numbers, role, leaves, targets_of, low)


def chain(depth, mode="BRANCH_LEQ"):
    """One tree in which the n-th question leads to the weight n, or on to the next."""
    inner, zeros = range(depth), [0] * (depth + 1)
    return {
        "nodes_treeids": [0] * (2 * depth + 1),
        "nodes_nodeids": range(2 * depth + 1),
        "nodes_modes": [mode] * depth + ["LEAF"] * (depth + 1),
        "nodes_featureids": [0] * (2 * depth + 1),
        "nodes_values": [*map(float, [*inner, *zeros])],
        "nodes_truenodeids": [depth + 1 + n for n in inner] + zeros,
        "nodes_falsenodeids": [n + 1 for n in inner] + zeros,
        "target_treeids": zeros,
        "target_nodeids": range(depth, 2 * depth + 1),
        "target_ids": zeros,
        "target_weights": [-1.0, *map(float, inner)],
    }


@pytest.mark.parametrize("kind", ["float", "double"])
@pytest.mark.parametrize("mode", MODES)
def test_every_threshold_with_every_track_for_nan(mode, kind):
    """Each tree is one question, and has a target to itself."""
    cases = list(product(THRESHOLDS, (0, 1)))
    trees = np.arange(len(cases))
    stump = {name: list(each) * len(cases) for name, each in chain(1, f"BRANCH_{mode}").items()}
    attrs = stump | {
        "nodes_treeids": trees.repeat(3),
        "nodes_values": np.repeat([value for value, _ in cases], 3),
        "nodes_missing_value_tracks_true": np.repeat([track for _, track in cases], 3),
        "target_treeids": trees.repeat(2),
        "target_ids": trees.repeat(2),
    }
    x = np.concatenate([around(np.float32(THRESHOLDS), each) for each in ("float32", "float64")])
    lowered(regressor(attrs, len(cases), kind), x, targets=(21, 9, 7))


@WALKS
@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
def test_aggregates_of_mixed_trees(depth, walk, aggregate):
    numbers = np.random.default_rng(0)
    for targets_of in (lambda _: [0, 1], lambda n: [n % 3], lambda _: [numbers.integers(3)]):
        attrs = grown("target", targets_of, depth, full=True) | {"base_values": [0.5, -1.0, 2.0]}
        model = regressor(attrs | {"aggregate_function": aggregate}, 3)
        lowered(model, rows(), rows()[:0], targets=[13], rule=f"forests.{walk}")


@WALKS
def test_old_opsets_and_narrow_types(depth, walk):
    model = regressor(grown("target", lambda _: [0], depth, full=True), version=1)
    lowered(model, rows(), rows()[:0], targets=(11, 9, 7), rule=f"forests.{walk}")
    lowered(model, rows(), targets=[13], without_types=["int64", "double"])


def test_a_promise_of_finite_inputs_leaves_the_branches_exact():
    model = regressor(grown("target", lambda _: [0], 5, thresholds=[-1.5, 0.0, 1.0]))
    lowered(model, noise(50, 3).round(), targets=(13, 9), assume_finite=True)


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("count", [1, 3])
def test_transforms(transform, count):
    attrs = grown("target", lambda _: range(count), count=1, low=0) | {"post_transform": transform}
    lowered(regressor(attrs, count), rows(), targets=(13, 7), rtol=1e-5, atol=1e-6)


def test_a_list_is_one_row():
    lowered(regressor(chain(3), shape="2", version=1), [1.5, 0])


def test_trees_that_are_only_a_leaf():
    lowered(regressor(grown("target", lambda _: [0], depth=0)), rows(), rows()[:0])


def test_a_deep_tree_takes_a_loop():
    result = lowered(regressor(chain(70)), np.arange(-1.0, 72)[:, None], targets=(9, 13))
    assert operators(result.model).count("Loop") == 1


def test_an_infinite_weight_spoils_no_other_leaf():
    attrs = chain(1) | {"target_weights": [np.inf, 1.0]}
    lowered(regressor(attrs), [[0], [1]], rule="forests.by_traversal")


def test_a_single_target_with_two_weights_in_a_leaf_or_none():
    votes = {"target_nodeids": [2, 2, 0], "target_weights": [3.0, 4.0, 5.0], "base_values": [1.0]}
    lowered(regressor(chain(2) | votes), [[0], [1], [2]], targets=[13])


@pytest.mark.parametrize("kind", ["float", "double"])
def test_a_threshold_that_no_float_holds(kind):
    thresholds = numpy_helper.from_array(np.array([0.1, 0, 0]))
    attrs = chain(1) | {"nodes_values": None, "nodes_values_as_tensor": thresholds}
    x = around([0.1], {"float": "float32", "double": "float64"}[kind])
    lowered(regressor(attrs, kind=kind), x, want=[[0.0 - (x.astype(float) > 0.1)]])


def test_the_deprecated_version():
    lowered(regressor(chain(1), version=5), [[0], [1]], want=[[[[0], [-1]]]])


@pytest.mark.parametrize("kind", ["int32", "int64"])
def test_integers_round_to_float(kind):
    attrs = grown("class", lambda _: range(3), 4, thresholds=[-0.5, 1.0, 2.0**24])
    x = np.random.default_rng(0).choice([-1, 0, 1, 2**24, 2**24 + 1, 2**31 - 1], (50, 3))
    lowered(classifier(attrs, [4, 5, 6], kind), x)


@pytest.mark.parametrize("base", [None, [0.0, 0.25, -0.25]])
def test_a_class_without_a_vote_wins_only_by_a_base_value(base):
    numbers = np.random.default_rng(1)
    attrs = grown("class", lambda _: [numbers.integers(3)], 3, count=2) | {"base_values": base}
    lowered(classifier(attrs, ["a", "b", "c"]), rows(), rows()[:0])


@pytest.mark.parametrize("low", [-8, 0])
@pytest.mark.parametrize("bases", [0, 1, 2])
@pytest.mark.parametrize("classes", [[0], [1], [0, 1]])
def test_two_classes(classes, bases, low):
    attrs = grown("class", lambda _: classes, count=1, depth=3, low=low)
    attrs["base_values"] = [0.125, -0.25][:bases] or None
    for transform, labels in zip(TRANSFORMS, ([5, 7], ["no", "yes"], [1, 0])):
        model = classifier(attrs | {"post_transform": transform}, labels)
        lowered(model, rows(), targets=[13], rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("base", [None, [0.125, -0.25]])
def test_two_classes_that_each_lack_votes_at_times(base):
    numbers = np.random.default_rng(1)
    attrs = grown("class", lambda _: [numbers.integers(2)], 3, count=2) | {"base_values": base}
    lowered(classifier(attrs, ["a", "b"]), rows())


@WALKS
def test_rounding_breaks_ties_as_in_the_source(depth, walk):
    attrs = grown("class", lambda _: [0], depth, 100, modes=["LEQ"], thresholds=[0.0], full=True)
    attrs["class_weights"] = [0.01 * (each > 0) for each in attrs["class_weights"]]
    model = classifier(attrs, [0, 1])
    lowered(model, noise(300, 3), noise(1, 3), targets=[13], rule=f"forests.{walk}")


@pytest.mark.parametrize(("kind", "dtype"), [("float", "float32"), ("double", "float64")])
@pytest.mark.parametrize("aggregate", range(4))
def test_sets(kind, dtype, aggregate):
    attrs = numbered_trees(np.random.default_rng(aggregate), dtype, 12 * aggregate + 6, 3, 2)
    ports = f"({kind}[N,3] x) => ({kind}[N,2] y)"
    model = ml_model("TreeEnsemble", ports, 5, aggregate_function=aggregate, **attrs)
    x = np.random.default_rng(0).choice([-2, 0, 1, 2, 3, 40, np.nan, np.inf], (200, 3))
    lowered(model, x, targets=(21, 9))


def test_half_precision_and_shared_nodes():
    attrs = numbered_trees(np.random.default_rng(0), "float16", 9, 3, 2, [0, 0.1, 1], shared=True)
    model = ml_model("TreeEnsemble", "(float16[N,3] x) => (float16[N,2] y)", 5, **attrs)
    x = np.reshape(eighths(np.random.default_rng(0), 30), (10, 3))
    lowered(model, x, targets=[13], oracle=run_reference)


def test_trees_stay_where_the_target_has_them():
    result = check(regressor(chain(3)), {"x": [[1.5]]}, targets=[9])
    assert operators(result.model) == ["TreeEnsembleRegressor"]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"nodes_truenodeids": [9, 0, 0]}, "its tree 0 has no node 9"),
        ({"nodes_truenodeids": [0, 0, 0]}, "or have a cycle"),
        ({"nodes_nodeids": [0, 1, 1]}, "have the same id"),
        ({"nodes_featureids": [2, 0, 0]}, "feature 2, which does not exist"),
        ({"target_ids": [0, 1]}, "target 1, which does not exist"),
        ({"target_weights": [1.0]}, "has 1 entries, and needs 2"),
        ({"nodes_modes": ["ODD", "LEAF", "LEAF"]}, "'ODD' is not a node's mode"),
        ({"base_values": [1.0, 2.0]}, "2 base values for 1 scores"),
    ],
)
def test_broken_trees_are_refused(change, reason):
    assert reason in refusal(regressor(chain(1) | change, shape="N,2"), 28, without=[ML])


def test_a_table_beyond_reason_is_refused():
    assert "would be too large" in refusal(regressor(chain(1), 2**40), 28, without=[ML])


def test_scores_that_are_undefined_are_refused():
    model = classifier(grown("class", lambda _: [0]) | {"post_transform": "PROBIT"}, [0, 1])
    assert "leaves half of them undefined" in refusal(model, 21, without=[ML])
