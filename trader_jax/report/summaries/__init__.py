"""Findings in a few plain sentences. The terminal prints them, and the report opens with them."""

from trader_jax.report.summaries import audit, check, explain, repair, train  # noqa: F401
from trader_jax.report.summaries.base import metric_name, page_name, points, summary

__all__ = ["metric_name", "page_name", "points", "summary"]
