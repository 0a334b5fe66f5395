"""Something that hlosim had to guess, in parts that a report can group and shorten."""

from typing import Self


class Assumption(str):
    """To a user this is the whole text: the sentence, the detail, and how to override it."""

    topic: str
    """A few words that stay the same when the wording changes, such as `trip count`."""
    sentence: str
    detail: str
    """Further sentences, which a short report may leave out."""
    override: str
    """The option or setting that replaces the guess, if there is one."""

    def __new__(cls, topic: str, sentence: str, detail: str = "", override: str = "") -> Self:
        parts = (sentence, detail, override and f"Override with {override}.")
        self = super().__new__(cls, " ".join(filter(None, parts)))
        self.topic, self.sentence, self.detail, self.override = topic, sentence, detail, override
        return self

    def __reduce__(self) -> tuple[type[Self], tuple[str, ...]]:
        return type(self), (self.topic, self.sentence, self.detail, self.override)

    @classmethod
    def of(cls, given: str | dict[str, str]) -> "Assumption":
        """Read an assumption's stored parts, or give a plain remark the topic `note`."""
        if isinstance(given, dict):
            return cls(**given)
        return given if isinstance(given, Assumption) else cls("note", given)

    def without_detail(self) -> "Assumption":
        return Assumption(self.topic, self.sentence, override=self.override)

    def holding(self, where: str) -> "Assumption":
        """Say in front of the sentence where it holds, such as on one side of a diff."""
        return Assumption(self.topic, f"{where}: {self.sentence}", self.detail, self.override)
