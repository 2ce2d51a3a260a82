"""What a checkpoint keeps of the table that its model was compiled like."""

from dataclasses import dataclass

from tfcompile.format.records import added_later


@dataclass(frozen=True)
class Feature:
    """A column of a table. With `levels`, the model gets a column of 0 and 1 for each level but the first."""

    name: str
    levels: tuple[str, ...] | None = None

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of the model's features that it gives."""
        return (self.name,) if self.levels is None else tuple(f"{self.name}={level}" for level in self.levels[1:])


@dataclass(frozen=True)
class TableLayout:
    labels: tuple[int, ...] = ()  # the places of their columns, among those that are not ignored
    classes: tuple[str, ...] = ()  # the two that became 0 and 1
    unread: tuple[int, ...] = ()  # features that were constant, and that the model does not read
    features: tuple[Feature, ...] | None = added_later()  # all of them, if any has levels
    ignored: tuple[str, ...] | None = added_later()
    drops_missing: bool | None = added_later()


def coded_names(features: tuple[Feature, ...]) -> tuple[str, ...]:
    return tuple(name for feature in features for name in feature.columns)
