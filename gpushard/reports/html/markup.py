"""Builds HTML in which everything is escaped unless it is already `Html`.

A template engine would do, but importing one takes a sixth of a short run's time.
"""

from collections.abc import Iterable, Sequence
from html import escape

from gpushard.reports.wording import printable_line, printable_text

_LINE_CHARACTERS = 400


class Html(str):
    """Markup that is safe as it stands."""

    __slots__ = ()


Content = str | Iterable["Content"] | None


def tag(name: str, /, *content: Content, **attributes: str | float | None) -> Html:
    """`tag("p", "a < b", class_="note")`. An attribute that is None is left out."""
    pairs = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(printable_line(str(value)))}"'
        for key, value in attributes.items()
        if value is not None
    )
    return Html(f"<{name}{pairs}>{joined(content)}</{name}>")


def joined(content: Content) -> Html:
    if isinstance(content, Html):
        return content
    if isinstance(content, str):
        return Html(escape(printable_text(content), quote=False))
    return Html("".join(map(joined, content or ())))


def line(text: str) -> str:
    """A name or a message, on one line of bounded length."""
    text = printable_line(text)
    half = _LINE_CHARACTERS // 2
    return text if len(text) <= _LINE_CHARACTERS else f"{text[:half]} … {text[-half:]}"


def document(title: str, style_sheet: str, *content: Content) -> Html:
    head = tag(
        "head",
        Html('<meta charset="utf-8"><meta name="viewport" content="width=device-width">'),
        tag("title", title),
        Html(f'<link rel="stylesheet" href="{escape(style_sheet)}">'),
    )
    body = tag("body", tag("main", *content))
    return Html(f"<!DOCTYPE html>\n{tag('html', head, body, lang='en')}\n")


def section(anchor: str, title: str, *content: Content) -> Html:
    return Html(tag("section", tag("h2", title), *content, id=anchor) + "\n")


def table(headings: Sequence[str], rows: Iterable[Sequence[Content]], style: str) -> Html:
    head = tag("tr", (tag("th", heading) for heading in headings))
    body = (tag("tr", (tag("td", cell) for cell in row)) for row in rows)
    return tag("table", tag("thead", head), tag("tbody", body), class_=style)


def command(text: str) -> Html:
    """One click selects the whole of it."""
    return tag("pre", text, class_="command")


def more(count: int, where: str) -> Html | None:
    if count <= 0:
        return None
    return tag("p", f"{count:,} more: see ", tag("a", where, href=where), ".", class_="note")
