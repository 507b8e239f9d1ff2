"""`functools.cache`, but a miss is sought again, and `functools`, which is slow to import, is not needed."""

from _thread import RLock

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


def remembering(find: "Callable[..., object]") -> "Callable[..., object]":
    """Gives one object for each name, since clients assign to its fields and ask again."""
    results: dict[tuple[object, ...], object] = {}
    counts = {"hits": 0, "misses": 0}
    # The loser of a race would find a library loaded already, and say so.
    lock = RLock()
    # The text is `(name)` or `()`.
    parameter = getattr(find, "__text_signature__", "").strip("()")

    def remembered(*args: object, **kwargs: object) -> object:
        key = (*args, *(value if name == parameter else (name, value) for name, value in kwargs.items()))
        result = results.get(key)
        counts["misses" if result is None else "hits"] += 1
        if result is None:
            with lock:
                if (result := results.get(key) or find(*args, **kwargs)) is not None:
                    results[key] = result
        return result

    def cache_clear() -> None:
        results.clear()
        counts.update(hits=0, misses=0)

    def cache_info() -> object:
        from functools import cache

        return cache(find).cache_info()._replace(**counts, currsize=len(results))

    for attribute in ("__module__", "__name__", "__qualname__", "__doc__"):
        setattr(remembered, attribute, getattr(find, attribute))
    vars(remembered).update(
        __wrapped__=find,
        cache_clear=cache_clear,
        cache_info=cache_info,
        cache_parameters=lambda: {"maxsize": None, "typed": False},
    )
    return remembered
