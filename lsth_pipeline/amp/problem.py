"""The interface of a problem: its denoisers, its feasible set and its objective."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from lsth_pipeline.ensembles.base import Ensemble
from lsth_pipeline.ensembles.spiked.ensemble import Spiked
from lsth_pipeline.ensembles.spiked.signals import Signal
from lsth_pipeline.linalg.instance import Instance
from lsth_pipeline.linalg.operators import Array

DEFAULT_STRENGTH, DEFAULT_SPREAD = 2.0, 0.05  # for a prior estimated without a matrix


class Denoised(NamedTuple):
    """The values fᵗ(xᵗ, …, x⁰) of a denoiser, and their Onsager coefficients.

    With k > 1 components, every iterate and `values` have shape (count, k, n), and each coefficient
    is the mean Jacobian, of shape (count, k, k), with one row for each component of fᵗ.

    Attributes:
        values: fᵗ for each matrix, of shape (count, n).
        onsager: b_{t,j} = mean ∂fᵗ/∂xʲ by iterate index j, each of shape (count, 1). An omitted
            coefficient is 0.
    """

    values: Array
    onsager: Mapping[int, Array]


class Denoiser(Protocol):
    """The functions fᵗ of one AMP run. `denoise` is called once for each t, in increasing order."""

    def denoise(self, iterates: Sequence[Array]) -> Denoised:
        """Evaluate fᵗ and its Onsager coefficients on `iterates`, the list x⁰, …, xᵗ."""

    def output(self, iterates: Sequence[Array]) -> Array:
        """Compute AMP's output, at any scale, from the iterates of the whole run."""


class Problem(ABC):
    """The maximisation of vᵀXv over a set of unit vectors (Definition 1.1), by AMP.

    Attributes:
        name: The problem's name in stored priors and results.
        default_steps: The number of AMP steps when the caller specifies none.
        n_components: The number of vectors that AMP iterates together. v is the first.
        has_spectral_start: Whether x⁰ holds the top eigenvectors of X, instead of `build_start`.
        signal: The distribution of the planted signal that the problem estimates, if any.
        is_defined_on_any_input: Whether the objective is meaningful on any input, whether or not an
            ensemble fits it. If so, only a certified repair may change the matrix, and the solution
            of the unrepaired matrix is an extra output.
        seeks_eigenvectors: Whether the solution is the matrix's top eigenvectors. If so, the
            `delocalization` source solves the problem where no ensemble applies.
    """

    name: str = "custom"
    default_steps: int = 10
    n_components: int = 1
    has_spectral_start: bool = False
    signal: Signal | None = None
    is_defined_on_any_input: bool = False
    seeks_eigenvectors: bool = False

    def describe(self) -> dict[str, Any]:
        """Return the name and every parameter that affects the iteration, as JSON values."""
        return {"name": self.name}

    def setting(self, asked: Ensemble, fitted: Ensemble) -> Ensemble:
        """Select the prior's ensemble. A problem with a `signal` needs a spike, and adds one.

        Args:
            asked: The ensemble that the caller requested.
            fitted: The ensemble that was fitted to the observed matrix.
        """
        if self.signal is None:
            return asked
        if asked.is_spiked:
            return asked.bind_signal(self.signal)
        if fitted.is_spiked:
            return fitted.replace_noise(asked)
        # The strengths differ, since only then does each eigenvector estimate one signal.
        strengths = DEFAULT_STRENGTH + np.arange(self.n_components)[::-1]
        return Spiked(strengths.tolist(), self.signal, asked, DEFAULT_SPREAD)

    def build_start(self, n: int) -> Array:
        """Return x⁰, which does not depend on the matrix, with shape (n_components, n)."""
        return np.ones((self.n_components, n))

    def resample_start(self, size: int) -> Array:
        """Return `size` coordinates with the distribution of x⁰'s, even if x⁰ has a fixed n."""
        return self.build_start(size)

    def under_skew(self, skew: float) -> Self:
        """Return the problem with its denoisers adapted to the noise's aspect ratio.

        Args:
            skew: √(n/p) for the Gram matrix of n samples and p features; 0 for a Wigner matrix.
        """
        return self

    def get_polynomial_denoiser(self) -> Denoiser | None:
        """Return the denoiser if it is already a polynomial and needs no approximation."""
        return None

    @abstractmethod
    def denoiser(self, steps: int) -> Denoiser:
        """Create the denoiser for one run of `steps` steps."""

    @abstractmethod
    def round(self, vectors: Array) -> Array:
        """Project each row of `vectors` onto the feasible set. Feasible points are unchanged."""

    def objective(self, instance: Instance, points: Array) -> Array:
        """Evaluate the objective, to be maximised, at each row of `points`, in input units."""
        return instance.compute_quadratic_form(points)

    def polish(self, instance: Instance, candidates: Array, seed: int) -> Array:
        """Search for the feasible point with the highest objective.

        Args:
            instance: The matrix that defines the objective.
            candidates: Feasible starting points, one in each row.
            seed: The seed of a randomised search.

        Returns:
            A feasible point whose objective is at least that of every candidate.
        """
        return candidates[self.objective(instance, candidates).argmax()]
