"""An answer in a notebook: its findings as text, and the rest of its page in a frame."""

from pathlib import Path

from hlosim.reports.answers import report_of
from hlosim.reports.html.page import prose
from hlosim.sim.answers import Answer

# A notebook would otherwise typeset whatever stands between two dollar signs in a name.
_NO_MATHEMATICS = "tex2jax_ignore mathjax_ignore"
_WITHOUT_FINDINGS = "<style>h1, .verdict { display: none }</style>"
_FRAME_STYLE = "width: 100%; height: 34rem; border: 1px solid #ddd; resize: vertical"


def notebook_html(answer: Answer) -> str:
    """Render an answer for a notebook's cell.

    The frame keeps the page's styles and script apart from the notebook's. The findings stand
    outside it, so that they also show in viewers that drop frames.
    """
    report = report_of(answer)
    summary = report.page_summary(answer)
    _, page = next(report.render(answer, summary, Path()))
    title, *findings = map(prose, (summary.title, *summary.verdict))
    document = page.decode().replace("</head>", f"{_WITHOUT_FINDINGS}</head>", 1)
    # Only these two characters mean anything inside a quoted attribute.
    quoted = document.replace("&", "&amp;").replace('"', "&quot;")
    return (
        f'<div class="{_NO_MATHEMATICS}"><p><b>{title}</b></p><p>{"<br>".join(findings)}</p>'
        f'<iframe title="Charts and tables" sandbox="allow-scripts" style="{_FRAME_STYLE}" '
        f'srcdoc="{quoted}"></iframe></div>'
    )
