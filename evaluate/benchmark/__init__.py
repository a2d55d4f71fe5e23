"""Speed beside the alternatives: `python -m evaluate.benchmark`."""
