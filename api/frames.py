"""The frames that `sweep` and `plan` return, each tied to the answer that it lists."""

from functools import partial
from typing import TYPE_CHECKING

from hlosim.hlo.support.errors import SettingError
from hlosim.sim.answers import Answer

if TYPE_CHECKING:
    import pandas as pd

_ANSWER = "_hlosim_answer"


def tied(frame: "pd.DataFrame", answer: Answer) -> "pd.DataFrame":
    """Let a plain frame be reported, and show its answer's charts above its rows.

    The answer is not in `attrs`, which pandas copies to every frame made from this one, and stores.
    """
    vars(frame).update({_ANSWER: answer, "_repr_html_": partial(_html, frame, answer)})
    return frame


def answer_in(given: object) -> Answer:
    """Give an answer as it is, or the one that a frame is tied to."""
    answer = getattr(given, "__dict__", {}).get(_ANSWER, given)
    if not isinstance(answer, Answer):
        raise SettingError(
            f"this {type(given).__name__} is not an answer. Give what one of hlosim's functions "
            "returned: of a sweep or a plan, the frame itself, and not a copy or a part of it."
        )
    return answer


def _html(frame: "pd.DataFrame", answer: Answer) -> str:
    rows = vars(type(frame))["_repr_html_"](frame)  # None if the user has turned tables off
    return f"{answer._repr_html_()}{rows or ''}"
