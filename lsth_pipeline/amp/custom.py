"""AMP defined by user-supplied functions of one matrix's iterates."""

import inspect
import reprlib
from annotationlib import Format
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from functools import cached_property, lru_cache
from numbers import Real
from typing import Any

import numpy as np

from lsth_pipeline import limits
from lsth_pipeline.amp.problem import Denoised, Denoiser, Problem
from lsth_pipeline.amp.start import get_iterate_shape
from lsth_pipeline.ensembles.spiked.signals import build_signal
from lsth_pipeline.errors import DivergenceError, InputError
from lsth_pipeline.linalg.operators import Array, normalize_vectors
from lsth_pipeline.registry import require_name

type Function = Callable[..., Any]

# An unusual seed: a matrix or a signal drawn with the same one would correlate with the start.
INIT_SEED = 0x5EED_1417


@dataclass(frozen=True, eq=False)
class CustomAMP(Problem):
    """The iteration xᵗ⁺¹ = X fᵗ − Σ_j mean(∂fᵗ/∂xʲ)·fʲ⁻¹, with a user-supplied f.

    `f`, `derivative` and `output` take the iterate xᵗ, or with `memory` the list x⁰, …, xᵗ. A
    function that has a parameter named `t` also receives the step index. With k > 1 components, an
    iterate has shape (n, k), and each mean(∂fᵗ/∂xʲ) is a k×k matrix.

    Args:
        f: The denoiser. It returns an array of the iterate's shape.
        derivative: Returns ∂f/∂xᵗ, or with `memory` a dict from j to ∂f/∂xʲ. The default is a
            finite-difference estimate. With k components, it is the Jacobian of each row, of shape
            (n, k, k) with ∂f_a/∂x_b at [:, a, b]; its mean, (k, k); or its diagonal, (n, k).
        rounding: Projects a vector of norm √n onto the feasible set, up to scale.
        output: Returns AMP's output after the last step. The default rounds the last iterate.
        init: The start x⁰: "ones", "spectral" for the top eigenvectors of X at norm √n, an array,
            or a function `init(n)` or `init(n, rng)` that returns one. The default is "ones" for
            one component, and "spectral" for several.
        n_components: The number k of vectors that are iterated together.
        signal: The distribution of the planted signal, in any form that `Spiked` accepts. Priors
            and state evolution then plant it, and `solve` does not treat it as corruption.
        memory: Whether the functions take the list of all iterates.
        steps: The default number of steps.
        resolution: Iterates are rounded to multiples of this value before the functions receive
            them, which makes a chaotic run reproducible.
        name: The problem's name in stored priors and results.

    Raises:
        InputError: A function is not callable, or another argument is invalid.
    """

    f: Function
    _: KW_ONLY
    derivative: Function | None = None
    rounding: Function | None = None
    output: Function | None = None
    init: Any = None
    n_components: int = 1
    signal: Any = None
    memory: bool = False
    steps: int = 10
    resolution: float | None = None
    name: str = "custom"

    def __post_init__(self) -> None:
        for function_name in ("f", "derivative", "rounding", "output"):
            function = getattr(self, function_name)
            if not callable(function) and (function is not None or function_name == "f"):
                raise InputError(f"{function_name} must be a function; got {function!r}")
        resolution = self.resolution
        if resolution is not None and not (
            isinstance(resolution, Real) and 0 < resolution < np.inf
        ):
            raise InputError(f"resolution must be a positive number; got {resolution!r}")
        require_name(self.name)
        limits.require_count("steps", self.steps, 1, limits.MAX_STEPS)
        count = limits.require_count("n_components", self.n_components, 1, limits.MAX_COMPONENTS)
        init = _require_init(self.init, count)
        for attribute, value in {
            "default_steps": self.steps,
            "n_components": count,
            "init": init,
            "has_spectral_start": isinstance(init, str) and init == "spectral",
            "signal": None if self.signal is None else build_signal(self.signal),
        }.items():
            object.__setattr__(self, attribute, value)

    def describe(self) -> dict[str, Any]:
        """Return the name and the options that are set. A default adds no key to the identity."""
        description: dict[str, Any] = {"name": self.name}
        if (init := self.init if isinstance(self.init, str) else "custom") != "ones":
            description["init"] = init
        if self.n_components > 1:
            description["n_components"] = self.n_components
        if self.signal is not None:
            description["signal"] = self.signal.description
        return description

    def build_start(self, n: int) -> Array:
        if isinstance(self.init, str):
            return super().build_start(n)
        if not callable(self.init):
            if len(self.init) != n:
                raise InputError(f"init has {len(self.init)} rows; expected the matrix's n = {n}")
            return np.atleast_2d(self.init.T)
        start = self._call_init(n)
        if not np.array_equal(start, self._call_init(n)):
            raise InputError(
                "init must return the same array on every call, so that a run can be verified. "
                "For a random start, define init(n, rng) and draw only from rng"
            )
        return np.atleast_2d(start.T)

    def resample_start(self, size: int) -> Array:
        if not isinstance(self.init, np.ndarray):
            return self.build_start(size)
        n = len(self.init)
        return self.build_start(n)[:, np.arange(size) * n // size]

    def _call_init(self, n: int) -> Array:
        """Call the user's `init`, with a generator of a fixed seed if it takes one."""
        kwargs = (
            {"rng": np.random.default_rng(INIT_SEED)} if _has_parameter(self.init, "rng") else {}
        )
        start = _call_user_function("init", self.init, n, **kwargs)
        start = _require_array(start, get_iterate_shape(self, n)[::-1], "init")
        if not np.isfinite(start).all():
            raise InputError("init must return finite numbers; got NaN or an infinity")
        return start

    def denoiser(self, steps: int) -> Denoiser:
        return _CustomDenoiser(self)

    def round(self, vectors: Array) -> Array:
        points = np.stack([self._round_vector(vector) for vector in vectors])
        if np.linalg.norm(self._round_vector(points[0]) - points[0]) > 1e-7:
            raise InputError(
                "rounding must be idempotent, as np.sign and np.abs are; "
                "pass any other final transformation as output="
            )
        return points

    def _round_vector(self, vector: Array) -> Array:
        """Apply the user's rounding to one vector, and normalise the result to unit norm."""
        point = normalize_vectors(vector.astype(float), len(vector) ** 0.5)
        if self.rounding is not None:
            point = _require_array(
                _call_user_function("rounding", self.rounding, point), point.shape, "rounding"
            )
        if not (np.isfinite(point).all() and point.any()):
            raise InputError("rounding returned NaN, an infinity or the zero vector")
        return normalize_vectors(point)


class _CustomDenoiser:
    """Calls the user's functions on float64 copies of the iterates, one matrix at a time.

    The user's components are columns, so each matrix's iterates are transposed for the calls.
    """

    def __init__(self, problem: CustomAMP) -> None:
        self._problem = problem
        # x⁰ has an Onsager term only if it depends on the matrix.
        self._first_dependent_index = 0 if problem.has_spectral_start else 1
        count = problem.n_components
        self._zero_coefficient = np.zeros((count, count) if count > 1 else 1)

    def denoise(self, iterates: Sequence[Array]) -> Denoised:
        histories = self._split_histories(iterates)
        values = np.stack([self._evaluate_array("f", history).T for history in histories])
        if len(iterates) <= self._first_dependent_index:
            return Denoised(values, {})
        has_derivative = self._problem.derivative is not None
        differentiate = self._evaluate_derivatives if has_derivative else self._estimate_derivatives
        by_matrix = [differentiate(history) for history in histories]
        onsager = {
            j: np.array([self._zero_coefficient + means.get(j, 0) for means in by_matrix])
            for j in set().union(*by_matrix)
        }
        return Denoised(values, onsager)

    def output(self, iterates: Sequence[Array]) -> Array:
        step, histories = len(iterates) - 1, self._split_histories(iterates)
        has_output = self._problem.output is not None
        outputs = np.stack(
            [(self._evaluate_array("output", h) if has_output else h[-1]).T for h in histories]
        )
        if not outputs.any(axis=-1).all():
            raise DivergenceError(f"AMP collapsed: after step {step}, its output is 0")
        if has_output:
            return normalize_vectors(outputs)
        return self._problem.round(outputs.reshape(-1, outputs.shape[-1])).reshape(outputs.shape)

    def _split_histories(self, iterates: Sequence[Array]) -> list[list[Array]]:
        """Return each matrix's list of iterates; without `memory`, only the last has data."""
        resolution = self._problem.resolution
        first_index = 0 if self._problem.memory else len(iterates) - 1
        stacked = np.array(iterates[first_index:], float).swapaxes(0, 1)
        if resolution is not None:
            stacked = np.rint(stacked / resolution) * resolution
        return [[np.empty(0)] * first_index + [x.T for x in history] for history in stacked]

    def _evaluate_derivatives(self, history: list[Array]) -> dict[int, Array]:
        """Compute mean ∂f/∂xʲ by iterate index j, from the user's `derivative`."""
        step, returned = len(history) - 1, self._call_on_history("derivative", history)
        by_iterate = returned if self._problem.memory else {step: returned}
        if not isinstance(by_iterate, Mapping) or not all(
            j in range(-step - 1, step + 1) for j in by_iterate
        ):
            raise InputError(
                f"with memory, derivative must return a dict from indices in the list of "
                f"iterates to ∂f/∂xʲ; at t = {step} it returned "
                f"{reprlib.repr(returned)}"
            )
        mean_derivatives: dict[int, Array] = {}
        for j, derivative in by_iterate.items():
            mean = _average_derivative(derivative, history[-1].shape, f"derivative at t = {step}")
            mean_derivatives[j % (step + 1)] = mean_derivatives.get(j % (step + 1), 0) + mean
        return mean_derivatives

    def _estimate_derivatives(self, history: list[Array]) -> dict[int, Array]:
        """Estimate mean ∂f/∂xʲ by iterate index j, with one finite difference per component."""
        step, components = len(history) - 1, range(self._problem.n_components)
        first_index = self._first_dependent_index if self._problem.memory else step
        return {
            j: np.transpose([self._compute_difference(history, j, index) for index in components])
            for j in range(first_index, step + 1)
        }

    def _compute_difference(self, history: list[Array], j: int, component: int) -> Array:
        """Compute f's central difference along fixed random signs in one component of xʲ.

        The signs cancel the contribution of a norm or a mean inside f. The step size rms/√n has
        error O(1/n) where f is smooth, and is large enough to detect a discontinuity.
        """
        x, n = history[j], len(history[j])
        signs, direction = _get_probe_signs(n), np.zeros(x.shape)
        direction.reshape(n, -1)[:, component] = signs
        step_size = np.linalg.norm(x.reshape(n, -1)[:, component]) / n or 1 / n
        forward, backward = (
            self._evaluate_array("f", [*history[:j], x + offset * direction, *history[j + 1 :]])
            for offset in (step_size, -step_size)
        )
        return signs @ (forward - backward) / (2 * step_size * n)

    def _evaluate_array(self, function_name: str, history: list[Array]) -> Array:
        """Call the user's function `function_name`, and validate the array that it returns."""
        return _require_array(
            self._call_on_history(function_name, history),
            history[-1].shape,
            f"{function_name} at t = {len(history) - 1}",
        )

    def _call_on_history(self, function_name: str, history: list[Array]) -> Any:
        """Call the user's function `function_name` on a copy of the iterates that it takes."""
        step = len(history) - 1
        argument = [x.copy() for x in history] if self._problem.memory else history[-1].copy()
        step_kwargs = {"t": step} if function_name in self._step_dependent_functions else {}
        return _call_user_function(
            f"{function_name} at t = {step}",
            getattr(self._problem, function_name),
            argument,
            **step_kwargs,
        )

    @cached_property
    def _step_dependent_functions(self) -> set[str]:
        """The names of the user's functions that take the step index `t`."""
        function_names = "f", "derivative", "output"
        return {
            function_name
            for function_name in function_names
            if _has_parameter(getattr(self._problem, function_name), "t")
        }


@lru_cache(maxsize=1)
def _get_probe_signs(n: int) -> Array:
    return np.random.default_rng(0).choice([-1.0, 1.0], n)


def _has_parameter(function: Any, name: str) -> bool:
    """Return whether a parameter of `function` after the first is called `name`."""
    try:
        # Annotations stay unevaluated, since they may name TYPE_CHECKING imports.
        signature = inspect.signature(function, annotation_format=Format.STRING)
        return name in list(signature.parameters)[1:]
    # NumPy's built-in functions have no signature.
    except TypeError, ValueError:
        return False


def _call_user_function(label: str, function: Function, *args: Any, **kwargs: Any) -> Any:
    """Call `function`, and convert any exception to an `InputError` that names `label`."""
    try:
        return function(*args, **kwargs)
    except Exception as error:
        raise InputError(f"{label} raised {type(error).__name__}: {error}") from error


def _require_init(init: Any, n_components: int) -> Any:
    """Return `init` as a name, a function or a copy of the user's array."""
    if init is None:
        return "ones" if n_components == 1 else "spectral"
    if isinstance(init, str):
        return limits.require_choice("init", init, ["ones", "spectral"])
    if callable(init):
        return init
    with suppress(TypeError, ValueError):
        array = np.asarray(init).astype(float, casting="same_kind")
        if array.size and np.isfinite(array).all():
            if n_components == 1 and array.shape[1:] in ((), (1,)) and array.ndim:
                return array.ravel()
            if array.shape[1:] == (n_components,):
                return array
    shape = "(n,)" if n_components == 1 else f"(n, {n_components})"
    actual = f"shape {init.shape}: " if isinstance(init, np.ndarray) else ""
    raise InputError(
        f"init must be 'ones', 'spectral', a function of n, or finite real numbers of shape "
        f"{shape}; got {actual}{reprlib.repr(init)}"
    )


def _average_derivative(derivative: Any, shape: tuple[int, ...], label: str) -> Array:
    """Average the user's derivative at an iterate of `shape`: a number, or the k×k Jacobian."""
    if len(shape) == 1:
        return _require_array(derivative, shape, label, other_shapes=[()]).mean(keepdims=True)
    n, k = shape
    array = _require_array(derivative, (n, k, k), label, other_shapes=[(k, k), shape, ()])
    if array.shape == (k, k):
        return array
    if array.ndim == 3:
        return array.mean(axis=0)
    return np.diag(np.broadcast_to(array, shape).mean(axis=0))


def _require_array(
    value: Any, shape: tuple[int, ...], label: str, other_shapes: Sequence[tuple[int, ...]] = ()
) -> Array:
    """Convert the function `label`'s return value to floats of `shape` or of `other_shapes`."""
    shapes = [shape, *other_shapes]
    expected = f"{label} must return {shape[0]} real numbers, one for each row"
    if len(shape) > 1:
        expected = f"{label} must return real numbers of shape {' or '.join(map(str, shapes))}"
    is_sequence = isinstance(value, tuple | list)
    if is_sequence and any(np.shape(item) not in (s[1:] for s in shapes) for item in value):
        raise InputError(
            f"{expected}; got a {type(value).__name__} of {len(value)}. Pass a derivative as a "
            "separate function, as in CustomAMP(f, derivative=df)"
        )
    array = np.asarray(value)
    if array.dtype.kind not in "biuf" or array.shape not in shapes:
        actual = f"{array.dtype} of shape {array.shape}" if array.ndim else repr(value)
        raise InputError(f"{expected}; got {actual}")
    return array.astype(float)
