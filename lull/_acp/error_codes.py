"""The JSON-RPC error codes that Lull answers with."""

from lull_runtime import errors

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
UNKNOWN_METHOD = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
AUTHENTICATION_REQUIRED = -32000
NOT_FOUND = -32002
# Lull's own lie outside -32768 to -32000, which JSON-RPC and the protocol reserve.
NOT_PERMITTED = -31001
BUSY = -31002

_BY_ERROR: dict[type[errors.LullError], int] = {
    errors.NoModelError: AUTHENTICATION_REQUIRED,
    errors.NotFoundError: NOT_FOUND,
    errors.NotPermittedError: NOT_PERMITTED,
    errors.SessionBusyError: BUSY,
    errors.SessionLockedError: BUSY,
    errors.StorageError: INTERNAL_ERROR,
}


def code_for(error: errors.LullError) -> int:
    """The code for one of Lull's errors. Those without one of their own count as wrong parameters."""
    for kind, code in _BY_ERROR.items():
        if isinstance(error, kind):
            return code
    return INVALID_PARAMS
