"""Random instances of tensor completion and of formula refutation."""

from math import prod

import numpy as np

from lsth_pipeline import limits
from lsth_pipeline.tensor.atoms import Atoms
from lsth_pipeline.tensor.entries import Entries, Indices
from lsth_pipeline.tensor.formulas import Formula


def sample_indices(shape: tuple[int, ...], count: int, rng: np.random.Generator) -> Indices:
    """Sample `count` indices of a tensor of the given `shape`, uniformly without replacement."""
    max_count = min(prod(shape), limits.MAX_TENSOR_ENTRIES)
    limits.require_count("the number of entries", count, 1, max_count)
    flat_indices = rng.choice(prod(shape), count, replace=False)
    return np.stack(np.unravel_index(flat_indices, shape), axis=1).astype(np.int32)


def sample_planted_tensor(
    shape: tuple[int, ...], rank: int, entry_count: int, noise: float, rng: np.random.Generator
) -> tuple[Atoms, Entries]:
    """Return a tensor with Gaussian factors, and `entry_count` noisy observations of it.

    The noise is Gaussian, with a standard deviation of `noise` times the root mean square entry.
    """
    truth = Atoms.from_factors([rng.normal(size=(size, rank)) for size in shape])
    indices = sample_indices(shape, entry_count, rng)
    noise_scale = noise * np.sqrt(truth.compute_inner_product(truth))
    values = truth.evaluate_at(indices) + noise_scale * rng.normal(size=entry_count)
    return truth, Entries(indices, values, shape)


def compute_relative_error(estimate: Atoms, truth: Atoms) -> float:
    """Return ‖`estimate` − `truth`‖/‖`truth`‖ over all entries, observed and unobserved."""
    return estimate.compute_distance(truth) / truth.compute_inner_product(truth) ** 0.5


def sample_random_formula(
    n: int, clause_count: int, xor: bool, rng: np.random.Generator
) -> Formula:
    """Sample clauses as distinct ordered triples of `n` variables, with uniformly random signs."""
    variables = sample_indices((n, n, n), clause_count, rng) + 1
    literals = variables * rng.choice([-1, 1], size=(clause_count, 3))
    return Formula(literals, np.full(clause_count, xor))


def sample_planted_formula(n: int, clause_count: int, rng: np.random.Generator) -> Formula:
    """Sample a 3-XOR formula on `n` variables with a planted assignment.

    Each clause is made to agree with the assignment with probability 7/8, and is otherwise random.
    """
    formula = sample_random_formula(n, clause_count, True, rng)
    assignment = rng.choice([-1, 1], size=n + 1)
    literal_values = np.sign(formula.literals) * assignment[np.abs(formula.literals)]
    is_satisfied = literal_values.prod(axis=1) > 0
    formula.literals[~is_satisfied & (rng.random(clause_count) < 7 / 8), 0] *= -1
    return formula
