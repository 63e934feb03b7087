"""The AMP iteration of Definition 3.2, and the problems that it solves."""

from collections.abc import Callable, Mapping
from typing import Any

from lsth_pipeline.amp.nnpca import NonNegativePCA
from lsth_pipeline.amp.pca import PCA, SignPCA, SparsePCA
from lsth_pipeline.amp.polynomial import PolynomialAMP
from lsth_pipeline.amp.problem import Problem
from lsth_pipeline.amp.spins.problems import MaxCut, SherringtonKirkpatrick
from lsth_pipeline.registry import build_registered

__all__ = ["PROBLEMS", "Problem", "build_problem"]

PROBLEMS: dict[str, Callable[..., Problem]] = {
    "nnpca": NonNegativePCA,
    "polynomial": PolynomialAMP,
    "pca": PCA,
    "pca-signs": SignPCA,
    "pca-sparse": SparsePCA,
    "sk": SherringtonKirkpatrick,
    "maxcut": MaxCut,
}


def build_problem(problem: str | Mapping[str, Any] | Problem) -> Problem:
    """Build a registered problem.

    Args:
        problem: A name in `PROBLEMS`, a description from `Problem.describe`, or an instance, which
            is returned unchanged.

    Raises:
        InputError: The name is not registered, or its parameters are invalid.
    """
    return (
        problem if isinstance(problem, Problem) else build_registered("problem", problem, PROBLEMS)
    )
