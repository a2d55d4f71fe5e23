"""Files on disks and in buckets, and figures as text."""
