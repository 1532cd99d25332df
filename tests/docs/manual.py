"""The docs as a reader meets them: examples, code in sentences, links and headings."""

import re
import shlex
from functools import cache
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = sorted(str(p.relative_to(ROOT)) for p in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
_NAMES = (
    "data",
    "datasets",
    "settings",
    "privacy",
    "personalisation",
    "architecture",
    "python",
    "reports",
)
GUIDES = ["README.md", *(f"docs/{name}.md" for name in _NAMES)]
PROGRAMS = "fedwear", "flwr", "make", "pip", "pytest", "python", "python3"


@cache
def _tokens(page):
    return MarkdownIt().enable("table").parse((ROOT / page).read_text("utf-8"))


def _inline(page):
    return [child for token in _tokens(page) for child in token.children or ()]


def blocks(page):
    return [(token.info, token.content) for token in _tokens(page) if token.type == "fence"]


def spans(page):
    return [token.content for token in _inline(page) if token.type == "code_inline"]


def links(page):
    return [to for token in _inline(page) if (to := token.attrGet("href") or token.attrGet("src"))]


def anchors(page):
    """As GitHub derives them from the headings."""
    tokens = _tokens(page)
    titles = (tokens[i + 1].content for i, t in enumerate(tokens) if t.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def commands(text):
    """The words of each line that starts a known program. What is `[optional]` is included."""
    for line in re.split(r"\n|&&", text.replace("\\\n", " ")):
        program, *rest = line.split() or [""]
        if rest and Path(program).name in PROGRAMS:
            words = shlex.split(re.sub(r"(?<= )\[(-.*?)\]", r"\1", line), comments=True)
            yield [Path(program).name, *words[1 : words.index(">") if ">" in words else None]]
