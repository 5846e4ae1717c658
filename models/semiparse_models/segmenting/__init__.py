"""Splits raw text into paragraphs, sentences, tokens and words."""
