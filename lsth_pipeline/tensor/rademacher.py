"""Lower and upper bounds on the Rademacher complexity of the degree-6 norm, for one draw of signs.

The complexity is the expectation of max ⟨Z, X⟩/m over the unit ball with C = 1, where Z has m
random signs (Definition 2.5). By Theorem 2.4 it bounds the completion error on unobserved entries.
"""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, eigsh

from lsth_pipeline.tensor.entries import Entries, Floats

_RESTART_COUNT = 8
_MAX_ITERATIONS = 30


def bound_correlation_below(signs: Entries, rng: np.random.Generator) -> float:
    """Return the largest ⟨Z, a⊗b⊗c⟩/m found by alternating maximisation over sign vectors."""
    best_correlation = 0.0
    for _ in range(_RESTART_COUNT):
        factor_signs = [
            rng.choice([-1, 1], size=size)[mode_indices]
            for size, mode_indices in zip(signs.shape, signs.indices.T, strict=True)
        ]
        terms = signs.values * np.prod(factor_signs, axis=0)
        for _ in range(_MAX_ITERATIONS):
            previous_sum = terms.sum()
            for mode_indices in signs.indices.T:
                # Negate each slice whose terms have a negative sum.
                flips = np.where(np.bincount(mode_indices, terms) < 0, -1, 1)
                terms = terms * flips[mode_indices]
            if terms.sum() == previous_sum:
                break
        best_correlation = max(best_correlation, float(terms.mean()))
    return best_correlation


def bound_correlation_above(signs: Entries, rng: np.random.Generator) -> float:
    """Return the upper bound of Lemma 3.4 on ⟨Z, X⟩/m, capped at the trivial bound 1.

    The lemma states ⟨Z, X⟩² ≤ n₁·(m + n₂n₃·λmax(B)), where B(V) = Σ_i Z_i·Vᵀ·Z_i − (Σ_i Z_i∘Z_i)∘V
    over the slices Z_i. λmax is a Lanczos estimate, so the result is not a proof.
    """
    (n1, n2, n3), (i, j, k) = signs.shape, signs.indices.T
    stacked_slices = sparse.csr_array((signs.values, (i * n2 + j, k)), shape=(n1 * n2, n3))
    squares = sparse.coo_array((signs.values**2, (j, k)), shape=(n2, n3)).toarray()

    def apply_operator(vector: Floats) -> Floats:
        matrix = vector.reshape(n2, n3)
        products = (stacked_slices @ matrix.T).reshape(n1, n2, n2)
        transposed = products.swapaxes(1, 2).reshape(n1 * n2, n2)
        return ((stacked_slices.T @ transposed).T - squares * matrix).ravel()

    initial_vector, eigenvalue = rng.normal(size=n2 * n3), 0.0
    if signs.count_per_slice(0).max() > 1:  # Otherwise B = 0, on which Lanczos fails.
        operator = LinearOperator((n2 * n3, n2 * n3), apply_operator, dtype=float)
        (eigenvalue,) = eigsh(
            operator, 1, which="LA", v0=initial_vector, tol=1e-3, return_eigenvectors=False
        )
    return min(1.0, float(np.sqrt(n1 * (squares.sum() + n2 * n3 * eigenvalue))) / len(signs))
