"""Deflation of one block, against the clean block that was corrupted."""

import numpy as np
import pytest

import lsth_pipeline as lsth
from lsth_pipeline.corruption.deflation import deflate_block
from lsth_pipeline.experiments.corruptions import CORRUPTIONS

N, SIZE = 1200, 60
UNIT = N**-0.5
GRAPH = lsth.discrete([0, 1], [1, 1])


def apply_corruptions(*kinds, **parameters):
    def corrupt_block(block, rng):
        for kind in kinds:
            block = CORRUPTIONS[kind](block, N, rng, **parameters)
        return block

    return corrupt_block


def add_edges(block, rng):
    """Add each missing edge with probability ½."""
    upper = np.triu(rng.random(block.shape) < 0.5, 1)
    return np.where(upper | upper.T, UNIT, block)


def add_decaying_spike(block, rng):
    weights = np.exp(-np.linspace(0, 3, SIZE))
    return block + 100 * np.outer(weights, weights) / (weights @ weights)


def deflate_sample(corrupt_block, ensemble=None, seed=0):
    """Return a clean block of √n·X, its corruption, and the draws."""
    ensemble, rng = ensemble or lsth.GOE(), np.random.default_rng(seed)
    clean = ensemble.matrix(SIZE, rng) * (SIZE / N) ** 0.5
    observed = corrupt_block(clean, rng) / UNIT
    noise = ensemble.resample_block(N, SIZE, 8, rng) / UNIT
    return clean / UNIT, observed, deflate_block(observed, noise, ensemble, N, rng)


# A fit of rank r has about 2r/SIZE of the block's degrees of freedom; zeroing has an error of 1.
@pytest.mark.parametrize(
    ("corrupt_block", "max_error"),
    [
        pytest.param(apply_corruptions("example"), 0.005, id="example"),
        pytest.param(apply_corruptions("signed", norm=1e4), 0.005, id="signed"),
        pytest.param(apply_corruptions("bipartite"), 0.005, id="bipartite"),
        pytest.param(apply_corruptions("matching", "constant"), 0.05, id="sparse-and-constant"),
        pytest.param(apply_corruptions("low_rank"), 0.22, id="rank-five"),
        pytest.param(apply_corruptions("low_rank", "matching"), 0.26, id="sparse-and-low-rank"),
        pytest.param(add_decaying_spike, 0.06, id="decaying"),
        pytest.param(lambda block, rng: block + 3 * np.eye(SIZE), 0.05, id="diagonal"),
    ],
)
def test_additive_corruption_is_removed_and_its_error_predicted(corrupt_block, max_error):
    errors, variances = [], []
    for seed in range(6):
        clean, _, draws = deflate_sample(corrupt_block, seed=seed)
        np.testing.assert_array_equal(draws, draws.mT)
        errors.append(np.square(draws.mean(axis=0) - clean).mean())
        variances.append(draws.var(axis=0).mean())
    assert np.mean(errors) < max_error
    assert 1 / 3 < np.mean(variances) / np.mean(errors) < 3


def test_constant_fit_preserves_row_sums():
    clean, _, draws = deflate_sample(apply_corruptions("constant"))
    assert np.corrcoef(draws.mean(axis=0).sum(axis=1), clean.sum(axis=1))[0, 1] > 0.99


@pytest.mark.parametrize(
    "corrupt_block",
    [
        *(apply_corruptions("noise", loudness=value) for value in (0, 0.5, 1.5, 2, 5, 1e6)),
        apply_corruptions("heavy_tailed"),
        apply_corruptions("clique"),
    ],
)
def test_replaced_block_is_not_deflated(corrupt_block):
    assert deflate_sample(corrupt_block)[2] is None


@pytest.mark.parametrize("kind", ["constant", "signed", "bipartite"])
@pytest.mark.parametrize("ensemble", [GRAPH, lsth.discrete([0, 1], [19, 1])])
def test_discrete_entries_are_recovered_exactly(ensemble, kind):
    clean, _, draws = deflate_sample(apply_corruptions(kind), ensemble)
    is_wrong = (np.abs(draws - clean) > 1e-5).any(axis=0)
    assert not np.triu(is_wrong, 1).any()


def test_added_edges_follow_bayes_rule():
    _, observed, draws = deflate_sample(add_edges, GRAPH)
    rows, columns = np.triu_indices(SIZE, 1)
    is_edge, is_drawn_edge = observed[rows, columns] > 0, draws[:, rows, columns] > 0
    assert not is_drawn_edge[:, ~is_edge].any()
    assert is_drawn_edge[:, is_edge].mean() == pytest.approx(0.5 / 0.75, abs=0.03)


def test_clique_is_resampled():
    assert deflate_sample(apply_corruptions("clique", weight=UNIT), GRAPH)[2] is None
