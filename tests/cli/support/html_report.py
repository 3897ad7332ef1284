"""Reads the pages that `megalith report` writes."""

import json
from html.parser import HTMLParser

import pytest


class Page(HTMLParser):
    """The elements of a page, each as its tag and attributes, its text, and its embedded runs."""

    def __init__(self, source):
        super().__init__()
        self.elements, self.text = [], []
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        if self.elements and self.elements[-1][1].get("id") == "runs" and data.strip():
            self.runs = json.loads(data, parse_constant=pytest.fail)
        else:
            self.text.append(data)
