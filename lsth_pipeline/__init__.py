"""Approximate message passing that is robust to a corrupted block, with a certificate."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lsth_pipeline.amp.custom import CustomAMP as CustomAMP
    from lsth_pipeline.amp.polynomial import PolynomialAMP as PolynomialAMP
    from lsth_pipeline.amp.problem import Problem as Problem
    from lsth_pipeline.amp.state_evolution import state_evolution as state_evolution
    from lsth_pipeline.api.catalogue import estimate_to_error as estimate_to_error
    from lsth_pipeline.api.comparison import compare_priors as compare_priors
    from lsth_pipeline.api.completion import Completion as Completion
    from lsth_pipeline.api.completion import complete as complete
    from lsth_pipeline.api.completion import open_completion as open_completion
    from lsth_pipeline.api.components import MatrixPCAResult as MatrixPCAResult
    from lsth_pipeline.api.components import PCAResult as PCAResult
    from lsth_pipeline.api.components import ReferencePrior as ReferencePrior
    from lsth_pipeline.api.estimation import estimate as estimate
    from lsth_pipeline.api.estimator import RobustPCA as RobustPCA
    from lsth_pipeline.api.experiments import run_experiment as run_experiment
    from lsth_pipeline.api.grid import estimate_grid as estimate_grid
    from lsth_pipeline.api.grid import open_priors as open_priors
    from lsth_pipeline.api.inspection import inspect as inspect
    from lsth_pipeline.api.merging import merge_priors as merge_priors
    from lsth_pipeline.api.objects import Prior as Prior
    from lsth_pipeline.api.objects import Result as Result
    from lsth_pipeline.api.objects import open_prior as open_prior
    from lsth_pipeline.api.objects import open_result as open_result
    from lsth_pipeline.api.pca import fit_pca as fit_pca
    from lsth_pipeline.api.pca import read_table as read_table
    from lsth_pipeline.api.plain_amp import run_amp as run_amp
    from lsth_pipeline.api.refutation import Refutation as Refutation
    from lsth_pipeline.api.refutation import distinguish as distinguish
    from lsth_pipeline.api.refutation import open_refutation as open_refutation
    from lsth_pipeline.api.refutation import refute as refute
    from lsth_pipeline.api.solving import build_program as build_program
    from lsth_pipeline.api.solving import solve as solve
    from lsth_pipeline.api.verification import verify as verify
    from lsth_pipeline.ensembles import GOE as GOE
    from lsth_pipeline.ensembles import Spiked as Spiked
    from lsth_pipeline.ensembles import Wishart as Wishart
    from lsth_pipeline.ensembles import discrete as discrete
    from lsth_pipeline.ensembles.custom import CustomEntries as CustomEntries
    from lsth_pipeline.ensembles.custom import CustomMatrices as CustomMatrices
    from lsth_pipeline.errors import InputError as InputError
    from lsth_pipeline.experiments.corruptions import corrupt as corrupt
    from lsth_pipeline.files.matrices import read_matrix as read_matrix
    from lsth_pipeline.pca.result import OutlierGroup as OutlierGroup
    from lsth_pipeline.prior.observables import Sample as Sample
    from lsth_pipeline.trees.forests import expand as expand

# Each module is imported on first access, so `import lsth_pipeline` and `lsth --help` are fast.
_MODULE_BY_NAME = {
    "Completion": "api.completion",
    "CustomAMP": "amp.custom",
    "CustomEntries": "ensembles.custom",
    "CustomMatrices": "ensembles.custom",
    "GOE": "ensembles",
    "InputError": "errors",
    "MatrixPCAResult": "api.components",
    "OutlierGroup": "pca.result",
    "PCAResult": "api.components",
    "PolynomialAMP": "amp.polynomial",
    "Prior": "api.objects",
    "Problem": "amp.problem",
    "ReferencePrior": "api.components",
    "Refutation": "api.refutation",
    "Result": "api.objects",
    "RobustPCA": "api.estimator",
    "Sample": "prior.observables",
    "Spiked": "ensembles",
    "Wishart": "ensembles",
    "build_program": "api.solving",
    "compare_priors": "api.comparison",
    "complete": "api.completion",
    "corrupt": "experiments.corruptions",
    "discrete": "ensembles",
    "distinguish": "api.refutation",
    "estimate": "api.estimation",
    "estimate_grid": "api.grid",
    "estimate_to_error": "api.catalogue",
    "expand": "trees.forests",
    "fit_pca": "api.pca",
    "inspect": "api.inspection",
    "merge_priors": "api.merging",
    "open_completion": "api.completion",
    "open_prior": "api.objects",
    "open_priors": "api.grid",
    "open_refutation": "api.refutation",
    "open_result": "api.objects",
    "read_matrix": "files.matrices",
    "read_table": "api.pca",
    "refute": "api.refutation",
    "run_amp": "api.plain_amp",
    "run_experiment": "api.experiments",
    "solve": "api.solving",
    "state_evolution": "amp.state_evolution",
    "verify": "api.verification",
}
# `RobustPCA` needs an optional extra, so a star import omits it.
__all__ = [name for name in _MODULE_BY_NAME if name != "RobustPCA"]


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("lsth-pipeline")
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return __all__
