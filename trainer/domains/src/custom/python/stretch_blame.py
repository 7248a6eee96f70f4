"""Tells a fault of the network or the machine from a failure that the policy's reply may have caused."""

from __future__ import annotations

import errno
import traceback

from stretch_host import UnscoredError

# Client libraries have classes of their own under these names, and those cannot be imported here.
NETWORK_ERRORS = {"ConnectionError", "URLError", "gaierror", "SSLError", "TransportError"}
# A guard around a model's program raises these too. They are the network's only where a client raised them.
AMBIGUOUS_ERRORS = {"TimeoutError", "BrokenPipeError"}
CLIENT_PACKAGES = {"socket", "ssl", "http", "urllib", "urllib3", "httpcore", "httpx", "aiohttp", "websockets"}
MACHINE_CODES = {errno.ENETDOWN, errno.ENETUNREACH, errno.EHOSTUNREACH, errno.ENOSPC, errno.EMFILE, errno.EIO}
TOO_MANY_REQUESTS = 429


def http_status(error: BaseException) -> int | None:
    holders = (error, getattr(error, "response", None))
    found = (getattr(holder, name, None) for holder in holders for name in ("status_code", "status"))
    return next((status for status in found if isinstance(status, int) and 400 <= status < 600), None)


def is_of_the_network(error: BaseException) -> bool:
    kinds = {kind.__name__ for kind in type(error).__mro__}
    if not kinds & AMBIGUOUS_ERRORS:
        return bool(kinds & NETWORK_ERRORS)
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__))
    return any(module.partition(".")[0] in CLIENT_PACKAGES for module in modules)


def is_machine_fault(error: BaseException) -> bool:
    """What led to the error counts too, and so does each member of a group."""
    errors = [error]
    for each in errors:
        if status := http_status(each):
            if status == TOO_MANY_REQUESTS or status >= 500:
                return True
        elif (
            isinstance(each, UnscoredError)
            or is_of_the_network(each)
            or (isinstance(each, OSError) and each.errno in MACHINE_CODES)
        ):
            return True
        related = (each.__cause__, each.__context__, *getattr(each, "exceptions", ()))
        errors += [other for other in related if isinstance(other, BaseException) and other not in errors]
    return False
