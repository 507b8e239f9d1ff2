"""The `cupria` command. All of it is in Rust but `run`, which starts a program as Python itself would."""

import builtins
import os
import subprocess
import sys
from importlib.machinery import SourceFileLoader, SourcelessFileLoader
from importlib.util import find_spec
from types import ModuleType, TracebackType

from cupria import _native

_MACHINERY = (__name__, "runpy", "importlib._bootstrap", "importlib._bootstrap_external")


def main() -> int:
    flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    request = _native.command(sys.argv[1:], [sys.executable, *flags])
    if isinstance(request, int):
        return request
    from cupria import drop_in

    is_module, arguments = request
    try:
        drop_in.enable()
    except ImportError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    try:
        return _run(is_module, arguments)
    except SystemExit:
        raise
    except BaseException as error:
        # Python reports it, so that the exit code, or the signal after a Ctrl-C, is its own.
        _report_without_machinery(error.__traceback__)
        raise


def _run(is_module: bool, arguments: list[str]) -> int:
    # The function behind `python -m`. Those that are public take `__main__` away again when they return,
    # while the program's threads and exit handlers still need it.
    from runpy import _run_module_as_main  # type: ignore[attr-defined]

    name = arguments[0]
    sys.argv[:] = arguments
    program = sys.modules["__main__"] = ModuleType("__main__")
    vars(program).update(__builtins__=builtins)
    if sys.version_info < (3, 14):
        program.__annotations__ = {}
    search_first = not (sys.flags.isolated or getattr(sys.flags, "safe_path", False))
    if search_first:
        del sys.path[0]

    path = os.path.join(os.getcwd(), name)
    if is_module:
        sys.argv[0] = "-m"
        sys.path[:0] = [os.getcwd()] if search_first else []
        _run_module_as_main(name)
    elif _holds_modules(path):
        sys.path.insert(0, path)
        _run_module_as_main("__main__", alter_argv=False)
    else:
        try:
            with open(path, "rb") as file:
                source = file.read()
        except OSError as error:
            hint = f". To run the module, use `cupria run -m {name}`" if _is_a_module(name) else ""
            print(f"error: cannot read {name}: {error.strerror}{hint}", file=sys.stderr)
            return 2
        if source.startswith(b"\x7fELF"):
            print(f"error: {name} is an executable, which only `cupria run --cpu` starts", file=sys.stderr)
            return 2
        sys.path[:0] = [os.path.dirname(os.path.realpath(path))] if search_first else []
        is_compiled = path.endswith(".pyc")
        loader = (SourcelessFileLoader if is_compiled else SourceFileLoader)("__main__", path)
        vars(program).update(__file__=path, __cached__=None, __loader__=loader)
        code = (
            loader.get_code("__main__") if is_compiled else compile(source, path, "exec", dont_inherit=True)
        )
        exec(code or "", vars(program))
    return 0


def _is_a_module(name: str) -> bool:
    parts = name.split(".")
    if not all(map(str.isidentifier, parts)) or parts[-1] in ("py", "pyc", "pyz", "__main__"):
        return False
    # Looking up more than the first part would run its package.
    return parts[0] in sys.modules or find_spec(parts[0]) is not None


def _holds_modules(path: str) -> bool:
    """Whether it is a folder or a zip file."""
    for hook in sys.path_hooks:
        try:
            hook(path)
        except ImportError:
            continue
        return True
    return False


def _report_without_machinery(frames: TracebackType | None) -> None:
    while frames and frames.tb_frame.f_globals.get("__name__") in _MACHINERY:
        frames = frames.tb_next
    report = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, _: TracebackType | None) -> None:
        sys.excepthook = report
        sys.last_traceback = frames
        report(kind, error.with_traceback(frames), frames)

    sys.excepthook = hook
