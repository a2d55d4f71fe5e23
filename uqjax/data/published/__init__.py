"""Published data sets: by name, as prepared TFDS folders, or as their authors' original files."""
