"""The base of the bindings' enums."""

from enum import EnumMeta, IntEnum


class _EnumType(EnumMeta):
    # Before Python 3.12, `enum` refuses to look for a plain integer.
    def __contains__(cls, value: object) -> bool:
        return value in cls._value2member_map_


class CEnum(IntEnum, metaclass=_EnumType):
    """A C enum."""
