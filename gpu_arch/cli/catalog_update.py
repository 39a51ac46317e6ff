"""`gpu-arch catalog update`."""

from __future__ import annotations

import argparse
import datetime
import os

from gpu_arch.base.files import MAX_TEXT
from gpu_arch.base.locations import is_url, local_path, redact
from gpu_arch.catalog.document import Document, UserCopy
from gpu_arch.catalog.file import INDEX_DATE
from gpu_arch.catalog.store import Catalog, describe_age
from gpu_arch.cli import command
from gpu_arch.context import Context
from gpu_arch.errors import InputError
from gpu_arch.evidence.builder import Builder
from gpu_arch.evidence.unmeasured import newer_wheels
from gpu_arch.net.deadline import Deadline, DeadlineError, LimitedOpener
from gpu_arch.net.index import Index, IndexOptions
from gpu_arch.net.remote import downloaded
from gpu_arch.packages.platforms import this_platform

#: A catalog has a few megabytes, so its download gets this many times the setting `probe_timeout`.
_PROBE_TIMEOUTS = 3


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--from",
        dest="source",
        metavar="URL_OR_PATH",
        help="a published catalog (default: the setting catalog_url, or else measure pip's index)",
    )
    parser.add_argument(
        "--platform",
        action="append",
        type=command.platform_option,
        help="what to measure for (default: this machine's)",
    )


def run(args: argparse.Namespace) -> int:
    index = Index(IndexOptions.configured())
    context = command.context_of(args, index)
    # An empty --from is most likely an unset variable, and no request to download gigabytes.
    if args.source is not None and not args.source.strip():
        raise InputError("--from is empty; give the URL or path of a catalog")
    source = args.source or context.settings.catalog_url
    if source and args.platform:
        raise InputError("--platform is for measuring; leave it out with --from or catalog_url")

    if source:
        _take_published(source, index, context)
        status = command.FINE
    else:
        status = _measure_newer(args.platform or [this_platform()], index, context)
    context.say(f"you now have the {describe_age(Catalog(context.settings.catalogs, context.say))}")
    return status


def _take_published(source: str, index: Index, context: Context) -> None:
    try:
        published = _read_published(source, index, context)
        _check_date(published.date)
    except DeadlineError as error:
        raise InputError(
            f"nothing was updated: {error}; try again later, or raise GPU_ARCH_PROBE_TIMEOUT"
        ) from None
    except InputError as error:
        raise InputError(f"nothing was updated: {error}") from None
    copy = UserCopy()
    if published.date and published.date < copy.document.date:
        context.say(f"note: it is of {published.date}, so only what yours lacks is taken")
    copy.take(published)
    copy.document.save()

    for rule, unknown in copy.document.weakened_rules():
        context.say(
            f"warning: the new rule for {rule.name} will not filter, since this release does not "
            f"know its {', '.join(unknown)}; upgrade gpu-arch"
        )
    context.say(
        f"what the shipped catalog lacks is in {copy.document.path} "
        f"(builds: {copy.document.build_count:,}, rules: {len(copy.document.rules())})"
    )


def _read_published(source: str, index: Index, context: Context) -> Document:
    """Fetch a catalog, and parse every rule and row before anything is written."""
    if not is_url(source):
        path = local_path(source)
        if not os.path.exists(path):
            raise InputError(f"{redact(source)} does not exist; check the path")
        return Document.read(path)
    deadline = Deadline(_PROBE_TIMEOUTS * context.settings.probe_timeout)
    opener = LimitedOpener(index.opener, deadline)
    with (
        context.activity("fetching the catalog") as progress,
        downloaded(source, opener, progress=progress, max_size=MAX_TEXT) as file,
    ):
        try:
            return Document.read(file.path)
        except InputError as error:
            raise InputError(str(error).replace(file.path, redact(source))) from None


def _check_date(date: str) -> None:
    """A date in the future would beat every later update and release."""
    tomorrow = datetime.date.today() + datetime.timedelta(days=1)  # for other time zones
    if date > tomorrow.isoformat():
        raise InputError(f"its date, {date}, is in the future; correct it, or this machine's clock")


def _measure_newer(platforms: list[str], index: Index, context: Context) -> int:
    document = UserCopy().document
    context.say("looking on your index for releases that are newer than the catalog ...")
    groups = newer_wheels(index, platforms, context)
    if groups:
        megabytes = sum(group[0].size or 0 for group in groups) / 1e6
        unsized = sum(group[0].size is None for group in groups)
        more = f", and {unsized} of a size that the index does not give" if unsized else ""
        context.say(
            f"wheels to measure: {len(groups)}, with {megabytes:,.0f} MB to download{more}. "
            "You can stop at any time; the same command goes on from there."
        )
    else:
        context.say("there are none")

    tally = Builder(document, context).add_all(groups, total=len(groups))
    if not tally.failed:
        document.set_field(INDEX_DATE, datetime.date.today().isoformat())
        document.save()
    return command.FAILED if tally.failed else command.FINE
