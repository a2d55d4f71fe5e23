"""Runs checks, timings and experiments on a GPU or TPU: `python -m evaluate.accelerator`."""
