"""The parser as a spaCy component. Only spaCy imports this package, through an entry point."""
