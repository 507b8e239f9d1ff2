"""Names that libraries built on cuda.core import from here."""
