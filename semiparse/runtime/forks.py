"""Locks that are safe across `fork`.

A child process inherits a lock but not the thread that holds it, and the guarded data may be half updated.
So a fork first acquires every lock that is registered here, from the outermost in.
"""

from __future__ import annotations

import os
import sys
import threading
from contextlib import AbstractContextManager, ExitStack
from functools import cached_property
from typing import Any, TypeVar

Lock = TypeVar("Lock", bound=AbstractContextManager[Any])

compiling = threading.RLock()  # Held for every use of LLVM, and for its import, which takes locks too.

_locks: list[AbstractContextManager[Any]] = [compiling]
_held = ExitStack()


def outermost(lock: Lock) -> Lock:
    """Register a re-entrant lock whose holder may go on to acquire the others."""
    _locks.insert(0, lock)
    return lock


def innermost(lock: Lock) -> Lock:
    """Register a re-entrant lock whose holder acquires no other."""
    _locks.append(lock)
    return lock


def _acquire() -> None:
    for lock in _locks:
        _held.enter_context(lock)


def _release() -> None:
    _held.pop_all().close()  # The next thread to fork may fill `_held` before this one returns.


def _renew_cached_properties() -> None:
    """Before Python 3.12 a `cached_property` has a lock, which the child may have inherited locked."""
    modules = [vars(module) for name, module in sys.modules.copy().items() if name.startswith("semiparse")]
    for owner in {value for module in modules for value in module.values() if isinstance(value, type)}:
        for attribute in vars(owner).values():
            if isinstance(attribute, cached_property):
                vars(attribute)["lock"] = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_acquire, after_in_parent=_release, after_in_child=_release)
    if sys.version_info < (3, 12):
        os.register_at_fork(after_in_child=_renew_cached_properties)
