"""From a model and sentences to parsed sentences."""
