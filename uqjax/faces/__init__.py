"""Face verification with uncertainty, and morphing attacks on it."""
