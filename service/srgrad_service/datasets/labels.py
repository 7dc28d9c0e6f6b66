"""The labels of datasets. Each shard has its own, and a joined dataset has them all."""

from collections.abc import Sequence

from srgrad_engine.arrays import Ints
from srgrad_engine.data.labels import MOST_LABELS, Labels
from srgrad_engine.errors import InvalidRequest, TooLarge, quoted
from srgrad_engine.lru import Lru
from srgrad_engine.parsing.vocabulary import nearest
from srgrad_service.stores.columns import Columns
from srgrad_service.stores.records import DatasetRecord

_BUDGET = 384 << 20
# Beside its characters, with its place in the table of codes.
_BYTES_A_LABEL = 200


def category_of(dataset: DatasetRecord, name: str, field: str) -> int:
    categories = dataset.columns.categories
    if name not in categories:
        hint = nearest(name, categories) or "; name its column in `categories` when you register the data"
        raise InvalidRequest(f"{field}: the dataset has no category {quoted(name)}{hint}")
    return categories.index(name)


class LabelStore:
    """Reads labels from the column files, and keeps those in use. A category is known by its number."""

    def __init__(self, columns: Columns) -> None:
        self._columns = columns
        self._held: Lru[Labels] = Lru(_BUDGET)

    def of(self, dataset: DatasetRecord, category: int) -> Labels:
        labels = self._held.get((dataset.id, category))
        if labels is None:
            shards = dataset.shards
            labels = self.united(shards, category) if shards else self._columns.labels(dataset, category)
            size = _BYTES_A_LABEL * len(labels) + sum(len(str(label)) for label in labels.ordered)
            self._held.put((dataset.id, category), labels, size)
        return labels

    def united(self, shards: Sequence[DatasetRecord], category: int) -> Labels:
        texts: set[str] = set()
        for shard in shards:
            texts.update(map(str, self.of(shard, category).ordered))
            if len(texts) > MOST_LABELS:
                name = quoted(shard.columns.categories[category])
                raise TooLarge(f"a category may have {MOST_LABELS:,} labels; {name} has more in these shards")
        return Labels.of(texts)

    def recoding(self, dataset: DatasetRecord, category: int, shard: int) -> Ints:
        """Map each of a shard's label codes to the joined dataset's code for the same label."""
        return self.of(dataset, category).codes(self.of(dataset.shards[shard], category).ordered)
