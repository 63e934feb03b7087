"""The output of a completion solver, before and after validation."""

from dataclasses import dataclass

from lsth_pipeline.tensor.atoms import Atoms
from lsth_pipeline.tensor.completion.transforms import TRANSFORMS
from lsth_pipeline.tensor.entries import Floats, Indices


@dataclass(frozen=True)
class Fit:
    """A solver's output, for values normalised to mean square 1.

    Attributes:
        atoms: The fitted tensor.
        noise: The estimated scale of the noise in one entry.
        held_out_predictions: The predictions of the held-out entries by a fit that excluded them.
        program_value: The optimal value reported by the SDP backend; None for the search.
        at_rank_limit: Whether the search stopped at its maximum number of atoms.
        expected_error: The root mean square error that the posterior expects at a random cell;
            None if it was not computed.
    """

    atoms: Atoms
    noise: float
    held_out_predictions: Floats
    program_value: float | None = None
    at_rank_limit: bool = False
    expected_error: float | None = None


@dataclass(frozen=True, eq=False)
class CompletionResult:
    """A completed tensor and its diagnostics. `lsth_pipeline.Completion` documents the fields."""

    atoms: Atoms
    solver: str
    loss: str
    observed: int
    noise: float
    held_out_error: float | None
    program_value: float | None
    empty_slices: tuple[tuple[int, ...], ...]
    determined: bool
    warnings: tuple[str, ...]
    transform: str

    def evaluate_at(self, indices: Indices) -> Floats:
        """Return the prediction at each row of `indices`, which must be valid."""
        return TRANSFORMS[self.transform].invert(self.atoms.evaluate_at(indices))
