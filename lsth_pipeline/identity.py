"""The identity of a problem or an ensemble: its description, plus a fingerprint of any user code.

A fingerprint summarises the code's outputs on fixed probe inputs, so it does not depend on the
source text, the process or the Python version. It consists of a few quantised random projections
of those outputs. Unlike the digits of a hash, they change by at most one unit when another
processor changes the last bits of an output, so two fingerprints compare within a tolerance.

Probes cannot reach every branch. `prior.reproduction` also checks code against stored samples.
"""

import re
import site
import sys
import sysconfig
import warnings
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from lsth_pipeline.amp import Problem
from lsth_pipeline.amp.custom import CustomAMP
from lsth_pipeline.amp.start import get_iterate_shape
from lsth_pipeline.ensembles import Ensemble
from lsth_pipeline.ensembles.custom import CustomEntries, CustomMatrices
from lsth_pipeline.ensembles.distributions import Distribution
from lsth_pipeline.ensembles.spiked.signals import CustomSignal, Signal
from lsth_pipeline.linalg.operators import Array, normalize_vectors

PROJECT_PACKAGES = {"lsth_flows", "lsth_pipeline"}
DEFAULT_PROBE_SIZE = 64  # the n of an identity that belongs to no prior

# The following constants define stored fingerprints. Changing one requires a new prefix.
FINGERPRINT_PREFIX = "probe1-"
PROJECTION_COUNT = 4
PROJECTION_MODULUS = 16**5  # five hexadecimal digits
QUANTIZATION_STEP = 2**-14  # well above the rounding error of user code that computes in float32
PROBE_SCALES = (0.1, 0.5, 1, 2, 8, 64)  # of the iterates, to reach branches in the tails and near 0
MAX_PROBE_MATRIX_SIZE = 2048  # 32 MB
MIN_PROBE_ENTRY_COUNT = 2**16  # small matrices are sampled repeatedly, to reach rare entries
MAX_PROBE_MATRIX_COUNT = 16
ERROR_OUTPUT = np.array([-1e6])  # replaces the remaining outputs of a probe that raises


def compute_identity(
    component: Problem | Ensemble, n: int = DEFAULT_PROBE_SIZE, steps: int | None = None
) -> dict[str, Any]:
    """Return the description of `component`, with a fingerprint under "code" if it has user code.

    Args:
        component: A problem or an ensemble.
        n: The matrix size at which to probe the code.
        steps: The number of AMP steps to probe; by default, the problem's own.
    """
    if not contains_user_code(component):
        return component.describe()
    if isinstance(component, Problem):
        steps = steps or component.default_steps
        probes = [_probe_problem(component, n, steps, scale) for scale in PROBE_SCALES]
    else:
        probes = [_probe_ensemble(component, min(n, MAX_PROBE_MATRIX_SIZE))]
    return component.describe() | {"code": compute_fingerprint(probes)}


def contains_user_code(component: object) -> bool:
    """Return whether `component`, or a component nested in it, runs code of the user's."""
    if isinstance(component, CustomAMP | CustomEntries | CustomMatrices | CustomSignal):
        return True
    if _get_package(type(component).__module__) not in PROJECT_PACKAGES:
        return True
    return any(
        contains_user_code(attribute)
        for attribute in getattr(component, "__dict__", {}).values()
        if isinstance(attribute, Problem | Ensemble | Distribution | Signal)
    )


def has_legacy_hash(identity: Mapping[str, Any]) -> bool:
    """Return whether `identity` holds a bytecode hash, which cannot be recomputed."""
    return "code" in identity and _parse_fingerprint(identity["code"]) is None


def is_compatible(identity: Mapping[str, Any], stored: Mapping[str, Any]) -> bool:
    """Return whether `identity` can denote the same component as `stored`.

    A legacy hash is compatible with any code, so the caller must then check the code's outputs.
    """
    if "code" not in identity or "code" not in stored:
        return identity == stored
    if strip_code(identity) != strip_code(stored):
        return False
    first, second = _parse_fingerprint(identity["code"]), _parse_fingerprint(stored["code"])
    if first is None or second is None:
        return True
    return bool(
        np.isin((first - second) % PROJECTION_MODULUS, (0, 1, PROJECTION_MODULUS - 1)).all()
    )


def strip_code(identity: Mapping[str, Any]) -> dict[str, Any]:
    """Return `identity` without its "code" keys, including those of nested components."""
    return {
        key: strip_code(value) if isinstance(value, Mapping) else value
        for key, value in identity.items()
        if key != "code"
    }


def is_user_module(module_name: str | None) -> bool:
    """Return whether the module is a script, a notebook or a file outside installed packages."""
    if module_name == "__main__":
        return True
    package = _get_package(module_name)
    if package in PROJECT_PACKAGES:
        return False
    path = getattr(sys.modules.get(module_name or ""), "__file__", None)
    if path is None:
        return package not in sys.stdlib_module_names
    return not any(map(Path(path).is_relative_to, _get_installation_directories()))


def _probe_problem(problem: Problem, n: int, steps: int, scale: float) -> Iterator[Array]:
    """Yield the outputs of each denoiser and of the rounding, for iterates of size `scale`.

    Outputs are not fed back into the iterates, so a chaotic AMP cannot amplify rounding errors.
    """
    rng = np.random.RandomState(0)  # NumPy never changes this generator's stream.
    shape = (1, *get_iterate_shape(problem, n))
    start = rng.standard_normal(shape) if problem.has_spectral_start else problem.resample_start(n)
    denoiser, iterates = problem.denoiser(steps), [start.reshape(shape)]
    for _ in range(steps):
        values, onsager = denoiser.denoise(iterates)
        yield values
        yield np.array([np.sum(onsager.get(index, 0)) for index in range(len(iterates))], float)
        if problem.n_components > 1:  # A sum does not distinguish a Jacobian from its transpose.
            yield from (onsager[index] for index in sorted(onsager))
        iterates.append(scale * rng.standard_normal(shape))
    yield normalize_vectors(denoiser.output(iterates), n**0.5)
    yield problem.round(normalize_vectors(iterates[-1].reshape(-1, n))) * n**0.5


def _probe_ensemble(ensemble: Ensemble, n: int) -> Iterator[Array]:
    """Yield the products of seeded samples with a fixed vector."""
    vector = np.random.RandomState(0).standard_normal(n)
    for seed in range(min(MAX_PROBE_MATRIX_COUNT, 1 + MIN_PROBE_ENTRY_COUNT // n**2)):
        yield ensemble.matrix(n, np.random.Generator(np.random.SFC64(seed))) @ vector


def compute_fingerprint(probes: list[Iterator[Array]]) -> str:
    """Run the probes, and format the quantised random projections of all their outputs."""
    rng, projections = np.random.RandomState(1), np.zeros(PROJECTION_COUNT)
    directions: dict[int, Array] = {}  # by output size
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        for probe in probes:
            for output in _replace_errors(probe):
                # arcsinh makes the quantisation step relative for large values.
                values = np.arcsinh(np.nan_to_num(np.ravel(output).astype(float), nan=-1e9))
                if values.size not in directions:
                    shape = PROJECTION_COUNT, values.size
                    directions[values.size] = normalize_vectors(rng.standard_normal(shape))
                weights = rng.standard_normal(PROJECTION_COUNT)
                projections += weights * (directions[values.size] @ values)
    levels = np.rint(projections / QUANTIZATION_STEP).astype(np.int64) % PROJECTION_MODULUS
    return FINGERPRINT_PREFIX + "".join(f"{level:05x}" for level in levels)


def _replace_errors(probe: Iterator[Array]) -> Iterator[Array]:
    """Yield the outputs of `probe`, and `ERROR_OUTPUT` if it raises.

    Valid code may reject a probe input that AMP never produces. Sampling reports real errors.
    """
    try:
        yield from probe
    except Exception:
        yield ERROR_OUTPUT


def _parse_fingerprint(code: object) -> Array | None:
    """Return the quantised projections in `code`, or None if it is not a fingerprint."""
    match = re.fullmatch(FINGERPRINT_PREFIX + "([0-9a-f]{5})" * PROJECTION_COUNT, str(code))
    return np.array([int(digits, 16) for digits in match.groups()]) if match else None


def _get_package(module_name: str | None) -> str:
    return (module_name or "").partition(".")[0]


@cache
def _get_installation_directories() -> list[str]:
    standard_library = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib")]
    return [*standard_library, *site.getsitepackages(), site.getusersitepackages()]
