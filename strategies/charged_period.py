"""The server notes what each period has cost a client, from the noisy releases that arrive."""

from collections.abc import Iterable, Iterator

from pydantic import BaseModel, Field

from continual.data.types import SplitName
from continual.privacy import shares
from continual.privacy.score_shares import SHARES
from continual.privacy.spending import Charge, Release

_SHARES: dict[SplitName, dict[str, float]] = {
    "train": {"counts": shares.COUNTS, "sums": 1 - shares.COUNTS},
    "validation": SHARES["validation"],
    "test": SHARES["test"],
}


class ChargedVersion(BaseModel):
    """A version of a period has one budget, and each of its releases is made only once."""

    rho: float  # as the client's policy stood when the version was first heard of
    received: dict[SplitName, list[str]] = Field(default_factory=dict)  # the releases' purposes


class ChargedPeriod(BaseModel):
    """This is what the server knows to have been spent on one period. Nothing is taken off it."""

    name: str
    versions: dict[int, ChargedVersion] = Field(default_factory=dict)  # by the revision's number
    has_changed: bool = False

    def charge(self, revision: int, rho: float) -> None:
        """Note a version that a roll call has described, which took its noisy counts."""
        if revision not in self.versions:
            self.versions[revision] = ChargedVersion(rho=rho, received={"train": ["counts"]})

    def receive(self, revision: int, split: SplitName, purposes: Iterable[str]) -> None:
        """Note some releases of a version, if it was charged for."""
        if version := self.versions.get(revision):
            version.received[split] = sorted({*version.received.get(split, ()), *purposes})

    def charges(self) -> Iterator[Charge]:
        """Yield a charge for each version, also for those of which only the numbering tells."""
        for version in self.versions.values():
            releases = [
                Release(split, purpose, _SHARES[split][purpose])
                for split, purposes in version.received.items()
                for purpose in purposes
            ]
            yield Charge(self.name, version.rho, releases)
        # A site pays for a version even if its reply is lost, or the server is killed after it.
        paid_for = max(max(self.versions) + 1, 2 if self.has_changed else 1)
        if (unheard := paid_for - len(self.versions)) > 0:
            yield Charge(self.name, max(each.rho for each in self.versions.values()), (), unheard)
