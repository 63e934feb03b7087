"""The spectra, formulas and wording on the page of a result."""

from dataclasses import replace

import numpy as np
import pytest

import lsth_pipeline as lsth
from lsth_pipeline.report.labels import format_formula, format_tree
from lsth_pipeline.report.plots.results import plot_estimate
from lsth_pipeline.report.spectra import compute_spectra
from lsth_pipeline.trees.rooted import enumerate_trees


@pytest.fixture(scope="module", params=[3, 6, 30])
def solved(prior, request):
    clean = lsth.GOE().matrix(400, request.param)
    observed, _ = lsth.corrupt(clean, "signed", epsilon=0.05, norm=request.param)
    return observed, lsth.solve(observed, prior, epsilon=0.05)


def test_result_stores_and_verifies_the_exact_spectrum(solved, tmp_path):
    observed, result = solved
    result.save(tmp_path / "r.zarr")
    spectra = lsth.open_result(tmp_path / "r.zarr").spectra
    np.testing.assert_allclose(spectra[0], np.linalg.eigvalsh(observed), atol=1e-9)
    assert np.abs(spectra[1]).max() < result.prior.ceiling("norm")
    assert "`spectra`" in lsth.verify(observed, replace(result, spectra=spectra[::-1])).failures[0]


@pytest.mark.parametrize("is_exact", [True, False])
def test_spectrum_has_one_outlier_and_a_semicircle(solved, is_exact):
    observed, result = solved
    before, after = compute_spectra(result if is_exact else replace(result, spectra=None))
    assert before.outliers == pytest.approx(np.linalg.eigvalsh(observed)[-1:], rel=1e-4)
    assert not len(after.outliers)
    for grid, density, *_ in (before, after):
        semicircle = np.sqrt((4 - grid**2).clip(0)) / (2 * np.pi)
        assert np.abs(density - semicircle).mean() < 0.03


def test_estimate_plot_shows_every_entry_of_v(solved):
    _, result = solved
    points = np.vstack([line.get_xydata() for line in plot_estimate(result).axes[0].lines[:2]])
    np.testing.assert_array_equal(points[points[:, 0].argsort(), 1], result.v)


def test_uncertified_result_has_candidate_rows_and_no_expected_loss(prior):
    observed, _ = lsth.corrupt(lsth.GOE().matrix(400, 0), "noise", epsilon=0.2, loudness=50)
    result = lsth.solve(observed, prior, epsilon=0.05)
    assert not result.status.is_certified and result.to_dict()["expected_loss"] is None
    for text in (repr(result), result._repr_html_()):
        assert "candidate rows" in text and "corruption model" in text
        assert "expected loss" not in text and "corrupted rows  " not in text and "(()" not in text


@pytest.mark.parametrize(
    ("label", "formula"),
    [
        ("<k(((()())))·(), v>", "⟨mean(X²((X1)²))·1, v⟩"),
        ("<((())()), v∘v>", "⟨(X²1)∘(X1), v∘v⟩"),
        ("<k(())·k(())·(()), v>", "⟨mean(X1)²·X1, v⟩"),
        ("max |(()()())|", "max |(X1)³|"),
        ("mean x10^4", "mean((x¹⁰)⁴)"),
    ],
)
def test_format_formula_translates_stored_labels(label, formula):
    assert format_formula(label) == formula


def test_distinct_trees_have_distinct_formulas():
    assert len(set(map(format_tree, enumerate_trees(7)))) == len(enumerate_trees(7))
