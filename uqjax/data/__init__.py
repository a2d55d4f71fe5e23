"""Data sets: their readers, splits and labels."""
