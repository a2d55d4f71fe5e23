"""Samples a model over a data set, fits its decisions, and scores predictions from any source."""
