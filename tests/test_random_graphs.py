"""Differential tests on random graphs. `make fuzz` runs many more of them, from any seed."""

import os
from collections import Counter

import onnx
import pytest
from hypothesis import HealthCheck, assume, given, note, seed, settings
from hypothesis import strategies as st

from differential import trial
from growing import NEWEST

GRAPHS = int(os.environ.get("ONNXC_GRAPHS", 1200))
SHARDS = 4
MOST_REFUSED = 0.1


@pytest.mark.random
@pytest.mark.skipif(onnx.defs.onnx_opset_version() < NEWEST, reason="draws the newest opsets")
@pytest.mark.parametrize("shard", range(SHARDS))
def test_output_agrees_with_source_or_is_refused(shard, tmp_path):
    counts = Counter()

    @seed(shard)
    @settings(
        max_examples=GRAPHS // SHARDS,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(st.randoms(use_true_random=False))
    def one(random):
        outcome = trial(random, tmp_path, note)
        counts[outcome] += 1
        assume(outcome != "invalid")

    one()
    print(dict(counts))
    assert counts["refused"] + counts["assumed"] < MOST_REFUSED * counts["agreed"]
