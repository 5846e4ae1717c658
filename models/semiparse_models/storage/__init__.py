"""The model folder, whose format `docs/parser/model-format.md` describes."""
