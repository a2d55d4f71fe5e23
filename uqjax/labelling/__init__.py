"""Puts uncertainty to work on labels: finds the wrong ones, and picks the inputs to label next."""
