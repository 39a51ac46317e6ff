"""Chooses the publisher's index that an install uses, and which ordinary files it replaces."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import islice

from gpu_arch.base.locations import redact
from gpu_arch.catalog.rules import Rule
from gpu_arch.context import Context
from gpu_arch.evidence import Effort, contents_of
from gpu_arch.model import Outcome
from gpu_arch.packages.artifact import Artifact
from gpu_arch.packages.interpreter import release_of

_INDEXES_TRIED = 3


def gives_way(file: Artifact, own_versions: Iterable[str], context: Context) -> bool:
    """Tell whether to hide a file of the user's index in favour of the publisher's builds.

    The user's index fills the gaps, so that an old pin still installs. But a CPU build must not win
    only because it is newer.
    """
    releases = set(map(release_of, own_versions))
    if not releases or release_of(file.version) < min(releases):
        return False
    if release_of(file.version) in releases:
        return True
    contents = contents_of(file, context, Effort.RECALL)
    return contents.verdict(context.machine).outcome is Outcome.CPU


class IndexChoice:
    """The index that one command takes a project and its companions from, if any.

    It is chosen once, since builds from two of them do not work together. `versions_at` lists
    what a package's page has.
    """

    def __init__(self, context: Context, versions_at: Callable[[str], Sequence[str]]) -> None:
        self._context = context
        self._versions_at = versions_at
        self._urls: dict[str, str] = {}

    def page_of(self, name: str, tags: Callable[[Rule], Iterable[str]]) -> str | None:
        """Return a package's URL on the chosen index. `tags` lists those to try, the best first."""
        rule = self._context.rules.publisher_of(name)
        if not rule or not self._context.settings.publisher_index:
            return None
        if rule.name not in self._urls:
            self._urls[rule.name] = self._first_that_answers(rule, tags(rule))
        url = self._urls[rule.name]
        return f"{url}/{name}/" if url else None

    def _first_that_answers(self, rule: Rule, tags: Iterable[str]) -> str:
        urls = []
        for tag in islice(tags, _INDEXES_TRIED):
            urls.append(self._context.publisher_index_url(rule, tag))
            if self._versions_at(f"{urls[-1]}/{rule.pypi[0]}/"):
                self._context.say(f"note: {rule.name} is looked for at {redact(urls[-1])}")
                return urls[-1]
        if urls:
            self._context.say(
                f"warning: {redact(urls[0])} offers no {rule.name}, so your own index is used"
            )
        return ""
