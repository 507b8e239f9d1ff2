"""What `_batch.pyi` describes."""

from cupria.core.utils import CopyOptions as CopyOptions
from cupria.core.utils import copy_batch as copy_batch
from cupria.core.utils import discard_batch as discard_batch
from cupria.core.utils import discard_prefetch_batch as discard_prefetch_batch
from cupria.core.utils import prefetch_batch as prefetch_batch
