"""Inference: from a model and tokenized sentences to parsed sentences."""
