"""Sentences, their file formats and their trees. Nothing here knows the network."""
