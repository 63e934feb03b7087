"""The detectors by name, and the order in which a solve tries them."""

from collections.abc import Iterator
from typing import Any

from lsth_pipeline.detection.base import Candidate, Detection, Detector
from lsth_pipeline.detection.conic import ConicDetector
from lsth_pipeline.detection.moment import MomentDetector
from lsth_pipeline.detection.sparse import propose_sparse_candidates
from lsth_pipeline.options import SolveOptions
from lsth_pipeline.program.definition import Program


class SearchDetector(Detector):
    """`solver="search"`: propose the rows that the likelihood search flags."""

    def propose_candidates(
        self, program: Program, detection: Detection, options: SolveOptions
    ) -> Iterator[Candidate]:
        """Try a constant block of insufficient evidence only after the repair without it."""
        is_significant = detection.significant_constant_block is not None
        if not is_significant:
            yield Candidate(detection.resampled_log_odds)
        if detection.constant_block is not None:
            yield Candidate(detection.resampled_log_odds, detection.constant_block)
        if is_significant:
            # The rows may be correct although the block is not constant.
            yield Candidate(detection.log_odds)
        if detection.model.covers_whole_rows:
            # The atoms of whole rows are either all deflated or all resampled.
            yield Candidate(detection.resampled_log_odds, may_deflate=False)


DETECTORS: dict[str, Detector] = {
    "search": SearchDetector(),
    "conic": ConicDetector(),
    "moment": MomentDetector(),
}
# The detectors that a value of `solver` tries in turn, where that is more than its own. The moment
# detector proposes nothing if its relaxation has no solution.
DETECTOR_CHAINS = {"auto": ("search", "conic"), "moment": ("moment", "search")}


def get_detector_chain(solver: str) -> tuple[str, ...]:
    """Return the names of the detectors that `solver` tries, in order."""
    return DETECTOR_CHAINS.get(solver, (solver,))


def generate_candidates(
    program: Program, detection: Detection[Any], options: SolveOptions
) -> Iterator[tuple[str, Candidate]]:
    """Yield each candidate to try, with the name of its detector."""
    if program.matrix.is_sparse:
        for candidate in propose_sparse_candidates(program, detection, options.seed):
            yield "search", candidate
        return
    chain = get_detector_chain(options.solver) if program.model.has_relaxations else ("search",)
    for name in chain:
        detector = DETECTORS[name]
        if name == chain[0] or detector.is_fast(program, detection):
            for candidate in detector.propose_candidates(program, detection, options):
                yield name, candidate
