"""Which keys have registered each dataset. It is stored once, and stays while any of them claims it.

A dataset without any claim is the main key's, as all are that were stored before there were other keys.
"""

from srgrad_service.access.keys import MAIN
from srgrad_service.stores.records import is_id
from srgrad_service.stores.store import Store


def _owners_of(dataset: str) -> str:
    return f"owners:{dataset}"


def _datasets_of(owner: str) -> str:
    return f"owned:{owner}"


class Claims:
    """The claims, by dataset and by owner. A caller that changes them holds the lock of the columns."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._seen: set[tuple[str, str]] = set()

    def owners(self, dataset: str) -> list[str]:
        return self._store.keys(_owners_of(dataset))

    def datasets(self, owner: str) -> list[str]:
        return self._store.keys(_datasets_of(owner))

    def stored_bytes(self, owner: str) -> int:
        return sum(map(int, filter(None, self._store.get(_datasets_of(owner), self.datasets(owner)))))

    def in_hand(self, owner: str, dataset: str) -> bool:
        """Whether this process has seen that claim. It needs no store."""
        return (owner, dataset) in self._seen

    def sees(self, owner: str, dataset: str) -> bool:
        """Whether an owner may use a dataset: the main key any, and another those that it claims."""
        if not is_id(dataset):
            return False
        if owner == MAIN:
            return True
        if claimed := self._store.has(_datasets_of(owner), dataset):
            self._seen.add((owner, dataset))
        return claimed

    def add(self, owner: str, dataset: str, size: int, stored: bool) -> bool:
        """Claim a dataset of so many bytes, which may be `stored` already. True if the claim is new."""
        unclaimed = not self.owners(dataset)
        if unclaimed and owner == MAIN:
            return not stored
        for claimant in [MAIN] * (unclaimed and stored) + [owner]:
            self._store.add(_owners_of(dataset), claimant, b"")
            new = self._store.add(_datasets_of(claimant), dataset, b"%d" % size)
        return new

    def remove(self, owner: str, dataset: str) -> None:
        self._store.remove(_datasets_of(owner), dataset)
        self._store.remove(_owners_of(dataset), owner)
        self._seen.discard((owner, dataset))

    def forget_removed(self) -> None:
        seen = self._seen.copy()
        owners = {owner for owner, _ in seen}
        self._seen -= seen - {(owner, dataset) for owner in owners for dataset in self.datasets(owner)}
