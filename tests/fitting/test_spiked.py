"""A signal under Wigner noise and a corrupted block."""

import json

import numpy as np
import pytest

import lsth_pipeline as lsth
from lsth_pipeline.amp import build_problem
from lsth_pipeline.fitting import fit_ensemble_and_scaling

N = 600
BLOCKS = [
    ("constant", {"norm": 3}),
    ("constant", {"norm": -3}),
    ("signed", {"norm": 2}),  # as strong as the signal, so that their eigenvectors mix
    ("signed", {"norm": 1.6}),
    ("signed", {"norm": 1e30}),
    ("low_rank", {"norm": 2.5}),
    ("noise", {"loudness": 8}),
    ("heavy_tailed", {}),
]


def compute_top_overlap(matrix, signal):
    return (np.linalg.eigh(matrix)[1][:, -1] @ signal) ** 2


@pytest.fixture(scope="module")
def default_prior(client):
    return lsth.estimate("pca", n=N, alpha=0.02, samples=680, client=client, progress=False)


@pytest.mark.parametrize(("kind", "parameters"), BLOCKS)
def test_default_prior_recovers_clean_eigenvector(default_prior, kind, parameters):
    clean, signal = lsth.Spiked(2).planted(N, 1)
    observed, rows = lsth.corrupt(clean, kind, epsilon=0.05, **parameters)
    result = lsth.solve(observed, default_prior, epsilon=0.05)
    assert result.status == "repaired"
    assert len(np.setxor1d(result.corrupted, rows)) <= 3
    assert (result.v @ signal) ** 2 > compute_top_overlap(clean, signal) - 0.02
    assert lsth.verify(observed, result, default_prior).ok


@pytest.mark.parametrize("signal_name", ["signs", "sparse"])
def test_known_signal_distribution_beats_clean_eigenvector(solve, signal_name):
    clean, signal = lsth.Spiked(2, signal_name).planted(N, 2)
    observed, rows = lsth.corrupt(clean, "constant", epsilon=0.05)
    assert compute_top_overlap(observed, signal) < 0.05
    result = solve(7 + 3 * observed, problem=f"pca-{signal_name}")
    assert result.status == "repaired"
    assert np.array_equal(result.corrupted, rows)
    assert (result.v @ signal) ** 2 > compute_top_overlap(clean, signal) + 0.08
    assert lsth.verify(7 + 3 * observed, result).ok


@pytest.mark.parametrize(
    ("strength", "signal_name"), [(0, "gaussian"), (6, "sparse"), (100, "signs")]
)
def test_signal_rows_are_never_flagged(solve, strength, signal_name):
    clean = lsth.Spiked(strength, signal_name).matrix(N, 3)
    assert solve(clean).status == "consistent"
    observed, rows = lsth.corrupt(clean, "signed", epsilon=0.05, norm=2)
    result = solve(observed)
    # Without any other signal, the block cannot be distinguished from a sparse one.
    assert result.status == ("repaired" if strength else "uncertified")
    assert len(np.setxor1d(result.corrupted, rows)) <= 1


def test_resampled_block_contains_signal(solve):
    clean, signal = lsth.Spiked(100, "signs").planted(N, 3)
    observed, rows = lsth.corrupt(clean, "noise", epsilon=0.05, loudness=50)
    atoms = solve(observed).atoms
    assert np.array_equal(atoms.rows, rows)
    truth = 100 * np.outer(signal[rows], signal[rows])
    assert np.abs(atoms.blocks.mean(axis=0) - truth).max() < 0.1 * np.abs(truth).max()


def test_signal_mean_is_not_subtracted():
    signal = {"name": "histogram", "values": [0, 1], "weights": [2, 1]}
    clean = lsth.Spiked(3, signal).matrix(N, 4)
    scaling, ensemble, _ = fit_ensemble_and_scaling(5 + clean, 30, build_problem("pca").signal)
    assert N * abs(scaling.centre - 5) < 0.4  # the entries' mean would be off by 1
    assert ensemble.strength == pytest.approx(3, rel=0.12)
    weights, means, _ = ensemble.signal.components
    assert weights @ means == pytest.approx(3**-0.5, abs=0.08)


def test_block_beyond_budget_is_not_fitted_as_signal(default_prior):
    observed, _ = lsth.corrupt(lsth.Spiked(2).matrix(N, 1), "constant", epsilon=0.08)
    result = lsth.solve(observed, default_prior, epsilon=0.05)
    assert not result.status.is_certified
    assert result.suggested_epsilon == pytest.approx(0.08, abs=0.005)


def test_prior_of_weaker_signal_gives_uncertified_estimate(default_prior):
    clean, signal = lsth.Spiked(5).planted(N, 5)
    result = lsth.solve(clean, default_prior, epsilon=0.05)
    assert not result.status.is_certified
    assert len(result.corrupted) == 0
    assert (result.v @ signal) ** 2 == pytest.approx(compute_top_overlap(clean, signal), abs=1e-6)


def test_cli_estimates_solves_and_verifies_spiked_matrix(cli, tmp_path):
    clean, signal = lsth.Spiked(3, "sparse=0.3").planted(300, 6)
    observed, rows = lsth.corrupt(clean, "constant", epsilon=0.05, norm=5)
    file, prior, result = tmp_path / "y.npy", tmp_path / "prior.zarr", tmp_path / "result.zarr"
    np.save(file, observed)
    sampling_options = "--alpha", 0.02, "--samples", 680
    assert not cli(
        "estimate", prior, "--like", file, "--problem", "pca-sparse=0.3", *sampling_options
    ).exit_code
    solved = cli("solve", file, "--epsilon", 0.05, "--prior", prior, "--out", result, "--json")
    assert json.loads(solved.stdout)["corrupted"] == rows.tolist()
    assert (lsth.open_result(result).v @ signal) ** 2 > compute_top_overlap(clean, signal)
    assert cli("verify", file, result, "--prior", prior).exit_code == 0
    assert cli("inspect", prior).exit_code == 0


def test_sparse_signal_is_not_a_corruption_for_custom_amp(solve):
    def soft_threshold(x):
        return np.sign(x) * np.maximum(np.abs(x) / np.sqrt(np.mean(x**2)) - 0.9, 0) * 2

    problem, clean = lsth.CustomAMP(soft_threshold), lsth.Spiked(2.5, "sparse=0.2").matrix(400, 0)
    result = solve(clean, problem=problem, epsilon="auto")
    assert result.status == "consistent"
    assert (result.v @ lsth.run_amp(clean, problem)) ** 2 > 0.98


@pytest.mark.parametrize("strengths", [[2], [3, 2]])
def test_non_negative_signal_is_fitted_for_nnpca(solve, strengths):
    signals = np.random.default_rng(0).standard_normal((len(strengths), 400))
    signals[0] = np.abs(signals[0])
    signals /= np.linalg.norm(signals, axis=1, keepdims=True)
    clean = lsth.GOE().matrix(400, 0) + signals.T * strengths @ signals
    assert solve(clean, problem="nnpca").status == "consistent"
    observed, rows = lsth.corrupt(clean, "signed", epsilon=0.05, norm=4)
    result = solve(observed, problem="nnpca")
    assert result.status == "repaired" and np.array_equal(result.corrupted, rows)
    assert (result.v @ lsth.run_amp(clean)) ** 2 > 0.97


def test_signal_on_k_rows_is_retained_or_reported(solve):
    clean, signal = lsth.Spiked(3, "sparse=0.05").planted(300, 0)
    retained = solve(clean, problem="pca-sparse=0.05")
    assert retained.status == "consistent" and (retained.v @ signal) ** 2 > 0.9
    ambiguous = solve(clean)
    assert ambiguous.status == "uncertified" and "only signal" in ambiguous.diagnosis
    assert (ambiguous.unrepaired.solution @ signal) ** 2 > 0.8 > (ambiguous.v @ signal) ** 2
