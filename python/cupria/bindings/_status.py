"""What the exceptions of the libraries that raise them share."""

import sys


def initialise(error: Exception, module: str, status: int, details: str) -> None:
    names = {member.value: member.name for member in sys.modules[module].Result}
    error.args = (f"{names.get(status, 'UNKNOWN')} ({int(status)}) {details}".rstrip(),)
    vars(error)["status"] = status


def reduce(error: Exception) -> tuple[object, ...]:
    return type(error), (vars(error)["status"],), {**vars(error), "args": error.args}
