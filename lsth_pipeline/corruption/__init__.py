"""Corruption models: which entries an adversary may rewrite, and how many."""

from lsth_pipeline.corruption.base import CorruptionModel
from lsth_pipeline.corruption.block import BlockModel
from lsth_pipeline.corruption.entries import EntriesModel
from lsth_pipeline.corruption.rows import RowsModel

__all__ = ["CORRUPTION_MODELS", "CorruptionModel"]

CORRUPTION_MODELS: dict[str, CorruptionModel] = {
    "block": BlockModel(),
    "rows": RowsModel(),
    "entries": EntriesModel(),
}
