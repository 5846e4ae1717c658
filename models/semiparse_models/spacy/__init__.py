"""The parser as a spaCy pipeline component. spaCy imports this package through an entry point."""
