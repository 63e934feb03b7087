"""Solves of additive corruptions, against AMP on the clean matrix and with the block zeroed."""

import numpy as np
import pytest

import lsth_pipeline as lsth
from lsth_pipeline.experiments.baselines import compute_loss

N, SIZE = 300, 30
OPTIONS = {"n": N, "degree": 2, "samples": 680, "alpha": 0.02, "progress": False}


@pytest.mark.parametrize(
    ("ensemble", "problem"),
    [
        (lsth.GOE(), "nnpca"),
        (lsth.discrete([0, 1], [4, 1]), "nnpca"),
        (lsth.Wishart(900), "nnpca"),
        (lsth.Spiked(2.5), "pca"),
        (lsth.Spiked(2.5, "signs", lsth.Wishart(900)), "pca-signs"),
    ],
    ids=["goe", "graph", "wishart", "spiked", "spiked-gram"],
)
def test_constant_block_loses_far_less_than_zeroing(client, ensemble, problem):
    prior = lsth.estimate(ensemble=ensemble, problem=problem, client=client, **OPTIONS)
    losses = []
    for seed in range(3):
        clean = ensemble.matrix(N, seed)
        observed, rows = lsth.corrupt(clean, "constant", rows=SIZE, norm=6, seed=seed)
        result = lsth.solve(observed, prior, epsilon=SIZE / N)
        assert result.status == "repaired" and lsth.verify(observed, result).ok
        block, zeroed = np.ix_(rows, rows), clean.copy()
        zeroed[block] = 0
        repaired = result.repaired(observed)
        assert np.square(repaired - clean).sum() < 0.1 * np.square(clean[block]).sum()
        reference, baseline = (
            lsth.run_amp(matrix, problem, ensemble=ensemble) for matrix in (clean, zeroed)
        )
        losses.append([compute_loss(v, reference) for v in (result.v, baseline)])
    actual, zeroing = np.mean(losses, axis=0)
    assert actual < 0.25 * zeroing


def test_repaired_matrix_changes_only_flagged_block_in_users_units(prior, tmp_path):
    clean = lsth.GOE().matrix(400, 1)
    observed, rows = lsth.corrupt(clean, "signed", rows=20)
    clean, observed = 10 * clean + 3, 10 * observed + 3
    lsth.solve(observed, prior, epsilon=0.05, standardize=True).save(tmp_path / "result.zarr")
    result = lsth.open_result(tmp_path / "result.zarr")
    repaired, block = result.repaired(observed), np.ix_(rows, rows)
    assert np.square(repaired - clean).sum() < 0.1 * np.square(clean[block] - 3).sum()
    assert result.objective == pytest.approx(result.solution @ repaired @ result.solution)
    repaired[block] = observed[block]
    np.testing.assert_array_equal(repaired, observed)
