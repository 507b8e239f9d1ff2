"""What `vars` gives for an instance of an option class, whose fields are not kept in a dict."""

from typing import Any


class Fields(dict[str, Any]):
    """A copy of the fields. A write to it goes to the instance too."""

    __slots__ = ("_options",)

    def __init__(self, options: object, fields: dict[str, Any]) -> None:
        super().__init__(fields)
        self._options = options

    def __setitem__(self, name: str, value: Any) -> None:
        object.__setattr__(self._options, name, value)
        super().__setitem__(name, value)

    def update(self, *args: Any, **kwargs: Any) -> None:
        for name, value in dict(*args, **kwargs).items():
            self[name] = value

    def __ior__(self, other: Any) -> "Fields":  # type: ignore[misc, override]
        self.update(other)
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)
