"""Submitting once, waiting together, and judging the outcome, for any scheduler."""
