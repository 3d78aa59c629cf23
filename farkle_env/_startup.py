"""Reducing the time that importing the package takes. This module imports only the standard library."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """Pause the cyclic garbage collector for imports, whose many objects it would traverse repeatedly and not free."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            if not gc.get_freeze_count():  # `unfreeze` would also release the objects that the caller has frozen
                gc.freeze()
                gc.unfreeze()  # together, they move the new objects to the oldest generation without a traversal
            gc.enable()
