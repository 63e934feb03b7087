"""Interpret a matrix of coefficients as an Ising or QUBO model, which is to be minimised.

The model is Σ Aᵢᵢ zᵢ + Σ Aᵢⱼ zᵢ zⱼ over the listed terms, with zᵢ = ±1 (Ising) or 0, 1 (QUBO).
"""

import re
from dataclasses import replace
from typing import TYPE_CHECKING

from lsth_pipeline.files.matrices.unchecked import Matrix
from lsth_pipeline.options import ReadOptions

if TYPE_CHECKING:
    from lsth_pipeline.amp import Problem

# The headers that dimod's COO text and qbsolv's files have.
_SIGNATURES = {
    "ising": rb"(?mi)^\s*#.*vartype\s*[:=]\s*spin",
    "qubo": rb"(?mi)^\s*#.*vartype\s*[:=]\s*binary|^p\s+qubo\s",
}


def detect_model(prefix: bytes) -> str | None:
    """Return "ising" or "qubo" if `prefix`, the start of a text file, declares such a model."""
    return next((name for name, pattern in _SIGNATURES.items() if re.search(pattern, prefix)), None)


def get_term_options(options: ReadOptions) -> ReadOptions:
    """Return the options under which all the terms of a pair of variables add up."""
    duplicates, nodes = options.duplicates or "sum", options.nodes or "labels"
    symmetrize = options.symmetrize or "sum"
    return replace(options, duplicates=duplicates, nodes=nodes, symmetrize=symmetrize)


def split_model(coefficients: Matrix, kind: str) -> tuple[Matrix, Problem]:
    """Return the negated couplings −J, which `sk` maximises, and the remaining terms.

    Args:
        coefficients: Symmetric, with each pair's coefficient, and the linear ones on the diagonal.
        kind: "ising" or "qubo".
    """
    from scipy.sparse import diags_array

    from lsth_pipeline.amp.spins.ising import IsingModel

    fields, offset = coefficients.diagonal().copy(), 0.0
    couplings = coefficients - diags_array(fields)
    if kind == "qubo":  # Substitute x = (1 + s) / 2.
        couplings /= 4
        offset = fields.sum() / 2 + couplings.sum() / 2
        fields = fields / 2 + couplings.sum(axis=1)
    return 0 - couplings, IsingModel(fields, float(offset))
