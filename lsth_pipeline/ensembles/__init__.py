"""Random-matrix ensembles: sampling as operators, block resampling and parameter estimation."""

from collections.abc import Sequence

from lsth_pipeline.ensembles.base import ENSEMBLES, Ensemble, build_ensemble
from lsth_pipeline.ensembles.distributions import Discrete, Gaussian, Rademacher, Uniform
from lsth_pipeline.ensembles.goe import GOE
from lsth_pipeline.ensembles.spiked.ensemble import Spiked
from lsth_pipeline.ensembles.universal import Universal
from lsth_pipeline.ensembles.wigner import Wigner
from lsth_pipeline.ensembles.wishart import Wishart

__all__ = [
    "ENSEMBLES",
    "GOE",
    "Ensemble",
    "Spiked",
    "Wigner",
    "Wishart",
    "build_ensemble",
    "discrete",
]


def discrete(values: Sequence[float], weights: Sequence[float], diagonal: float = 1.0) -> Wigner:
    """Build the ensemble whose independent entries take finitely many values.

    Args:
        values: The possible values. They are standardised to mean 0 and variance 1/n.
        weights: The non-negative weight of each value; the sum need not be 1.
        diagonal: The standard deviation of the diagonal, relative to the other entries. Use 0 for
            a graph.

    Raises:
        InputError: Fewer than two distinct values have positive weight, or an argument is invalid.
    """
    return Wigner(Discrete(values, weights), float(diagonal))


ENSEMBLES.update(
    {
        "goe": GOE,
        "gaussian": lambda diagonal=1.0: Wigner(Gaussian(), diagonal),
        "rademacher": lambda diagonal=1.0: Wigner(Rademacher(), diagonal),
        "uniform": lambda diagonal=1.0: Wigner(Uniform(), diagonal),
        "discrete": discrete,
        "wishart": Wishart,
        "spiked": Spiked.from_description,
        "universal": lambda entries: Universal(build_ensemble(entries)),
    }
)
