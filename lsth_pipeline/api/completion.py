"""The public interface of tensor completion."""

import os
import sys
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lsth_pipeline import limits
from lsth_pipeline.errors import InputError
from lsth_pipeline.files.location import Location, PathOrURL
from lsth_pipeline.files.read_options import build_read_options
from lsth_pipeline.files.tensors import TensorFile, convert_array, convert_dataframe, read_tensor
from lsth_pipeline.files.tensors.layout import Layout
from lsth_pipeline.options import ReadOptions
from lsth_pipeline.tensor.atoms import Atoms
from lsth_pipeline.tensor.completion.results import CompletionResult
from lsth_pipeline.tensor.completion.solvers import CompletionOptions, complete_entries
from lsth_pipeline.tensor.completion.transforms import TRANSFORMS
from lsth_pipeline.tensor.entries import Entries, Floats, require_indices, require_real_array


@dataclass(frozen=True, repr=False, eq=False)
class Completion(CompletionResult):
    """A completed tensor X, an entrywise function of the sum of its atoms.

    That sum is Z = Σ_r `weights[r] · factors[0][:, r] ⊗ factors[1][:, r] ⊗ ⋯`.

    Attributes:
        transform: The function: X = Z for "none", max(Z, 0) for "nonnegative", max(Z, 0)² for
            "sqrt" and exp(Z) for "log".
        solver: The solver that was used: "search", "conic" or "moment".
        loss: The loss that was minimised: "l2" or "l1".
        observed: The number of observed entries, including any excluded outliers.
        noise: The estimated scale of the noise in one entry, in the units of the values.
        held_out_error: ‖prediction − y‖/‖y‖ on entries held out in the pattern of the missing ones,
            including their noise; None if no nonzero entry was held out.
        program_value: The optimal value of the SDP; None for the search.
        empty_slices: For each mode, the indices of the slices with no observed entry.
        determined: False if there is evidence that the entries do not determine the tensor. True
            is not a proof that they do.
        warnings: That evidence, and any other warning about the fit.
        layout: The names of the modes and the labels of the slices in the input.
    """

    layout: Layout = field(default_factory=Layout)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of X."""
        return self.atoms.shape

    @property
    def rank(self) -> int:
        """The number of atoms, an upper bound on the rank of Z."""
        return self.atoms.rank

    @property
    def weights(self) -> Floats:
        """The positive weight of each atom, in descending order."""
        return self.atoms.weights

    @property
    def factors(self) -> tuple[Floats, ...]:
        """One matrix per mode, of shape (dimension, rank), whose columns have mean square 1."""
        return self.atoms.factors

    @property
    def norm_bounds(self) -> tuple[float, float]:
        """Lower and upper bounds on the sum-of-squares norm of Z, with C = `incoherence`."""
        return self.atoms.compute_norm_bounds()

    @property
    def incoherence(self) -> float:
        """The largest absolute entry of `factors`, which is the paper's C."""
        return self.atoms.incoherence

    def predict(self, indices: ArrayLike) -> Floats:
        """Evaluate X at zero-based indices.

        Args:
            indices: An array of shape (m, order), or a single index of shape (order,).

        Returns:
            The m predictions, or a scalar for a single index.

        Raises:
            InputError: If an index is malformed or out of range.
        """
        array = require_real_array("indices", indices)
        if array.shape == (0,):
            array = array.reshape(0, len(self.shape))
        is_single = array.ndim == 1
        rows = require_indices(array[None] if is_single else array, self.shape)
        values = self.evaluate_at(rows)
        return values[0] if is_single else values

    def predict_labels(self, rows: Iterable[Sequence[object]]) -> Floats:
        """Evaluate X at entries identified by the labels of the input.

        Args:
            rows: One label per mode for each entry, like `[("ann", "run", "noon"), ...]`.

        Raises:
            InputError: If a label is unknown, or a row has the wrong length.
        """
        return self.evaluate_at(self.layout.locate(rows, self.shape))

    def to_dense(self) -> Floats:
        """Return X as a dense array. Observed entries also have their denoised, predicted values.

        Raises:
            InputError: If the number of cells exceeds the limit for a dense tensor.
        """
        limits.require_count("the number of cells", prod(self.shape), 1, limits.MAX_TENSOR_CELLS)
        return TRANSFORMS[self.transform].invert(self.atoms.to_dense())

    def to_tensorly(self) -> Any:
        """Return Z as a `tensorly.cp_tensor.CPTensor`. This requires the `tensorly` extra.

        Unless `transform` is "none", Z differs from X and a `UserWarning` is issued.
        """
        import tensorly

        if self.transform != "none":
            warnings.warn(
                f"with transform={self.transform!r}, the CP tensor is Z and the predictions are "
                f"{TRANSFORMS[self.transform].formula}; complete with transform='none' to make "
                "them equal",
                stacklevel=2,
            )
        atoms = self.atoms
        if self.rank == 0:  # TensorLy requires at least one atom, so use one of weight 0.
            atoms = Atoms(np.zeros(1), tuple(np.ones((size, 1)) for size in self.shape))
        factors = [tensorly.tensor(factor) for factor in atoms.factors]
        return tensorly.cp_tensor.CPTensor((tensorly.tensor(atoms.weights), factors))

    def save(self, path: PathOrURL, overwrite: bool = False) -> None:
        """Write a Zarr store that `open_completion` reads.

        Args:
            path: The path or URL of the store.
            overwrite: Whether to replace an existing completion store.

        Raises:
            InputError: If `path` exists and may not be replaced.
        """
        from lsth_pipeline.store.tensors import save_completion

        save_completion(path, self, self.layout, overwrite)

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON-serialisable summary that `lsth complete --json` prints."""
        return {
            "shape": self.shape,
            "observed": self.observed,
            "solver": self.solver,
            "loss": self.loss,
            "transform": self.transform,
            "rank": self.rank,
            "noise": self.noise,
            "held_out_error": self.held_out_error,
            "norm_bounds": self.norm_bounds,
            "incoherence": self.incoherence,
            "program_value": self.program_value,
            "determined": self.determined,
            "empty_slices": self.empty_slices,
            "warnings": self.warnings,
            "modes": self.layout.modes,
        }

    def __repr__(self) -> str:
        from lsth_pipeline.report.tensors import format_completion
        from lsth_pipeline.report.text import render_text

        return render_text(format_completion(self, self.layout))


def complete(
    indices: Any,
    values: ArrayLike | None = None,
    shape: Sequence[int] | None = None,
    *,
    solver: str = "auto",
    loss: str = "l2",
    transform: str = "auto",
    max_rank: int | None = None,
    radius: float | None = None,
    incoherence: float | None = None,
    backend: str = "auto",
    threads: int | None = None,
    seed: int = 0,
    **read_options: Any,
) -> Completion:
    """Complete a noisy low-rank tensor, estimating both its rank and its noise level.

    Args:
        indices: Zero-based indices of shape (m, order). Without `values`, it is the entire input:
            a path or URL (.npy, .tns or a table), an array with NaN for each missing entry, or a
            DataFrame with label columns and a value column.
        values: The m observed values at `indices`.
        shape: The shape of the tensor; by default the smallest that contains `indices`.
        solver: "search" (the default, for any size), "conic" (the reduced SDP, for dimensions up
            to about 30) or "moment" (the paper's program, for dimensions up to 4).
        loss: "l2", which excludes a few outliers and lists them in a warning, or the paper's "l1",
            which keeps every entry and is robust to outliers.
        transform: The scale on which the atoms are fitted: "none", "nonnegative", "sqrt" or "log"
            (see `Completion`). "auto" chooses on held-out entries, and predicts no negative value
            unless one is observed.
        max_rank: The maximum number of atoms that the search returns.
        radius: The mean error per entry that an SDP allows; by default half the estimated noise.
        incoherence: The paper's bound C on the factor entries, for "moment"; by default unbounded.
        backend: The SDP solver: "auto", "mosek", "clarabel" or "scs".
        threads: The number of threads for the search; by default one per core.
        seed: The seed of all random draws.
        **read_options: The [reading options](input.md#reading-options), such as `missing`, or
            `columns`: the names of a table's label columns, then that of its value column.

    Returns:
        The completed tensor. If the entries do not determine it, `determined` is False and a
            `UserWarning` is issued.

    Raises:
        InputError: If the input is malformed or exceeds a limit, or an option does not apply to
            `solver`.
    """
    options = CompletionOptions(
        solver, loss, max_rank, radius, incoherence, backend, threads, seed, transform
    )
    tensor = _load_tensor(indices, values, shape, build_read_options(read_options))
    result = complete_entries(tensor.entries, options, tensor.layout.format_index)
    result = replace(result, warnings=(*tensor.layout.describe_similar_labels(), *result.warnings))
    for warning in result.warnings:
        warnings.warn(warning, stacklevel=2)
    return Completion(**vars(result), layout=tensor.layout)


def open_completion(path: PathOrURL) -> Completion:
    """Load a completion written by `Completion.save` or `lsth complete --out`.

    Args:
        path: The path or URL of the Zarr store.

    Raises:
        StoreError: If the store is missing, corrupt or not a completion.
    """
    from lsth_pipeline.store.tensors import load_completion

    result, layout = load_completion(path)
    return Completion(**vars(result), layout=layout)


def _load_tensor(
    source: Any,
    values: ArrayLike | None,
    shape: Sequence[int] | None,
    options: ReadOptions,
) -> TensorFile:
    """Convert any input that `complete` accepts to validated entries and their layout."""
    if isinstance(source, TensorFile):
        return source
    if values is None and isinstance(source, str | os.PathLike | Location):
        return read_tensor(source, shape, options)
    if values is None and shape is not None:
        raise InputError(
            f"shape={shape!r} requires values: pass indices, values and shape, or only the tensor"
        )
    pandas = sys.modules.get("pandas")
    if values is None and pandas and isinstance(source, pandas.DataFrame):
        return convert_dataframe(source, options)
    if (columns := options.columns) is not None:
        raise InputError(f"columns applies only to a table with a header; got columns={columns!r}")
    if values is None:
        return convert_array(source, options.missing)
    entries = Entries.from_coordinates(source, values, shape)
    if options.missing is not None:
        # Comparing before the conversion to float64 also matches a float32 fill value.
        entries = entries.take(np.asarray(values) != options.missing)
        if not len(entries):
            raise InputError(f"every value equals missing={options.missing!r}")
    return TensorFile(entries, Layout())
