"""Find out what code a published or installed build holds. Start at `contents_of`."""

from gpu_arch.evidence.contents import Contents, contents_of_row, contents_of_scan
from gpu_arch.evidence.ladder import Effort, contents_of

__all__ = ["Contents", "Effort", "contents_of", "contents_of_row", "contents_of_scan"]
