"""The supports that explain a sparse matrix, and their repairs.

Nothing here takes time or memory of order n².
"""

import logging
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from lsth_pipeline.corruption import CORRUPTION_MODELS
from lsth_pipeline.corruption.budget import compute_max_budget
from lsth_pipeline.detection.base import Candidate, Detection
from lsth_pipeline.detection.graphs import Graph, SparseObservation
from lsth_pipeline.detection.locators import LOCATORS
from lsth_pipeline.detection.search import MAX_LOG_ODDS
from lsth_pipeline.limits import MAX_SPARSE_PATCH_ENTRIES
from lsth_pipeline.linalg.operators import Array
from lsth_pipeline.program.atoms import MAX_PAIRS_IF_LARGE, Atoms
from lsth_pipeline.program.definition import Program

# The degrees' variance may exceed their mean by this fraction, plus this many standard errors.
NEGLIGIBLE_OVERDISPERSION, MAX_Z_SCORE = 0.1, 5
# The sum of n over the antithetic pairs. The vectors of one pair take about 2 kB for each row.
MAX_TOTAL_ROWS = 200_000

type SparseDetection = Detection[SparseObservation]

log = logging.getLogger(__name__)


def generate_sparse_explanations(
    undetected: SparseDetection, models: list[str]
) -> Iterator[SparseDetection | str]:
    """Test each support, as `generate_explanations` does for a dense matrix.

    Yields:
        The detection if its support explains the matrix, and otherwise the reason why not.
    """
    for located, graph in _locate_supports(undetected, models):
        if located.required_budget > compute_max_budget(graph.n):
            yield "over half of its rows are atypical"
        else:
            yield _find_misfit(located, graph) or located


def _locate_supports(
    undetected: SparseDetection, models: list[str]
) -> list[tuple[SparseDetection, Graph]]:
    """Return the supports that `models` allow, in order of the size of their description.

    Each comes with the graph that remains without the dense subgraphs that it covers.
    """
    observation = undetected.observation
    graph, (block_log_odds, remainder) = observation.graph, observation.blocks
    has_outlier = np.isin(np.arange(graph.n), observation.outliers)
    block_log_odds = np.where(has_outlier, MAX_LOG_ODDS, block_log_odds)

    def build_detection(model: str, is_flagged: Array, log_odds: Array | float) -> SparseDetection:
        return replace(
            undetected,
            model=CORRUPTION_MODELS[model],
            resampled_log_odds=np.where(is_flagged, MAX_LOG_ODDS, log_odds),
            entries=observation.outliers if model == "entries" else None,
        )

    rows = build_detection("rows", remainder.is_hub, block_log_odds)
    if not len(rows.support.rows):
        return [(build_detection(models[0], has_outlier, block_log_odds), graph)]
    is_near_hub = remainder.is_hub | (remainder.adjacency @ remainder.is_hub > 0)
    block = build_detection("block", is_near_hub, block_log_odds)
    located = [
        (block, remainder),
        (rows, remainder),
        (build_detection("rows", graph.is_hub, -MAX_LOG_ODDS), graph),
        (build_detection("entries", has_outlier, -MAX_LOG_ODDS), graph),
    ]

    def rank_support(item: tuple[SparseDetection, Graph]) -> tuple[bool, bool, int]:
        # A block covers a hub only together with its neighbours, which are mostly clean.
        has_clean_rows = item[0] is block and is_near_hub.any()
        return not item[0].parameter_count, has_clean_rows, item[0].parameter_count

    return sorted((item for item in located if item[0].model.name in models), key=rank_support)


def _find_misfit(detection: SparseDetection, graph: Graph) -> str:
    """Return how `graph`, less the hubs in the support, differs from the ensemble's; or ""."""
    rows, outliers = detection.support.rows, detection.observation.outliers
    is_covered = np.any if detection.model.covers_whole_rows else np.all
    if not is_covered(np.isin(outliers, rows), axis=1).all():
        return LOCATORS["entries"].finding
    hubs = rows[graph.is_hub[rows]] if detection.entries is None else rows[:0]
    graph = graph.remove_edges(hubs, whole_rows=True)
    degrees = np.delete(graph.degrees, hubs)
    if mean_degree := degrees.mean():
        ratio = degrees.var() / mean_degree
        standard_error = np.sqrt((2 + 1 / mean_degree) / len(degrees))
        if ratio > 1 + NEGLIGIBLE_OVERDISPERSION + MAX_Z_SCORE * standard_error:
            return f"its rows' degrees vary {ratio**0.5:.2g} times as much as by chance"
    if graph.is_hub.any():
        return LOCATORS["rows"].finding
    return "" if graph.first_block is None else LOCATORS["block"].finding


def propose_sparse_candidates(
    program: Program, detection: SparseDetection, seed: int
) -> Iterator[Candidate]:
    """Yield the repair that resamples the support, unless its dense patch exceeds the limit."""
    log_odds, n, model = detection.resampled_log_odds, program.n, program.model
    row_count = len(detection.support.rows)
    if detection.entries is None:
        row_count = min(row_count, program.budget)
    entry_count = row_count * (n if model.covers_whole_rows else row_count)
    if entry_count > MAX_SPARSE_PATCH_ENTRIES:
        log.warning(
            "A repair of %s has %s entries, past the limit of %s for a sparse matrix, so it is not "
            "tried; `row_log_odds` is positive on the located rows",
            model.describe_support(detection.support),
            f"{entry_count:,}",
            f"{MAX_SPARSE_PATCH_ENTRIES:,}",
        )
        return
    atoms = Atoms.build_identity()
    if entry_count:
        pair_count = min(MAX_SPARSE_PATCH_ENTRIES // entry_count, MAX_TOTAL_ROWS // n)
        budgets = np.full(np.clip(pair_count, 1, MAX_PAIRS_IF_LARGE), program.budget)
        rng = np.random.default_rng(seed)
        patches = model.sample_patches(
            detection.ensemble, log_odds, detection.entries, budgets, rng
        )
        atoms = Atoms(**vars(patches))
    yield Candidate(log_odds, atoms=atoms)
