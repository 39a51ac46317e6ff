"""The user's own copy of the catalog, which holds only what differs from the shipped one.

It is one file, so it is replaced in one step, and an install needs no lock to read it.
"""

from __future__ import annotations

from gpu_arch.catalog.document import Document
from gpu_arch.catalog.file import DATE, INDEX_DATE
from gpu_arch.catalog.store import DELETE_USER_COPY, SHIPPED, user_copy_path
from gpu_arch.errors import InputError


class UserCopy:
    """Nothing is written until `document` is saved."""

    def __init__(self) -> None:
        path = user_copy_path()
        try:
            self.document = Document(path)
        except InputError as error:
            raise InputError(f"{error}, {DELETE_USER_COPY}") from None
        shipped = Document.read(SHIPPED, self.document.packages)
        if self.document.date < shipped.date:
            # The copy is about to lie over this release, which has the better word on these.
            self.document.drop_superseded_by(shipped)
            self.document.set_field(DATE, shipped.date)

    def take(self, published: Document) -> None:
        """An older catalog only fills gaps. One with no date counts as of the same day as ours."""
        ours = self.document
        shipped = Document.read(SHIPPED, {*ours.packages, *published.packages})
        if published.date and published.date < ours.date:
            published.drop_superseded_by(shipped)
            published.drop_superseded_by(ours)
        date = max(ours.date, published.date)
        # Another machine's index says nothing of how far this one's was read.
        published.set_field(INDEX_DATE, ours.field(INDEX_DATE))
        ours.absorb(published)
        ours.set_field(DATE, date)
        ours.drop_same_as(shipped)
