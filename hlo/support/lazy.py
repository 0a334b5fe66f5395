"""A table whose entries are imported when they are first looked up, so that a start is quick."""

from collections.abc import Iterator, Mapping
from pkgutil import resolve_name
from typing import TypeVar, cast

Key = TypeVar("Key")
Entry = TypeVar("Entry")


class LazyTable(Mapping[Key, Entry]):
    """`places` says where in `package` each entry is defined, as `module:name`."""

    def __init__(self, package: str, places: Mapping[Key, str]) -> None:
        self._package = package
        self._places = places

    def __getitem__(self, key: Key) -> Entry:
        return cast(Entry, resolve_name(f"{self._package}.{self._places[key]}"))

    def __iter__(self) -> Iterator[Key]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)
