"""Models of one operator of ai.onnx.ml, and attributes for them that are drawn at random."""

import numpy as np
from onnx import helper, numpy_helper, parser

from harness import check

ML = "ai.onnx.ml"
MODES = ["LEQ", "LT", "GTE", "GT", "EQ", "NEQ"]
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]
THRESHOLDS = [-np.inf, -3e38, -1.5, -0.0, 0.0, 1e-45, 0.1, 1.0, 2.0, np.inf, np.nan]


def ml_model(kind, ports, version=3, **attrs):
    """`ports` is the graph's signature as text. The model imports no other domain."""
    model = parser.parse_model(f'<ir_version: 8, opset_import: ["{ML}": {version}]> g {ports} {{}}')
    names = ([each.name for each in side] for side in (model.graph.input, model.graph.output))
    model.graph.node.append(helper.make_node(kind, *names, domain=ML, **attrs))
    return model


def lowered(model, *rows, others=None, targets=(21, 13, 9), **options):
    """Checks a model without the domain, on each value of its input `x`."""
    feeds = [{"x": x} | (others or {}) for x in rows]
    result = check(model, *feeds, targets=targets, without=[ML], **options)
    assert [each.domain for each in result.model.opset_import] == [""]
    return result


def eighths(numbers, *shape, low=-8):
    """Floats whose sums and products do not round, so that ties stay ties."""
    return (numbers.integers(low, 9, shape) / 8).ravel().tolist()


def random_trees(numbers, count, depth, features, modes=MODES, thresholds=THRESHOLDS, full=False):
    """The `nodes_*` attributes of the older ensembles, and each leaf's tree and id."""
    rows, leaves = [], []
    for tree in range(count):
        pending, ids = [(7, 0)], iter(numbers.permutation(2 ** (depth + 1)) + 8)
        while pending:
            node, level = pending.pop()
            if level == depth or (not full and numbers.random() < 0.2):
                rows.append((2 * tree, node, "LEAF", 0, 0.0, 0, 0, 0))
                leaves.append((2 * tree, node))
                continue
            children = int(next(ids)), int(next(ids))
            pending += [(child, level + 1) for child in children]
            test = f"BRANCH_{numbers.choice(modes)}", int(numbers.integers(features))
            threshold, tracks = float(numbers.choice(thresholds)), int(numbers.integers(2))
            rows.append((2 * tree, node, *test, threshold, tracks, *children))
    # onnxruntime wants each id below the count of the nodes.
    dense = {pair: n for n, pair in enumerate(sorted(row[:2] for row in rows))}
    rows = [
        (t, dense[t, n], *rest, dense.get((t, yes), 0), dense.get((t, no), 0))
        for t, n, *rest, yes, no in rows
    ]
    names = "treeids nodeids modes featureids values missing_value_tracks_true truenodeids"
    columns = zip([*names.split(), "falsenodeids"], zip(*rows))
    return {f"nodes_{name}": list(each) for name, each in columns}, [
        (tree, dense[tree, node]) for tree, node in leaves
    ]


def leaf_votes(numbers, role, leaves, targets_of, low=-8):
    """The `class_*` or `target_*` attributes. `targets_of` gets the number of a leaf's tree."""
    votes = [(*leaf, int(target)) for leaf in leaves for target in targets_of(leaf[0] // 2)]
    columns = [*map(list, zip(*votes)), eighths(numbers, len(votes), low=low)]
    return {
        f"{role}_{n}": each for n, each in zip(("treeids", "nodeids", "ids", "weights"), columns)
    }


def numbered_trees(numbers, dtype, count, features, targets, thresholds=THRESHOLDS, shared=False):
    """The attributes of a TreeEnsemble, of two trees. onnxruntime takes no `shared` nodes."""
    modes, leaves = numbers.integers(7, size=count), count + 2
    members = [
        each
        for _ in range(np.count_nonzero(modes == 6))
        for each in (*numbers.choice([-2, 0, 1, 2, 40], numbers.integers(1, 5)), np.nan)
    ]
    attrs = {
        "nodes_modes": modes.astype(np.uint8),
        "nodes_splits": numbers.choice(thresholds, count).astype(dtype),
        "leaf_weights": np.array(eighths(numbers, leaves), dtype),
    } | ({"membership_values": np.array(members, dtype)} if members else {})
    attrs = {name: numpy_helper.from_array(each) for name, each in attrs.items()}
    for side, first in (("true", 2), ("false", 3)):
        children = np.arange(count) + (
            numbers.integers(1, 4, count) if shared else range(first, first + count)
        )
        is_leaf = children >= count
        children[is_leaf] -= count
        attrs[f"nodes_{side}nodeids"] = children.tolist()
        attrs[f"nodes_{side}leafs"] = is_leaf.astype(int).tolist()
    return attrs | {
        "n_targets": targets,
        "tree_roots": [0, 1],
        "nodes_featureids": numbers.integers(features, size=count).tolist(),
        "nodes_missing_value_tracks_true": numbers.integers(2, size=count).tolist(),
        "leaf_targetids": numbers.integers(targets, size=leaves).tolist(),
    }


def support_vectors(numbers, sizes, features, kernel, probabilities=False):
    """The attributes of an SVMClassifier with so many vectors for each class, but no labels."""
    classes, pairs = len(sizes), len(sizes) * (len(sizes) - 1) // 2
    return {
        "kernel_type": kernel,
        "kernel_params": [0.25, 0.5, float(numbers.integers(2, 5))],
        "vectors_per_class": sizes,
        "support_vectors": eighths(numbers, sum(sizes), features),
        "coefficients": eighths(numbers, classes - 1, sum(sizes)),
        "rho": (numbers.normal(size=pairs) / 4).tolist(),
        "prob_a": (-3 * numbers.random(pairs)).tolist() if probabilities else None,
        "prob_b": eighths(numbers, pairs) if probabilities else None,
    }
