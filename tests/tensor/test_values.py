"""Completion of awkward values: offsets, counts, fill values and gross outliers."""

import json

import numpy as np
import pytest

import lsth_pipeline as lsth
from lsth_pipeline.errors import InputError
from lsth_pipeline.tensor.entries import compute_rms

RNG = np.random.default_rng(0)
SIGNAL = np.einsum("ir,jr,kr->ijk", *RNG.normal(size=(3, 16, 2)))
SIGNAL /= compute_rms(SIGNAL)
NOISE, UNIFORM = RNG.normal(size=SIGNAL.shape), RNG.random(SIGNAL.shape)
# Adding this hides 60% of the cells.
GAPS = np.where(RNG.random(SIGNAL.shape) < 0.6, np.nan, 0)
SLICE_TERMS = RNG.normal(size=(16, 1, 1)), RNG.normal(size=(1, 1, 16))
# The square root of a rate has rank 2, and the rates are heavy-tailed.
RATES = np.einsum("ir,jr,kr->ijk", *RNG.gamma(2, 0.7, (3, 16, 2))) ** 2
COUNTS = RNG.poisson(RATES) + GAPS


def compute_error(result, truth):
    return compute_rms(result.to_dense() - truth)


@pytest.fixture(scope="module")
def count_result():
    return lsth.complete(COUNTS)


@pytest.mark.parametrize(
    "offset",
    [1e6, -1e9, 1e3 * SLICE_TERMS[0], 1e6 * (3 + SLICE_TERMS[0] + SLICE_TERMS[1])],
    ids=["constant", "negative", "one mode", "two modes"],
)
def test_large_offset_does_not_conceal_signal(offset):
    result = lsth.complete(SIGNAL + 0.1 * NOISE + offset + GAPS)
    assert compute_error(result, SIGNAL + offset) < 0.04 and result.determined
    assert result.transform == "none" and result.noise == pytest.approx(0.1, rel=0.1)


@pytest.mark.filterwarnings("ignore:the entries do not|no atom")
@pytest.mark.parametrize("max_rank", [1, 2, 3])
def test_offset_counts_towards_max_rank(max_rank):
    assert lsth.complete(SIGNAL + 1e6 + GAPS, max_rank=max_rank).rank == max_rank


@pytest.mark.filterwarnings("ignore:the entries do not|outliers")
def test_square_root_is_chosen_for_heavy_tailed_counts(count_result):
    assert count_result.transform == "sqrt"
    untransformed = lsth.complete(COUNTS, transform="none")
    assert compute_error(count_result, RATES) < 0.7 * compute_error(untransformed, RATES)
    assert count_result.noise == pytest.approx(np.sqrt(RATES.mean()), rel=0.25)


def test_exact_positive_tensor_is_not_transformed():
    result = lsth.complete(np.sqrt(RATES) + GAPS)
    assert result.transform == "none" and compute_error(result, np.sqrt(RATES)) < 1e-4


def test_logarithm_fits_multiplicative_noise():
    result = lsth.complete(np.exp(SIGNAL + 0.1 * NOISE) + GAPS, transform="log")
    assert compute_rms(np.log(result.to_dense()) - SIGNAL) < 0.04


def test_nonnegative_values_are_never_predicted_negative():
    tensor = np.maximum(np.tanh(SIGNAL) + 0.5, 0) + GAPS
    result, unconstrained = lsth.complete(tensor), lsth.complete(tensor, transform="none")
    assert result.transform == "nonnegative" and unconstrained.to_dense().min() < 0
    assert result.to_dense() == pytest.approx(unconstrained.to_dense().clip(0))


def test_transformed_completion_round_trips(count_result, tmp_path, cli):
    count_result.save(tmp_path / "r.zarr")
    saved = lsth.open_completion(tmp_path / "r.zarr")
    expected = np.einsum("r,ir,jr,kr->ijk", saved.weights, *saved.factors).clip(0) ** 2
    assert count_result.to_dense() == pytest.approx(expected)
    assert saved.predict((1, 2, 3)) == pytest.approx(expected[1, 2, 3])
    assert json.loads(cli("complete", tmp_path / "r.zarr", "--json").stdout)["transform"] == "sqrt"
    assert "max(Z, 0)²" in repr(saved)


def test_to_tensorly_warns_of_transform(count_result):
    tensorly = pytest.importorskip("tensorly")
    with pytest.warns(UserWarning, match="transform='none'"):
        sums = tensorly.cp_to_tensor(count_result.to_tensorly())
    assert sums.clip(0) ** 2 == pytest.approx(count_result.to_dense())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"transform": "log"}, "cannot fit the value 0"),
        ({"transform": "cube"}, "transform"),
        ({"transform": "sqrt", "solver": "conic"}, "applies only to solver search"),
    ],
)
def test_inapplicable_transform_is_rejected(options, message):
    with pytest.raises(InputError, match=message):
        lsth.complete(COUNTS, **options)


@pytest.mark.parametrize(
    ("fill_value", "fraction", "offset"),
    [(-9999, 0.05, 0), (9.96921e36, 0.002, 0), (0, 0.6, 0), (0, 0.6, 5), (-1, 0.2, 2)],
)
def test_fill_value_is_named_and_accepted_as_missing(fill_value, fraction, offset):
    tensor = np.where(fraction > UNIFORM, fill_value, SIGNAL + offset + 0.01 * NOISE)
    with pytest.warns(UserWarning) as records:
        assert not lsth.complete(tensor, max_rank=8).determined
    assert any(f"pass missing={fill_value} " in str(record.message) for record in records)
    for arguments in (tensor,), (np.argwhere(np.isfinite(tensor)), tensor.ravel()):
        result = lsth.complete(*arguments, missing=fill_value)
        assert compute_error(result, SIGNAL + offset) < 0.01 and not result.warnings


def test_predictable_zeros_are_not_fill_values():
    is_active = (np.arange(16) % 2)[:, None, None]
    assert not lsth.complete(SIGNAL * is_active + GAPS).warnings


def test_fully_observed_noise_is_no_better_than_constant():
    with pytest.warns(UserWarning, match="no better than a constant|no atom"):
        assert not lsth.complete(NOISE).determined


@pytest.mark.filterwarnings("ignore:the value")
@pytest.mark.parametrize(
    ("outliers", "fraction"),
    [(-9999, 0.05), (1e36, 0.05), (9999, 0.15), (np.exp(8 + 3 * NOISE), 0.05)],
    ids=["fill value", "huge", "frequent", "varied"],
)
def test_l1_fit_does_not_depend_on_size_of_outliers(outliers, fraction):
    tensor = np.where(fraction > UNIFORM, outliers, SIGNAL + 0.01 * NOISE)
    result = lsth.complete(tensor, loss="l1")
    assert compute_error(result, SIGNAL) < 0.003 and result.determined


def test_l1_fit_keeps_heavy_tailed_signal():
    tensor = np.einsum("i,j,k->ijk", *np.random.default_rng(1).lognormal(0, 1.2, (3, 16)))
    result = lsth.complete(tensor + GAPS, loss="l1", max_rank=4)
    assert compute_error(result, tensor) < 1e-3 * compute_rms(tensor)


def test_complete_beats_published_error_on_hangzhou_metro(public_data):
    with np.load(public_data / "tensor" / "hangzhou.npz") as archive:
        counts, is_observed = archive["T"], archive["mask_rm90"]
    result = lsth.complete(np.where(is_observed, counts, 0), missing=0)
    is_test, predictions = ~is_observed & (counts > 0), result.to_dense()
    error = compute_rms((predictions - counts)[is_test])
    assert error < 38.05  # The published root mean square error of LRTC-TNN.
    assert error / compute_rms(counts[is_test]) < 1.5 * result.held_out_error
    assert predictions.min() >= 0
