from typing import Any

__all__ = ["__version__", "export"]
__version__: str

def export(module: str, namespace: dict[str, Any]) -> None: ...
