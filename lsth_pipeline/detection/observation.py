"""The working copy of the observed matrix that the likelihood search scores."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from lsth_pipeline.corruption import CORRUPTION_MODELS, CorruptionModel
from lsth_pipeline.corruption.patches import Support
from lsth_pipeline.ensembles import Ensemble
from lsth_pipeline.ensembles.distributions import Distribution
from lsth_pipeline.ensembles.variates import sample_quantile_levels
from lsth_pipeline.linalg.operators import Array, map_row_chunks
from lsth_pipeline.linalg.scaling import Scaling, measure_magnitudes
from lsth_pipeline.prior.calibration import BasePrior
from lsth_pipeline.prior.sampling import TEST_COUNT

# Without a prior, an entry is an outlier only above this multiple of a typical row's largest entry.
MIN_OUTLIER_RATIO = 2.0


class Thresholds(NamedTuple):
    """Upper bounds that a clean matrix meets, in standard units.

    Attributes:
        evidence: The bound on `compute_block_evidence`.
        is_calibrated: Whether a prior set the bounds; during a fit there is none yet.
    """

    largest_entry: float
    row_energy: float
    evidence: float
    is_calibrated: bool = True

    @classmethod
    def from_prior(cls, prior: BasePrior) -> Self:
        evidence = np.log(TEST_COUNT / prior.spec.alpha)
        return cls(prior.ceiling("largest_entry"), prior.ceiling("row_energy"), evidence)


@dataclass(frozen=True)
class Observation:
    """The entries of a matrix, with the distribution and thresholds under which they are scored.

    Attributes:
        entries: √n·X in float32, clipped to the largest clean entry, with a zero diagonal.
        row_energies: Σ_j X_ij², before clipping.
        row_maxima: max_j |X_ij|, before clipping.
        diagonal_median: The median of X's diagonal.
        outlier_rows: The rows with an entry above the threshold.
        is_outlier: The mask of those entries, on `outlier_rows` × `outlier_rows`.
        overdispersion: The variance of a row's energy, relative to independent entries.
    """

    distribution: Distribution
    thresholds: Thresholds
    entries: Array
    row_energies: Array
    row_maxima: Array
    diagonal_median: float
    outlier_rows: Array
    is_outlier: Array
    overdispersion: float

    @classmethod
    def from_matrix(
        cls, observed: Array, scaling: Scaling, ensemble: Ensemble, thresholds: Thresholds
    ) -> Self:
        n, bound = len(observed), thresholds.largest_entry
        entries = np.empty((n, n), np.float32)
        energies, maxima = np.empty((2, n))

        def convert_chunk(chunk: slice) -> Array:
            """Fill the arrays on these rows, and return the masks of those that have outliers."""
            rows = scaling.standardize(observed, chunk)
            energies[chunk], maxima[chunk] = measure_magnitudes(rows)
            is_outlier = np.abs(rows[maxima[chunk] > bound]) > bound
            if len(is_outlier):
                rows.clip(-bound, bound, out=rows)
            np.multiply(rows, n**0.5, out=entries[chunk])
            return is_outlier

        with np.errstate(over="ignore"):
            outlier_masks = map_row_chunks(convert_chunk, n)
            diagonal_median = (np.median(observed.diagonal()) - scaling.diagonal) / scaling.scale
        np.fill_diagonal(entries, 0)
        outlier_rows = np.flatnonzero(maxima > bound)
        return cls(
            distribution=ensemble.distribution,
            thresholds=thresholds,
            entries=entries,
            row_energies=energies,
            row_maxima=maxima,
            diagonal_median=float(diagonal_median),
            outlier_rows=outlier_rows,
            is_outlier=np.concatenate([mask[:, outlier_rows] for mask in outlier_masks]),
            overdispersion=1 + ensemble.get_sqrt_aspect_ratio(n) ** 2,
        )

    @property
    def n(self) -> int:
        return len(self.entries)

    @cached_property
    def forced_rows(self) -> Array:
        """The rows that violate an upper bound. X̂ copies a row with W = 1, so these have W = 0."""
        return np.flatnonzero(
            (self.row_maxima > self.thresholds.largest_entry)
            | (self.row_energies > self.thresholds.row_energy)
        )

    def mask_block(self, rows: Array) -> AbstractContextManager[None]:
        """Temporarily replace the block on `rows` by clean entries; zeros would be detected."""
        return self.mask_support(CORRUPTION_MODELS["block"], Support(rows))

    @contextmanager
    def mask_support(self, model: CorruptionModel, support: Support) -> Iterator[None]:
        """Temporarily replace the entries on `support` by clean ones."""
        rows = support.rows
        columns = np.arange(self.n) if model.covers_whole_rows else rows
        region = np.ix_(rows, columns)
        original, original_outliers = self.entries[region], self.is_outlier.copy()
        levels = sample_quantile_levels(np.random.default_rng(len(rows)), original.size)
        noise = self.distribution.quantile(levels).reshape(original.shape)
        self.entries[region] = np.where(model.build_mask(support, rows, columns), noise, original)
        upper = np.triu(self.entries[np.ix_(rows, rows)], 1)
        self.entries[np.ix_(rows, rows)] = upper + upper.T
        self.entries[np.ix_(columns, rows)] = self.entries[region].T
        self.is_outlier[model.build_mask(support, self.outlier_rows, self.outlier_rows)] = False
        try:
            yield
        finally:
            self.entries[region], self.entries[np.ix_(columns, rows)] = original, original.T
            self.is_outlier[...] = original_outliers


def select_top(scores: Array, count: int) -> Array:
    """Return the sorted indices of the `count` highest scores."""
    return np.sort(np.argsort(-scores, kind="stable")[:count])
