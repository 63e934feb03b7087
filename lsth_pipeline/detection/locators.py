"""For each corruption model, the search for its support."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lsth_pipeline.corruption import CORRUPTION_MODELS
from lsth_pipeline.detection.base import Detection
from lsth_pipeline.detection.observation import Observation
from lsth_pipeline.detection.rows import find_any_row, search_rows
from lsth_pipeline.detection.search import MAX_LOG_ODDS, find_any_block, search_blocks
from lsth_pipeline.detection.subthreshold import search_all_blocks


class Locator(NamedTuple):
    """The search for one model's support.

    Attributes:
        locate: Adds the support that it finds, given a budget, to a detection that has none.
        has_evidence: Tests an observation in which another model's support is masked.
        finding: What that evidence shows, in words.
    """

    locate: Callable[[Detection, int], Detection]
    has_evidence: Callable[[Observation], bool]
    finding: str


def locate_block(detection: Detection, budget: int) -> Detection:
    observation = detection.observation
    if not observation.thresholds.is_calibrated:
        # A sub-threshold block is too weak to bias a fit, and its search is the slowest.
        return replace(detection, resampled_log_odds=search_blocks(observation, budget))
    log_odds, constant_block = search_all_blocks(observation, budget)
    return replace(detection, resampled_log_odds=log_odds, constant_block=constant_block)


def locate_rows(detection: Detection, budget: int) -> Detection:
    return replace(detection, resampled_log_odds=search_rows(detection.observation, budget))


def locate_entries(detection: Detection, budget: int) -> Detection:
    """Locate the entries above the bound; more than n of them exceed every budget."""
    observation = detection.observation
    rows, is_outlier = observation.outlier_rows, observation.is_outlier
    entries = rows[np.argwhere(np.triu(is_outlier))[: observation.n]]
    log_odds = np.where(np.isin(np.arange(observation.n), entries), MAX_LOG_ODDS, -MAX_LOG_ODDS)
    return replace(detection, resampled_log_odds=log_odds, entries=entries)


LOCATORS = {
    "block": Locator(locate_block, find_any_block, "a block of its entries is atypical"),
    "rows": Locator(
        locate_rows,
        find_any_row,
        "some rows are atypical in all their columns",
    ),
    "entries": Locator(
        locate_entries,
        lambda observation: bool(observation.is_outlier.any()),
        "some entries are far outside the distribution",
    ),
}


def locate_supports(detection: Detection, budget: int, models: list[str]) -> list[Detection]:
    """Return one detection for each of `models`, in order of the size of its description."""
    located = [
        LOCATORS[name].locate(replace(detection, model=CORRUPTION_MODELS[name]), budget)
        for name in models
    ]
    # One empty support stands for all; a tie goes to the earlier model.
    empty = [candidate for candidate in located if not len(candidate.support.rows)]
    located = [candidate for candidate in located if len(candidate.support.rows)]
    if empty and (not located or empty[0].model.name == models[0]):
        located.insert(0, empty[0])
    return sorted(located, key=lambda candidate: candidate.parameter_count)
