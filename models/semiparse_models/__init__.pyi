from .errors import InputError
from .parsing.parser import Parser

__all__ = ["InputError", "Parser"]
