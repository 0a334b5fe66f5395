"""The frame that `sweep` and `plan` return."""

from typing import Any

import pandas as pd

from hlosim.sim.answers import Answer


class AnswerFrame(pd.DataFrame):
    """A frame of points that can be reported, and that shows its charts above its rows.

    Any frame made from it, by a selection, a copy or pickling, is a plain `DataFrame`.
    """

    _metadata = ["answer"]  # noqa: RUF012 (this tells pandas that it is no column)
    answer: Answer

    @classmethod
    def of(cls, points: pd.DataFrame, answer: Answer) -> pd.DataFrame:
        frame = cls(points)
        frame.attrs, frame.answer = points.attrs, answer
        return frame

    def _repr_html_(self) -> str:
        plain: Any = self.copy()
        rows = plain._repr_html_()  # None if the user has turned tables off
        return f"{self.answer._repr_html_()}{rows or ''}"

    def __reduce__(self) -> tuple[Any, ...]:
        return pd.DataFrame.copy, (self.copy(),)
