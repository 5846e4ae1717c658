"""The one exception for faults that the user can mend."""


class InputError(ValueError):
    """A file, recipe, model folder or setting cannot be used. The message says where and why."""
