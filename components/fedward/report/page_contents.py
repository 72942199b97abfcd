"""The tables, captions and methods of a report, read back from its page, so that a paper cannot differ from it."""

from dataclasses import dataclass, field
from html.parser import HTMLParser


@dataclass
class Captioned:
    caption: str
    section: str
    rows: list[list[str]] = field(default_factory=list)
    """Of a table."""


class PageContents(HTMLParser):
    def __init__(self, page: str) -> None:
        super().__init__()
        self.tables: list[Captioned] = []
        """Those with a caption, which the page numbers in this order."""
        self.figures: list[Captioned] = []
        self.paragraphs: dict[str, list[str]] = {}
        """By section."""
        self._headings, self._text, self._span = ["", ""], "", 1
        self._rows: list[list[str]] = []
        self.feed(page)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag in ("h2", "h3", "p", "caption", "figcaption", "td", "th"):
            self._text, self._span = "", int(dict(attrs).get("colspan") or 1)
        elif tag == "table":
            self._rows = []
        elif tag == "tr":
            self._rows.append([])
        elif tag == "br":
            self._text += " "

    def handle_data(self, data: str) -> None:
        self._text += data

    def handle_endtag(self, tag: str) -> None:
        section = ": ".join(filter(None, self._headings))
        match tag:
            case "h2":
                self._headings = [self._words, ""]
            case "h3":
                self._headings[1] = self._words
            case "p":
                self.paragraphs.setdefault(section, []).append(self._words)
            case "caption":
                self.tables.append(Captioned(self._words, section, self._rows))
            case "figcaption":
                self.figures.append(Captioned(self._words, section))
            case "td" | "th":
                self._rows[-1] += [self._words, *[""] * (self._span - 1)]

    @property
    def _words(self) -> str:
        return " ".join(self._text.split())
