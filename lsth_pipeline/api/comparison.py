"""Testing whether two priors' statistics have the same means."""

from collections.abc import Iterable

import numpy as np
from scipy.special import stdtr

from lsth_pipeline.api.lazy_types import DataFrame
from lsth_pipeline.api.objects import Prior, load_prior
from lsth_pipeline.errors import MismatchError
from lsth_pipeline.files.location import PathOrURL
from lsth_pipeline.limits import require_choice
from lsth_pipeline.linalg.operators import Array
from lsth_pipeline.prior.calibration import MIN_RELATIVE_STD
from lsth_pipeline.report.datasets import tabulate_statistics

# These determine what each statistic means. The ensemble, n, α and the seed may differ.
REQUIRED_EQUAL_FIELDS = "problem", "steps", "degree"


def compare_priors(
    first: Prior | PathOrURL, second: Prior | PathOrURL, families: Iterable[str] | None = None
) -> DataFrame:
    """Test each statistic for a difference between its means in two priors.

    The tests assume independent samples, so give priors of the same ensemble different seeds.

    Args:
        first: A prior, or the path or URL of its store.
        second: Another, with the same problem, steps and degree.
        families: The families to test; by default, all that both priors have.

    Returns:
        One row for each statistic, with the columns `family`, `statistic`, the means `first` and
            `second`, their `difference` first − second, its `standard_error`, `z_score`,
            `effect_size` (the difference in standard deviations of one sample), `p_value`, and
            `adjusted_p_value`, by Holm's method. `attrs["p_value"]` is the smallest adjusted
            p-value, which tests whether all the means are equal.

    Raises:
        InputError: If the priors differ in problem, steps or degree, or a family is unknown.
    """
    priors = load_prior(first), load_prior(second)
    _require_comparable(*priors)
    table = _join_statistics(*priors)
    if families is not None:
        known = list(table["family"].unique())
        names = [families] if isinstance(families, str) else list(families) or [""]
        table = table[table["family"].isin([require_choice("family", f, known) for f in names])]
    counts = np.array([prior.samples for prior in priors])
    means, variances = (
        table[["mean_x", "mean_y"]].to_numpy(),
        table[["std_x", "std_y"]].to_numpy() ** 2,
    )
    difference = means[:, 0] - means[:, 1]
    rounding_error = MIN_RELATIVE_STD * np.abs(means).max(axis=1) + np.finfo(float).tiny
    standard_error = np.maximum(np.sqrt(variances @ (1 / counts)), rounding_error)
    # A small run misses the tail of a skewed statistic and underestimates its variance, so a
    # p-value uses the pooled variance where that gives the larger standard error.
    pooled_variance = variances @ counts / counts.sum()
    test_error = np.maximum(standard_error, np.sqrt(pooled_variance * (1 / counts).sum()))
    p_values = 2 * stdtr(counts.min() - 1, -np.abs(difference) / test_error)
    comparison = table[["family", "statistic"]].assign(
        first=means[:, 0],
        second=means[:, 1],
        difference=difference,
        standard_error=standard_error,
        z_score=difference / standard_error,
        effect_size=difference / np.maximum(np.sqrt(pooled_variance), rounding_error),
        p_value=p_values,
        adjusted_p_value=adjust_p_values(p_values),
    )
    comparison = comparison.reset_index(drop=True)
    comparison.attrs["p_value"] = float(comparison["adjusted_p_value"].min())
    return comparison


def adjust_p_values(p_values: Array) -> Array:
    """Apply Holm's correction, which bounds the family-wise error rate under any dependence."""
    order = np.argsort(p_values)
    adjusted = np.empty_like(p_values)
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return adjusted.clip(max=1)


def _require_comparable(first: Prior, second: Prior) -> None:
    differences = first.spec.find_differences(second.spec)
    if keys := [key for key in REQUIRED_EQUAL_FIELDS if key in differences]:
        details = "; ".join(f"{key} is {' and '.join(differences[key])}" for key in keys)
        raise MismatchError(f"cannot compare priors whose statistics differ in meaning: {details}")
    names = first.spec.statistic_names
    if "statistics" in differences and names == second.spec.statistic_names:
        raise MismatchError(f"cannot compare priors whose `statistics` {names} have different code")


def _join_statistics(first: Prior, second: Prior) -> DataFrame:
    """Return the statistics that both priors have, with the suffixes _x and _y."""
    return tabulate_statistics(first).merge(tabulate_statistics(second), on=["family", "statistic"])
