"""Trains and fine-tunes the segmenter and the parser. Start reading at `run.py`."""
