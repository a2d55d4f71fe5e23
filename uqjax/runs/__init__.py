"""Run directories: what they store, and how training is started, saved and resumed."""
