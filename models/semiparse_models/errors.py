"""Faults that the user can mend."""


class InputError(ValueError):
    """A file, recipe, model folder or setting cannot be used. The message says where and why."""


def is_out_of_memory(error: Exception) -> bool:
    # PyTorch reports a failed allocation as a RuntimeError.
    return isinstance(error, MemoryError) or "tried to allocate" in str(error).lower()


def one_line(error: BaseException) -> str:
    """A library's whole message. The reason is often past its first line."""
    return " ".join(str(error).split())


def describe_fault(error: InputError | OSError) -> str:
    return (
        f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else str(error)
    )
