"""A JSONL file of requests, read the same way by `plan` and `run`."""

from paceline.jobs.rows import Row, parse_row, read_rows

__all__ = ["Row", "parse_row", "read_rows"]
