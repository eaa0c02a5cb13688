"""The two ways a command ends badly. The command line prints either without a traceback."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from tandem.progress import say


class BadInput(Exception):
    """Something the user gave is wrong. The message names it and says how to fix it."""


class Failure(Exception):
    """Work on valid input failed."""


@contextmanager
def exit_on_error() -> Iterator[None]:
    """Turn an expected error into a short message and the documented exit status."""
    try:
        yield
    except (BadInput, Failure) as error:
        say(f"Error: {error}")
        sys.exit(2 if isinstance(error, BadInput) else 1)
    except KeyboardInterrupt:
        sys.exit(130)
