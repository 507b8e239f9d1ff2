"""What `vars` gives for an instance of an option class, whose fields are not kept in a dict."""


class Fields(dict[str, object]):
    """A copy of the fields. A write to it goes to the instance too."""

    __slots__ = ("_options",)

    def __init__(self, options: object, fields: dict[str, object]) -> None:
        super().__init__(fields)
        self._options = options

    def __setitem__(self, name: str, value: object) -> None:
        object.__setattr__(self._options, name, value)
        super().__setitem__(name, value)

    def update(self, *args: object, **kwargs: object) -> None:
        for name, value in dict(*args, **kwargs).items():
            self[name] = value

    def __ior__(self, other: object) -> "Fields":  # type: ignore[override]
        self.update(other)
        return self

    def __reduce__(self) -> tuple[object, ...]:
        return dict, (dict(self),)
