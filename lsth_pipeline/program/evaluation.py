"""The statistics of a set of atoms, as linear functions of the master SDP's unknowns.

On atom a, v = Σ_i c_i u_i + noise, for a few feature vectors u_i, of which the first is AMP's
output on that atom. The unknown is the matrix M_a = p_a·E[(1, c)(1, c)ᵀ] ⪰ 0, whose corner is the
atom's weight. The noise is centred and isotropic, and takes the remainder of ‖v‖² = n. Every
constrained quantity is linear in the M_a.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lsth_pipeline.linalg.operators import Array
from lsth_pipeline.prior.calibration import MIN_RELATIVE_STD
from lsth_pipeline.prior.statistics import (
    Measurement,
    compute_linear_forms,
    compute_quadratic_forms,
    measure_statistics,
)
from lsth_pipeline.program.atoms import Atoms
from lsth_pipeline.program.definition import Program
from lsth_pipeline.program.repairs import RepairOperator
from lsth_pipeline.trees.rooted import enumerate_trees

MAX_FEATURE_DEGREE = 4  # trees of a higher degree make the master's blocks too large to solve
# Trees of a feasible degree do not determine v, so Ẽ‖v − AMP's output‖²/n is bounded too.
MAX_OUTPUT_DISTANCE = 0.1
# Added to the stored correlation matrix, whose smallest eigenvalues reflect only its nonlinearity.
CORRELATION_RIDGE = 0.05


class LinearForms(NamedTuple):
    """The features, and for each quantity the matrices F_a such that it equals Σ_a ⟨F_a, M_a⟩.

    Attributes:
        features: Of shape (atoms, features, n).
        statistics: Of shape (atoms, statistics of v, features + 1, features + 1).
        noise: The fraction of ‖v‖² outside the span of the features.
        distance: Ẽ‖v − AMP's output‖²/n; without the noise if the basis is incomplete.
    """

    features: Array
    statistics: Array
    noise: Array
    distance: Array


@dataclass(frozen=True)
class Evaluation:
    """Everything that the program needs from a set of atoms, computed in float64 with no solver.

    Attributes:
        statistics: Each atom's statistics, with v equal to AMP's output on it.
    """

    program: Program
    atoms: Atoms
    repairs: RepairOperator
    measurement: Measurement
    statistics: Array

    @cached_property
    def depends_on_v(self) -> Array:
        """The mask of the statistics that depend on v."""
        return self.program.prior.spec.layout.build_mask("overlap", "quadratic")

    @cached_property
    def is_admissible(self) -> Array:
        """The mask of the atoms that meet the upper bounds, which apply to each atom alone."""
        prior = self.program.prior
        return prior.usage(self.statistics)[:, prior.spec.layout.is_upper_bound].max(axis=1) <= 1

    @cached_property
    def output_forms(self) -> LinearForms:
        """The forms with AMP's output as the only feature."""
        return self._build_forms(self.measurement.v[:, None], self.measurement.image[:, None])

    @cached_property
    def tree_forms(self) -> LinearForms:
        """The forms with the trees as further features, so that v can deviate from the output."""
        _, trees, v, image, _ = self.measurement
        feature_trees = trees[:, : len(enumerate_trees(MAX_FEATURE_DEGREE))]
        return self._build_forms(
            np.concatenate([v[:, None], feature_trees], axis=1),
            np.concatenate([image[:, None], self.repairs.multiply(feature_trees)], axis=1),
        )

    def compute_mahalanobis_scores(self) -> Array:
        """Return each atom's squared Mahalanobis distance from the prior's means.

        The statistics are vᵀXv, ‖Xv‖² and the iterates' moments. Their own intervals hardly
        constrain a block's mean; their correlations do. The prior must have a `covariance`.
        """
        prior, layout = self.program.prior, self.program.prior.spec.layout
        assert prior.covariance is not None
        is_used = layout.build_mask("iterate_moment")
        is_used[layout["quadratic"]][:2] = True
        indices, covariance = prior.covariance
        is_kept = is_used[indices] & (covariance.diagonal() > 0)
        indices, covariance = indices[is_kept], covariance[np.ix_(is_kept, is_kept)]
        std = np.sqrt(covariance.diagonal()).clip(MIN_RELATIVE_STD * np.abs(prior.mean[indices]))
        correlation = covariance / np.outer(std, std) + CORRELATION_RIDGE * np.eye(len(std))
        z_scores = (self.statistics[:, indices] - prior.mean[indices]) / std
        return np.vecdot(z_scores, np.linalg.solve(correlation, z_scores.T).T)

    def _build_forms(self, features: Array, images: Array) -> LinearForms:
        atom_count, feature_count, n = features.shape
        size = feature_count + 1
        trees, degree = self.measurement.trees, self.program.prior.spec.degree
        gram, tree_means = features @ features.mT / n, trees.mean(axis=2)

        noise, distance = np.zeros((2, atom_count, size, size))
        noise[:, 0, 0], noise[:, 1:, 1:] = 1, -gram
        distance[:, 0, 0], distance[:, 1:, 1:] = gram[:, 0, 0], gram
        distance[:, 0, 1:] = distance[:, 1:, 0] = -gram[:, 0]
        if self.program.basis.is_complete:
            distance += noise

        half_overlaps = compute_linear_forms(trees, tree_means, features, degree) / 2
        linear = np.zeros((*half_overlaps.shape[:2], size, size))
        linear[:, :, 0, 1:] = linear[:, :, 1:, 0] = half_overlaps

        # The noise adds tr(M)/n to vᵀMv/n, for M = X̂, X̂² and diag(T).
        traces = [
            self.repairs.traces / n,
            self.repairs.row_energies.mean(axis=1),
            tree_means[:, 1:],
        ]
        quadratic = np.column_stack(traces)[:, :, None, None] * noise[:, None]
        quadratic[:, :, 1:, 1:] += compute_quadratic_forms(trees, features, images)
        return LinearForms(features, np.concatenate([linear, quadratic], axis=1), noise, distance)


def evaluate_atoms(program: Program, atoms: Atoms, prove_norm: bool) -> Evaluation:
    """Run AMP on every atom, and measure its statistics.

    Args:
        program: The program that the atoms repair.
        atoms: The repairs.
        prove_norm: Whether to prove each norm's bound, instead of checking it by Lanczos.
    """
    layout = program.prior.spec.layout
    repairs = RepairOperator.from_atoms(program, atoms, prove_norm)
    compute_output = program.basis.build_output_function(program.problem, program.prior)
    with np.errstate(over="ignore", invalid="ignore"):
        measurement = measure_statistics(repairs, layout, compute_output)
        statistics = layout.expand_rows(measurement.rows)
    return Evaluation(program, atoms, repairs, measurement, statistics)
