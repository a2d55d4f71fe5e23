"""The values that describe a model and hold its weights."""
