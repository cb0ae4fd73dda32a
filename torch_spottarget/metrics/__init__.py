"""Ranks and scores. Ties get their mean rank, and a NaN is an error."""
