"""The validated options of a prior, from which a sampler is built for any matrix size."""

from dataclasses import dataclass
from typing import Any

from lsth_pipeline import limits
from lsth_pipeline.amp import build_problem
from lsth_pipeline.api.resolution import resolve_ensemble, resolve_problem, resolve_statistics
from lsth_pipeline.ensembles import Ensemble, build_ensemble
from lsth_pipeline.ensembles.dense import get_storage_density
from lsth_pipeline.errors import InputError
from lsth_pipeline.limits import require_count
from lsth_pipeline.linalg.sparse import MAX_DENSIFIED_ROWS, MAX_SPARSE_DENSITY
from lsth_pipeline.options import (
    DEFAULT_ALPHA,
    DEFAULT_DEGREE,
    DEFAULT_PROBLEM,
    DEFAULT_SAMPLES,
    DEFAULT_SEED,
    PriorOptions,
)
from lsth_pipeline.prior.calibration import MIN_SAMPLES, count_required_samples
from lsth_pipeline.prior.sampling import Sampler
from lsth_pipeline.prior.spec import Spec

SPARSE_SAMPLING_SECONDS = 15  # by the sampler's cost formula
MIN_SPARSE_SAMPLES = count_required_samples(alpha=0.05)


@dataclass(frozen=True)
class PriorConfig(PriorOptions):
    """Validated `PriorOptions`, with defaults applied and names resolved to objects.

    `problem` and `ensemble` each accept a name or an object. If `ensemble` is None, the sampler
    uses the ensemble fitted to the matrix. `statistics` maps each name to a function or a
    `module:function` reference.
    """

    problem: Any = DEFAULT_PROBLEM
    ensemble: Any = None
    degree: int = DEFAULT_DEGREE
    alpha: float = DEFAULT_ALPHA
    seed: int = DEFAULT_SEED
    statistics: Any = None

    def __post_init__(self) -> None:
        # Names are resolved in this process, because a worker may lack the user's modules.
        object.__setattr__(self, "problem", resolve_problem(self.problem))
        if self.ensemble is not None:
            object.__setattr__(self, "ensemble", resolve_ensemble(self.ensemble))
        object.__setattr__(self, "statistics", resolve_statistics(self.statistics))
        self.build_sampler(2)  # Constructing a spec validates the remaining options.
        require_count("samples", self.sample_count, MIN_SAMPLES, limits.MAX_SAMPLES)

    @property
    def sample_count(self) -> int:
        """The value of `samples`, or by default a count that is sufficient for `alpha`."""
        if self.samples is not None:
            return self.samples
        return max(DEFAULT_SAMPLES, count_required_samples(self.alpha))

    def count_samples(self, sampler: Sampler) -> int:
        """Return the sample count of a prior that a solve estimates with `sampler`.

        A large sparse matrix is solved far faster than it is sampled, so its default is lower. The
        prior's `alpha_achieved` reports the consequence.
        """
        is_sparse = get_storage_density(sampler.ensemble.distribution) <= MAX_SPARSE_DENSITY
        is_default = self.samples is None and self.alpha == DEFAULT_ALPHA
        if not (is_default and is_sparse and sampler.spec.n > MAX_DENSIFIED_ROWS):
            return self.sample_count
        affordable_count = int(SPARSE_SAMPLING_SECONDS / sampler.cost.seconds)
        return min(self.sample_count, max(MIN_SPARSE_SAMPLES, affordable_count))

    def build_sampler(self, n: int, fitted: str | Ensemble = "goe") -> Sampler:
        """Return the sampler of n×n matrices, given the ensemble `fitted` to the input."""
        problem = build_problem(self.problem)
        requested = build_ensemble(fitted if self.ensemble is None else self.ensemble)
        ensemble = problem.setting(requested, build_ensemble(fitted))
        spec = Spec.from_objects(
            problem,
            ensemble,
            self.steps,
            self.statistics,
            n=n,
            degree=self.degree,
            alpha=self.alpha,
            seed=self.seed,
        )
        return Sampler(spec, problem, ensemble, statistics=self.statistics)


def build_prior_config(*, has_stored_prior: bool = False, **options: Any) -> PriorConfig:
    """Return the `PriorConfig` of those `options` that are not None.

    Raises:
        InputError: If an option is invalid, or is one that a stored prior already determines.
    """
    specified = {name: value for name, value in options.items() if value is not None}
    # A store holds no code, so a custom problem or ensemble is passed again with its prior.
    conflicts = [name for name in specified if name not in ("problem", "ensemble")]
    if has_stored_prior and conflicts:
        values = ", ".join(f"{name}={specified[name]!r}" for name in conflicts)
        raise InputError(f"{values} cannot be given with a prior, which has its own values")
    return PriorConfig(**specified)
