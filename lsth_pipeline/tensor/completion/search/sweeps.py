"""Variational Bayes sweeps: alternating ridge regressions whose ridge is estimated from the data.

An atom that the data do not support shrinks to zero (automatic relevance determination).
"""

from math import perm, prod

import numpy as np
from numpy.typing import NDArray

from lsth_pipeline.tensor.completion.search.dense import DenseStatistics
from lsth_pipeline.tensor.completion.search.pooled import update_mode_pooled
from lsth_pipeline.tensor.completion.search.posterior import Posterior, RowPriors
from lsth_pipeline.tensor.completion.search.regression import solve_regressions
from lsth_pipeline.tensor.completion.search.slices import Slices
from lsth_pipeline.tensor.entries import Entries, Floats
from lsth_pipeline.tensor.threads import ThreadPool

MIN_NOISE_VARIANCE = 1e-12  # The rounding floor, for values of mean square 1.
_MIN_POOLED_RANK = 12  # At lower ranks, the exact update of a sparse tensor is equally fast.
_MIN_POOLED_ENTRIES_PER_ATOM = 4  # Required of every slice, for pooling to be accurate.
_MAX_DESIGN_ELEMENTS = 50_000_000  # Each thread of a pooled update stores one design matrix.
_MAX_DENSE_CELLS = 4_000_000  # `DenseStatistics` stores 16 bytes per cell,
_MAX_DENSE_PRODUCT_ELEMENTS = 20_000_000  # and a product that grows with rank².


class Sweeper:
    """Updates posteriors on `entries`, whose values must have a mean square near 1.

    Attributes:
        entries: All entries, including the held-out ones.
        is_clustered: Whether fibres or blocks are missing, which the pooled update cannot model.
        training_mask: True for each entry that the sweeps fit.
        training_count: The number of those entries.
    """

    def __init__(
        self, entries: Entries, loss: str, pool: ThreadPool, is_clustered: bool = False
    ) -> None:
        self.entries, self._loss, self._pool = entries, loss, pool
        self._modes = [Slices(entries, mode) for mode in range(entries.order)]
        # A dense sweep takes about as long per cell as a sparse one per entry and pair of modes.
        cell_count, sparse_cost = prod(entries.shape), len(entries) * perm(entries.order, 2)
        is_dense = cell_count <= min(sparse_cost, _MAX_DENSE_CELLS)
        self._dense = DenseStatistics(entries) if is_dense else None
        self._min_pooled_rank = _MIN_POOLED_RANK * (sparse_cost / cell_count if is_dense else 1)
        self.is_clustered, self._is_pooled = is_clustered, False
        self.set_training_mask(np.ones(len(entries), dtype=bool))

    @property
    def saturated_rank(self) -> int:
        """The rank at which a model has one parameter per training entry."""
        return self.training_count // sum(self.entries.shape)

    def select_update_method(self, rank: int) -> bool:
        """Choose between the exact and pooled updates for `rank`; return whether that changed."""
        counts = np.concatenate([mode.entry_counts for mode in self._modes])
        max_pooled_rank = min(
            counts.min() / _MIN_POOLED_ENTRIES_PER_ATOM, _MAX_DESIGN_ELEMENTS / counts.max()
        )
        is_suitable = bool(self._min_pooled_rank <= rank <= max_pooled_rank)
        was_pooled, self._is_pooled = self._is_pooled, is_suitable and not self.is_clustered
        return was_pooled != self._is_pooled

    def set_training_mask(self, mask: NDArray[np.bool_]) -> None:
        """Restrict subsequent sweeps to the entries where `mask` is True."""
        self.training_mask, self.training_count = mask, int(np.count_nonzero(mask))
        self._set_weights(mask.astype(float))

    def compute_residuals(self, posterior: Posterior) -> Floats:
        """Return y − X on the training entries, and 0 on the others."""
        predictions = posterior.atoms.evaluate_at(self.entries.indices)
        return (self.entries.values - predictions) * self.training_mask

    def drop_negligible_atoms(self, posterior: Posterior) -> Posterior:
        """Drop the atoms whose total energy on the training entries is below 0.1·noise variance."""
        is_kept = posterior.energies * self.training_count > 0.1 * posterior.noise_variance
        return posterior if is_kept.all() else posterior.select_atoms(is_kept)

    def run_sweep(self, posterior: Posterior, temperature: float | None = None) -> Posterior:
        """Update each mode in turn, and then the noise variance and the evidence.

        With a `temperature`, the updates use `temperature`·noise variance, the variance is not
        re-estimated and the evidence is not computed. A value below 1 lets weak atoms grow.
        """
        table, shape, variance = posterior.table.copy(), posterior.shape, posterior.noise_variance
        mean_width = self._majorize_l1_loss(posterior) if self._loss == "l1" else None
        priors = posterior.row_priors or RowPriors.from_moments(table, shape)
        tempered_variance = variance * (temperature or 1)
        log_det = 0.0
        ridges = tempered_variance * priors.natural_parameters
        for mode, ridge in enumerate(ridges):
            squared_error, mode_log_det = self._update_mode(mode, table, ridge, tempered_variance)
            log_det += mode_log_det
        if temperature:
            return Posterior(table, shape, variance)
        new_variance = squared_error / self.training_count
        if mean_width is not None:
            new_variance = ((new_variance / np.sqrt(variance) + mean_width) / 2) ** 2
        new_variance = max(new_variance, MIN_NOISE_VARIANCE)
        priors = RowPriors.from_moments(table, shape)
        evidence = (log_det - priors.divergence - self.training_count * np.log(new_variance)) / 2
        return Posterior(table, shape, new_variance, evidence, priors)

    def _update_mode(self, mode: int, table: Floats, prior: Floats, variance: float) -> Floats:
        """Update one mode's rows; return Σ weight·E(y − X)² and Σ log det(covariance)."""
        slices, dense, pool = self._modes[mode], self._dense, self._pool
        constant_terms = np.array([slices.energy, 0])
        if not table.size:
            return constant_terms
        if self._is_pooled:
            other_modes = self._modes[:mode] + self._modes[mode + 1 :]
            return update_mode_pooled(slices, other_modes, table, prior, variance, pool)
        if dense and max(dense.matrix_shape) * table.shape[1] <= _MAX_DENSE_PRODUCT_ELEMENTS:
            dense.write_statistics(mode, table, pool)
        else:
            slices.write_statistics(table, pool)
        return constant_terms + solve_regressions(table[slices.table_rows], prior, variance, pool)

    def _majorize_l1_loss(self, posterior: Posterior) -> float:
        """Reweight the entries by |r| ≤ (r²/ξ + ξ)/2 with a width ξ ≈ |r|; return the mean of ξ.

        The noise model is then Laplace, and `noise_variance` is the square of its scale.
        """
        squares = self.compute_residuals(posterior) ** 2
        widths = np.sqrt(squares + np.median(squares[self.training_mask]) / 2 + MIN_NOISE_VARIANCE)
        self._set_weights(self.training_mask * np.sqrt(posterior.noise_variance) / widths)
        return float(widths[self.training_mask].mean())

    def _set_weights(self, weights: Floats) -> None:
        for mode in self._modes:
            mode.set_weights(weights)
        if self._dense:
            self._dense.set_weights(weights)
