import importlib.util

# These compare with upstream throughout, which has no build for Python 3.10.
collect_ignore_glob = [] if importlib.util.find_spec("cuda") else ["test_bindings_*.py"]
