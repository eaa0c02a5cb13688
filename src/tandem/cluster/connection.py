"""Joins the Ray cluster that the user named. Tandem never starts one."""

import importlib.util
import logging
import os
import socket
from typing import Any
from urllib.parse import urlsplit

from tandem.errors import BadInput, Failure, explain

_ANSWER_SECONDS = 10


def require_ray() -> None:
    if not importlib.util.find_spec("ray"):
        raise BadInput(
            "cluster.address needs Ray. In Tandem's checkout: pip install '.[ray]'. "
            "Or set it to null, to run on this machine."
        )


def connect(address: str) -> Any:
    """Returns the module `ray`."""
    require_ray()
    url = urlsplit(address if "://" in address else f"//{address}")
    try:  # Ray itself would try for many minutes
        socket.create_connection((url.hostname, url.port or 0), _ANSWER_SECONDS).close()
    except OSError as error:
        raise Failure(
            f"Ray's cluster does not answer at {address} ({error.strerror or error}). Start it, or "
            "set cluster.address to null; the results are the same."
        ) from None
    if url.hostname in ("localhost", "127.0.0.1", "::1"):
        # Or Ray, on import, looks for this machine's outward address.
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    import ray

    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except Exception as error:  # it has many kinds
        raise Failure(
            f"Ray's cluster at {address} cannot be joined. {explain(error)}\nHOST:PORT works on "
            "one of its machines, and ray://HOST:10001 on any other."
        ) from None
    return ray
