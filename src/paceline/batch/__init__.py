"""Run a JSONL file of requests at quota speed, so that a run can stop at any moment and lose nothing."""

from paceline.batch.job import Batch, run_batch, run_batch_async
from paceline.batch.options import Options
from paceline.batch.summary import Progress, Summary

__all__ = ["Batch", "Options", "Progress", "Summary", "run_batch", "run_batch_async"]
