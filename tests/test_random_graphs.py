"""Differential tests on random graphs. `make fuzz FIRST=N GRAPHS=1` shows the graph of a fault."""

from collections import Counter

import pytest

import fuzz_consumer
import networks
from differential import Ordinary
from fuzz import one
from harness import needs_current_kernels, run
from padded_graphs import Padded
from quantized_targets import Quantized

GRAPHS, SHARDS = 1200, 4
QUANTIZED_GRAPHS = 200
NETWORKS = 40
PADDED_GRAPHS = 120
MOST_REFUSED = 0.1


@pytest.mark.random
@needs_current_kernels
@pytest.mark.parametrize("shard", range(SHARDS))
def test_output_agrees_with_source_or_is_refused(shard):
    counts = Counter(one(number, Ordinary())[0] for number in range(shard, GRAPHS, SHARDS))
    assert not counts["fault"]
    assert counts["refused"] + counts["unfit"] < MOST_REFUSED * counts.total()


@pytest.mark.random
@needs_current_kernels
def test_quantized_output_agrees_and_is_written_as_wanted():
    counts = Counter(one(number, Quantized())[0] for number in range(QUANTIZED_GRAPHS))
    assert not counts["fault"]
    assert counts["refused"] + counts["unfit"] < MOST_REFUSED * counts.total()


@pytest.mark.random
@needs_current_kernels
def test_the_run_on_a_real_toolchain_tells_right_from_wrong():
    def outcomes(error):
        def toolchain(path, feed):
            return {f"arr_{n}": y + error for n, y in enumerate(run(path, feed))}

        return {fuzz_consumer.one(seed, "mnn", toolchain) for seed in range(8)} - {"refused"}

    assert outcomes(0) == {"agreed"} and outcomes(100) == {"wrong"}


@pytest.mark.random
@needs_current_kernels
def test_quantizing_keeps_what_it_reports():
    """Some are drawn with a scheme that their target lacks, so more are refused."""
    counts = Counter(map(networks.trial, range(NETWORKS)))
    assert counts["refused"] < NETWORKS / 3


@pytest.mark.random
@needs_current_kernels
def test_padded_output_agrees_at_several_lengths():
    counts = Counter(one(number, Padded())[0] for number in range(PADDED_GRAPHS))
    assert not counts["fault"]
    assert counts["refused"] + counts["unfit"] < MOST_REFUSED * counts.total()
