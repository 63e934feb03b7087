"""The options of both stages, as plain data that a flow can take as a parameter."""

import hashlib
import json
from dataclasses import dataclass, fields
from typing import Any

from lsth_pipeline.amp import Problem
from lsth_pipeline.api import file_tasks
from lsth_pipeline.api.objects import open_prior
from lsth_pipeline.api.operations.retry import UNRECORDED_OPTIONS
from lsth_pipeline.api.prior_config import PriorConfig, build_prior_config
from lsth_pipeline.api.resolution import import_object
from lsth_pipeline.cluster.connection import ClusterConfig
from lsth_pipeline.cluster.executor import Executor
from lsth_pipeline.ensembles import Ensemble
from lsth_pipeline.files.location import Location
from lsth_pipeline.files.read_options import build_read_options
from lsth_pipeline.identity import compute_identity
from lsth_pipeline.options import (
    ClusterOptions,
    PriorOptions,
    ReadOptions,
    SolveOptions,
    StoredPriorOptions,
    get_option_values,
    get_specified_values,
)
from lsth_pipeline.solver import validate_options
from lsth_pipeline.store.references import is_reference_prior

# By default Prefect silently drops a misspelt field of a parameter.
FORBID_EXTRA_FIELDS = {"extra": "forbid"}


@dataclass(frozen=True, kw_only=True)
class Settings(ReadOptions, ClusterOptions, PriorOptions, StoredPriorOptions, SolveOptions):
    """The options of `lsth run`, validated on construction.

    Attributes:
        priors: A catalogue directory that stores fitted priors instead of the user's cache.
    """

    __pydantic_config__ = FORBID_EXTRA_FIELDS

    priors: str | None = None

    def __post_init__(self) -> None:
        self.build_solve_options()
        self.build_prior_config()
        self.build_cluster_config()
        self.build_read_options()

    def build_solve_options(self) -> SolveOptions:
        return validate_options(SolveOptions(**get_option_values(SolveOptions, self)))

    def build_prior_config(self) -> PriorConfig:
        return build_prior_config(
            has_stored_prior=self.prior is not None, **get_option_values(PriorOptions, self)
        )

    def build_read_options(self) -> ReadOptions:
        return build_read_options(get_option_values(ReadOptions, self))

    def build_cluster_config(self) -> ClusterConfig:
        return ClusterConfig(self.workers, self.scheduler)

    def create_executor(self) -> Executor:
        return Executor(self.build_cluster_config(), file_tasks.__name__)

    def locate_for_workers(self, file: Location) -> Location:
        return file.absolute() if self.scheduler else file  # Their working directory differs.

    @property
    def has_reference_prior(self) -> bool:
        return self.prior is not None and is_reference_prior(self.prior)

    def to_record(self) -> dict[str, Any]:
        """Return the options that an inbox record stores, without credentials."""
        values = {
            option.name: value
            for option in fields(self)
            if (value := getattr(self, option.name)) != option.default
            and option.name not in UNRECORDED_OPTIONS
        }
        return values | ({"prior": str(Location(self.prior))} if self.prior else {})

    def import_problem_and_ensemble(self) -> tuple[Any, Any]:
        """Import `module:object` names in this process, since a worker may lack those modules."""
        return import_object(self.problem, Problem), import_object(self.ensemble, Ensemble)


def serialize_key_settings(settings: Settings) -> dict[str, Any]:
    """Return the settings that determine a result, as they are hashed into an inbox key.

    Existing records depend on these names and values. A new option must be omitted at its default,
    or every inbox is solved again. Custom code is represented by its identity, and a prior by
    its spec, so moving either or extending the prior changes no key.
    """
    problem, ensemble = settings.import_problem_and_ensemble()
    values = {
        "epsilon": settings.epsilon,
        "solver": settings.solver,
        "basis": settings.basis,
        "backend": settings.backend,
        "seed": settings.seed,
        "corruption": None if settings.corruption == "auto" else settings.corruption,
        "prior": settings.prior and open_prior(settings.prior).spec.id,
        "standardize": settings.standardize,
        "problem": compute_identity(problem, steps=settings.steps)
        if isinstance(problem, Problem)
        else problem,
        "ensemble": compute_identity(ensemble) if isinstance(ensemble, Ensemble) else ensemble,
        "n_components": settings.n_components if settings.n_components > 1 else None,
        "steps": settings.steps,
        "degree": settings.degree,
        "samples": settings.samples,
        "alpha": settings.alpha,
        **get_specified_values(ReadOptions, settings.build_read_options()),
    }
    return {name: value for name, value in values.items() if value is not None}


def compute_settings_id(settings: Settings) -> str:
    """Return a hash of the settings that determine a result."""
    serialized = json.dumps(serialize_key_settings(settings), sort_keys=True)
    return hashlib.sha256(serialized.encode()).hexdigest()[:16]
