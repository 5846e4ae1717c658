"""Reading and writing users' files: encodings, compression, pipes, atomic writes and locks."""
