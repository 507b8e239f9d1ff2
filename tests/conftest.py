import importlib.util
import os

from cupria import testing

# Settled once, or each child process would announce its own choice on stderr.
if os.environ.get("CUPRIA_DEVICE") == "auto":
    os.environ["CUPRIA_DEVICE"] = testing.backend()


# These compare with upstream throughout, which has no build for Python 3.10.
collect_ignore_glob = [] if importlib.util.find_spec("cuda") else ["test_bindings_*.py"]
