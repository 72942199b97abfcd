"""Where each invited site stands with a run, in words."""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from fedward.data.names import natural_key
from fedward.evaluation.summary import RunSummary
from fedward_admin.schemas import OPEN, Run


class Standing(NamedTuple):
    site: str
    words: str
    style: str = ""
    """It names the colour of the badge."""
    why: str = ""


def standings(
    run: Run, summary: RunSummary, invited: Iterable[str], connected: Collection[str] | None
) -> Iterator[Standing]:
    """A site that does not object may only be away, so none is said to have approved. `connected` may be unknown."""
    is_open = run.status in OPEN
    for site in sorted(invited, key=natural_key):
        own = summary.sites.get(site)
        joined, trouble = bool(own and own.role), own.trouble or "" if own else ""
        if site in run.awaiting:
            yield Standing(site, "awaits approval", "waiting")
        elif site in run.objections or (trouble and not joined):
            words = "not taking part" if is_open else "left early" if joined else "took no part"
            yield Standing(site, words, "failed", run.objections.get(site, trouble))
        elif is_open and connected is not None and site not in connected:
            yield Standing(site, "not connected", "failed")
        elif joined:
            yield Standing(site, "takes part" if is_open else "took part", "finished", trouble)
        elif is_open:
            yield Standing(site, "no objection so far")
        elif summary.readiness and site in summary.readiness.sites and not run.trains:
            yield Standing(site, "took part", "finished")
        else:
            yield Standing(site, "took no part" if run.status == "finished" else "had not begun")
