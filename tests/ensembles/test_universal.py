"""The universal approximation, compared with exact sampling."""

import numpy as np
import pytest

import lsth_pipeline as lsth
from ensembles.helpers import DENSE_ENSEMBLES, sample_statistics
from lsth_pipeline.ensembles import Wigner, build_ensemble
from lsth_pipeline.ensembles.distributions import Rademacher
from lsth_pipeline.ensembles.universal import Universal


def test_means_are_within_fraction_of_standard_deviation_of_exact_means():
    """The error decays as 1/√n, and a fit selects the approximation only at three times this n."""
    ensemble = Wigner(Rademacher(), 0.0)
    approximate, _ = sample_statistics(Universal(ensemble), 500, 600, 1)
    exact, _ = sample_statistics(ensemble, 500, 600, 2)
    tolerance = 0.75 * exact.std(axis=0) + 1e-3 * np.abs(exact.mean(axis=0))
    assert (np.abs(approximate.mean(axis=0) - exact.mean(axis=0)) <= tolerance).all()


def test_jumps_reproduce_skewness():
    """Without jumps the products are the GOE's, which differ by several standard deviations."""
    ensemble = DENSE_ENSEMBLES["skewed"]
    exact, layout = sample_statistics(ensemble, 700, 500, 2)
    uses_products = ~layout.build_mask("norm", "row_energy", "largest_entry")[: layout.row_size]
    universal_errors, goe_errors = (
        np.abs(sample_statistics(approximation, 700, 500, 1)[0].mean(axis=0) - exact.mean(axis=0))
        / (exact.std(axis=0) + 1e-4)
        for approximation in (Universal(ensemble), lsth.GOE())
    )
    assert universal_errors.max() < 0.5
    assert goe_errors[uses_products].max() > 2


def test_approximation_is_selected_only_for_large_dense_light_tailed_ensembles():
    assert isinstance(DENSE_ENSEMBLES["rademacher"].select_fastest_sampler(5000), Universal)
    assert isinstance(DENSE_ENSEMBLES["skewed"].select_fastest_sampler(5000), Universal)
    assert isinstance(DENSE_ENSEMBLES["rademacher"].select_fastest_sampler(500), Wigner)
    assert isinstance(DENSE_ENSEMBLES["sparse graph"].select_fastest_sampler(5000), Wigner)
    heavy_tailed = lsth.discrete([-1, 1, 100], [1, 1, 1e-6])
    assert isinstance(heavy_tailed.select_fastest_sampler(5000), Wigner)


@pytest.mark.parametrize("entries", [lsth.Spiked(3), lsth.Wishart(50)])
def test_universal_rejects_dependent_entries(entries):
    with pytest.raises(lsth.InputError, match="independent entries"):
        build_ensemble({"name": "universal", "entries": entries})


def test_extrapolate_tails_reaches_entries_through_spike_and_approximation():
    entries = DENSE_ENSEMBLES["skewed"]
    extended = entries.extrapolate_tails(2000)
    assert extended.distribution.values.max() > entries.distribution.values.max()
    actual = lsth.Spiked(3, noise=Universal(entries)).extrapolate_tails(2000)
    assert actual.describe() == lsth.Spiked(3, noise=Universal(extended)).describe()
