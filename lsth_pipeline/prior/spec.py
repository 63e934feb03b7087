"""The parameters that determine a prior, apart from its sample count."""

import hashlib
import json
from dataclasses import dataclass, field, replace
from typing import Any, Self

from lsth_pipeline import limits
from lsth_pipeline.amp import Problem
from lsth_pipeline.ensembles import Ensemble
from lsth_pipeline.errors import MismatchError
from lsth_pipeline.identity import compute_identity, is_compatible
from lsth_pipeline.limits import require_count
from lsth_pipeline.prior.layout import StatisticLayout, get_layout
from lsth_pipeline.prior.observables import CustomStatistics, describe_statistics

# The version of the mapping from a seed to samples. Increment it when a sample's bits or the batch
# boundaries change, so that no store mixes two streams. Priors of earlier streams can still solve.
STREAM = 2


@dataclass(frozen=True)
class Spec:
    """A prior's parameters. It describes the problem and the ensemble, and contains no code."""

    problem: dict[str, Any]
    ensemble: dict[str, Any]
    n: int
    steps: int
    degree: int
    alpha: float
    seed: int
    sqrt_aspect_ratio: float = 0.0  # of the ensemble at this n, for the Onsager term
    stream: int = 1  # see `STREAM`; 1 for a stored spec without this key
    statistics: dict[str, Any] = field(default_factory=dict)  # see `describe_statistics`
    merged_runs: tuple[tuple[int, int], ...] = ()  # each seed and sample count of a merged prior

    def __post_init__(self) -> None:
        for name, minimum, maximum in [
            ("n", 2, limits.MAX_MATRIX_FREE_ROWS),
            ("steps", 1, limits.MAX_STEPS),
            ("degree", 1, limits.MAX_DEGREE),
            ("seed", 0, limits.MAX_SEED),
        ]:
            object.__setattr__(
                self, name, require_count(name, getattr(self, name), minimum, maximum)
            )
        object.__setattr__(self, "alpha", limits.require_alpha(self.alpha))

    @classmethod
    def from_objects(
        cls,
        problem: Problem,
        ensemble: Ensemble,
        steps: int | None,
        statistics: CustomStatistics,
        **parameters: Any,
    ) -> Self:
        """Build the spec of `problem` on `ensemble`, with `n`, `degree`, `alpha` and `seed`."""
        steps = problem.default_steps if steps is None else steps
        spec = cls({}, {}, steps=steps, **parameters)  # validates n and steps before any probe
        return replace(
            spec,
            problem=normalize_json(compute_identity(problem, spec.n, spec.steps)),
            ensemble=normalize_json(compute_identity(ensemble, spec.n)),
            sqrt_aspect_ratio=ensemble.get_sqrt_aspect_ratio(spec.n),
            stream=STREAM,
            statistics=describe_statistics(statistics, spec.n, spec.steps),
        )

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        """Build a spec from its stored form, the inverse of `to_dict`."""
        return cls(
            problem=stored["problem"],
            ensemble=stored["ensemble"],
            n=stored["n"],
            steps=stored["steps"],
            degree=stored["degree"],
            alpha=stored["alpha"],
            seed=stored["seed"],
            sqrt_aspect_ratio=stored.get("skew", 0.0),
            stream=stored.get("stream", 1),
            statistics=stored.get("statistics", {}),
            merged_runs=tuple((seed, count) for seed, count in stored.get("merged_runs", ())),
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the stored form. Its keys are part of the format, and define `id`."""
        optional = {"statistics": self.statistics, "merged_runs": list(map(list, self.merged_runs))}
        return {
            "problem": self.problem,
            "ensemble": self.ensemble,
            "n": self.n,
            "steps": self.steps,
            "degree": self.degree,
            "alpha": self.alpha,
            "seed": self.seed,
            "skew": self.sqrt_aspect_ratio,
            "stream": self.stream,
        } | {key: value for key, value in optional.items() if value}

    @property
    def has_user_code(self) -> bool:
        return any("code" in part for part in (self.problem, self.ensemble, self.statistics))

    @property
    def statistic_names(self) -> list[str]:
        """The names of the user's statistics, in their stored order."""
        return self.statistics.get("names", [])

    @property
    def seeds(self) -> list[int]:
        """The seed of each run; only a merged prior has several."""
        return [seed for seed, _ in self.merged_runs] or [self.seed]

    @property
    def layout(self) -> StatisticLayout:
        return get_layout(self.degree, self.steps)

    @property
    def id(self) -> str:
        """A hash of the stored form. It omits stream 1, which predates the "stream" key."""
        hashed = {
            key: value for key, value in self.to_dict().items() if (key, value) != ("stream", 1)
        }
        return hashlib.sha256(json.dumps(hashed, sort_keys=True).encode()).hexdigest()[:16]

    def require_same(self, stored: Self, location: str) -> None:
        """Check that this spec matches `stored`, the spec of the store at `location`.

        Fingerprints of user code are compared by `identity.is_compatible`.

        Raises:
            MismatchError: If any parameter differs. The message names each one.
        """
        if self.stream != stored.stream:
            raise MismatchError(
                f"{location} was sampled by another version, whose random stream is "
                f"{stored.stream} and not {self.stream}. It can be opened and solved with, but not "
                "resumed or extended; use another store"
            )
        if stored.merged_runs and not self.merged_runs:
            raise MismatchError(
                f"{location} holds a merged prior, of the seeds {stored.seeds}, which cannot be "
                "extended. Estimate another seed in a new store, and merge again"
            )
        differences = [
            f"{key} is {stored_value} there and {value} here"
            for key, (value, stored_value) in self.find_differences(stored).items()
        ]
        if differences:
            raise MismatchError(
                f"{location} holds a prior with another spec: {'; '.join(differences)}. "
                "Pass the same values, or use another store"
            )

    def find_differences(self, other: Self) -> dict[str, tuple[str, str]]:
        """Map each stored key whose values differ to its formatted value here and in `other`."""
        values, other_values = self.to_dict(), other.to_dict()
        pairs = {key: (values.get(key), other_values.get(key)) for key in values | other_values}
        return {
            key: (_format_value(value), _format_value(other_value))
            for key, (value, other_value) in pairs.items()
            if not _is_match(value, other_value)
        }


def normalize_json(description: dict[str, Any]) -> dict[str, Any]:
    """Round-trip `description` through JSON, so that it equals its stored copy."""
    return json.loads(json.dumps(description))


def _is_match(value: Any, stored_value: Any) -> bool:
    if isinstance(value, dict) and isinstance(stored_value, dict):
        return is_compatible(value, stored_value)
    return value == stored_value


def _format_value(value: object) -> str:
    return str(value["name"] if isinstance(value, dict) and len(value) == 1 else value)
