"""The pages of the manual, split into prose and shell blocks."""

import re

from support.program import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/**/*.md")])
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def text_of(page):
    return page.read_text(encoding="utf-8")


def prose_of(page):
    return BLOCK.sub("", text_of(page))


def shell_blocks(text):
    return [code for language, code in BLOCK.findall(text) if language == "sh"]
