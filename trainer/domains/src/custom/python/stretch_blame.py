"""Tells a fault of the network or the machine from a failure that the policy's reply may have caused."""

from __future__ import annotations

import errno

from stretch_host import UnscoredError

# Client libraries have classes of their own under these names, and those cannot be imported here.
NETWORK_ERRORS = {"ConnectionError", "TimeoutError", "URLError", "gaierror", "SSLError", "TransportError"}
MACHINE_CODES = {errno.ENETDOWN, errno.ENETUNREACH, errno.EHOSTUNREACH, errno.ENOSPC, errno.EMFILE, errno.EIO}
TOO_MANY_REQUESTS = 429


def http_status(error: BaseException) -> int | None:
    holders = (error, getattr(error, "response", None))
    found = (getattr(holder, name, None) for holder in holders for name in ("status_code", "status"))
    return next((status for status in found if isinstance(status, int) and 400 <= status < 600), None)


def is_machine_fault(error: BaseException) -> bool:
    """What led to the error counts too, and so does each member of a group."""
    errors = [error]
    for each in errors:
        if status := http_status(each):
            if status == TOO_MANY_REQUESTS or status >= 500:
                return True
        elif (
            isinstance(each, UnscoredError)
            or any(kind.__name__ in NETWORK_ERRORS for kind in type(each).__mro__)
            or (isinstance(each, OSError) and each.errno in MACHINE_CODES)
        ):
            return True
        related = (each.__cause__, each.__context__, *getattr(each, "exceptions", ()))
        errors += [other for other in related if isinstance(other, BaseException) and other not in errors]
    return False
