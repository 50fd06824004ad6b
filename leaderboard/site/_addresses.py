"""Where a site sends its readers."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from vlm_conflict_bench.api import BenchmarkSpec, all_specs
from vlm_conflict_bench.errors import VcbError
from vlm_conflict_bench.leaderboard.submitting import check_repo


@dataclass(frozen=True, kw_only=True)
class Addresses:
    """The settings of a build. A page only links to them, and loads nothing from them.

    Attributes:
        repository: The git repository to install from, which also takes entries as pull requests.
        hub_repo: `OWNER/NAME` of a dataset on the Hub that takes the entries in its place.
        manual: By default the repository's first page.
        papers: By dataset, in place of the address that its spec gives.
    """

    repository: str | None = None
    hub_repo: str | None = None
    manual: str | None = None
    papers: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not set(self.papers) <= set(known := [spec.name for spec in all_specs()]):
            raise VcbError(f"--paper takes DATASET=URL, for one of {', '.join(known)}.")
        papers = {f"--paper {dataset}": url for dataset, url in self.papers.items()}
        for option, url in {"--repository": self.repository, "--manual": self.manual, **papers}.items():
            if url is not None and not _is_public(url):
                raise VcbError(
                    f"{option} takes an http or https address, with no space, user name or password."
                )
        if self.hub_repo is not None:
            check_repo("--hub-repo", self.hub_repo)

    def paper_of(self, spec: BenchmarkSpec) -> str | None:
        """The address of a benchmark's paper, if it is known."""
        paper = spec.leaderboard.paper if spec.leaderboard else None
        return self.papers.get(spec.name) or (paper.url if paper else None)


def _is_public(url: str) -> bool:
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    plain = url.isprintable() and " " not in url and "@" not in parts.netloc
    return plain and parts.scheme in ("http", "https") and bool(parts.hostname)
