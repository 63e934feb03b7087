"""Statistics that a prior reports and does not constrain: signal recovery, and the user's own."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator

from lsth_pipeline.amp.iteration import AMPRun
from lsth_pipeline.errors import InputError, prefix_errors
from lsth_pipeline.identity import PROBE_SCALES, compute_fingerprint
from lsth_pipeline.linalg.operators import Array, Dense, Operator, normalize_vectors
from lsth_pipeline.registry import require_name

MAX_PROBE_SIZE = 1024  # a probe's matrix is dense, and a statistic may diagonalise it


@dataclass(frozen=True)
class Sample:
    """One sampled matrix X and AMP's run on it, as a user's statistic receives them.

    Attributes:
        operator: X, as a SciPy `LinearOperator`. `operator @ numpy.eye(n)` is the dense matrix.
        v: AMP's output, with ‖v‖² = n.
        iterates: x⁰, …, x^steps, with shape (steps + 1, n).
        signals: The planted signals, strongest first, with shape (spikes, n). Each has unit norm.
    """

    operator: LinearOperator
    v: Array
    iterates: Array
    signals: Array

    @property
    def n(self) -> int:
        """The size of X."""
        return len(self.v)

    @property
    def signal(self) -> Array | None:
        """The strongest planted signal, or None if there is none."""
        return self.signals[0] if len(self.signals) else None


type CustomStatistics = Mapping[str, Callable[[Sample], float]]


def index_observables(steps: int, custom_count: int, size: int) -> dict[str, slice | int]:
    """Map each group of a vector of `size` observables to its indices; see `measure_recovery`."""
    indices: dict[str, slice | int] = {}
    if size > custom_count:
        indices = {
            "signal_overlap": slice(steps),
            "output_overlap": steps,
            "signal_mse": slice(steps + 1, 2 * steps + 1),
            "output_mse": 2 * steps + 1,
        }
    return indices | ({"custom": slice(size - custom_count, size)} if custom_count else {})


def measure_recovery(vectors: list[Array], signal: Array) -> Array:
    """Return each vector's cos² to the unit `signal`, then its squared error, on the last axis.

    The error is ‖±u − s‖² = 2 − 2|cos|, for the vector u at unit norm and with the better sign.
    """
    products = np.array([np.vecdot(vector, signal) for vector in vectors], float)
    norms = np.sqrt([np.vecdot(vector, vector) for vector in vectors], dtype=float)
    cosines = (np.abs(products) / np.where(norms > 0, norms, np.inf)).clip(max=1)
    return np.concatenate([cosines**2, 2 - 2 * cosines]).T


def measure_observables(
    operator: Operator, run: AMPRun, signals: Array, statistics: CustomStatistics
) -> Array:
    """Return one row of observables for each matrix. With `statistics`, there must be one matrix.

    Raises:
        InputError: One of `statistics` raises, or does not return a finite number.
    """
    columns = [np.empty((operator.count, 0))]
    if signals.shape[1]:
        strongest = signals[:, 0].astype(operator.dtype)
        columns.append(measure_recovery([*run.iterates[1:], run.output], strongest))
    for name in sorted(statistics):
        with prefix_errors(f"the statistic {name!r}"):
            sample = _build_sample(operator, run, signals)  # A function may modify its sample.
            columns.append(np.array([[_evaluate_statistic(statistics[name], sample)]]))
    return np.hstack(columns)


def describe_statistics(statistics: CustomStatistics, n: int, steps: int) -> dict[str, Any]:
    """Return the names of `statistics` and a fingerprint of their code; empty if there are none.

    Raises:
        InputError: A name is invalid, or a value is not callable.
    """
    for name, function in statistics.items():
        with prefix_errors("statistics"):
            require_name(name)
        if not callable(function):
            raise InputError(f"statistics[{name!r}] must be a function; got {function!r}")
    if not statistics:
        return {}
    names, size = sorted(statistics), min(n, MAX_PROBE_SIZE)
    probes = [_probe_statistic(statistics[name], size, steps) for name in names]
    return {"names": names, "code": compute_fingerprint(probes)}


def _probe_statistic(function: Callable[[Sample], float], n: int, steps: int) -> Iterator[Array]:
    """Yield the values of `function` on fixed samples, which are not the output of AMP."""
    rng = np.random.RandomState(0)  # NumPy never changes this generator's stream.
    entries = rng.standard_normal((n, n))
    operator = Dense((entries + entries.T) / (2 * n) ** 0.5)
    for scale in PROBE_SCALES:
        v, signal, *iterates = rng.standard_normal((steps + 3, 1, n))
        run = AMPRun([scale * x for x in iterates], normalize_vectors(v, n**0.5))
        sample = _build_sample(operator, run, normalize_vectors(signal + v)[None])
        yield np.array([_evaluate_statistic(function, sample)])


def _build_sample(operator: Operator, run: AMPRun, signals: Array) -> Sample:
    """Copy the first matrix's vectors in float64, and wrap `operator` for SciPy."""
    n = operator.n

    def multiply(columns: Array) -> Array:
        block = np.array(columns.reshape(n, -1).T[None], operator.dtype, order="C")
        return operator.multiply(block)[0].T.astype(float)

    return Sample(
        LinearOperator((n, n), multiply, multiply, multiply, float, multiply),
        run.output[0].astype(float),
        np.array([iterate[0] for iterate in run.iterates], float),
        signals[0].astype(float),
    )


def _evaluate_statistic(function: Callable[[Sample], float], sample: Sample) -> float:
    try:
        value = np.asarray(function(sample))[()]
    except Exception as error:
        raise InputError(f"it raised {type(error).__name__}: {error}") from error
    if not (isinstance(value, Real | np.bool) and np.isfinite(value)):
        returned = f"an array of shape {value.shape}" if np.ndim(value) else value
        raise InputError(f"it must return one finite number; got {returned}")
    return float(value)
