from cupria.core._records import PoolUsage

__all__ = ["pool_usage"]

def pool_usage() -> list[PoolUsage]: ...
