"""Makes the most of a borrowed GPU or TPU: `python -m evaluate.accelerator`."""
