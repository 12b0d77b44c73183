"""Reading the dashboard's pages without a browser."""

import html
import json
import re

FOR_A_PERSON = {"accept": "text/html"}


def markup_of(client, path, section=None, status=200):
    response = client.get(path, headers=FOR_A_PERSON)
    assert response.status_code == status, response.text
    if section is None:
        return response.text
    start = re.search(rf'<(\w+)[^>]* id="{re.escape(section)}"', response.text)
    assert start, f"{path} has no {section}"
    depth, rest = 0, response.text[start.start() :]
    for tag in re.finditer(rf"<(/?){start[1]}\b[^>]*>", rest):
        if not (depth := depth + (-1 if tag[1] else 1)):
            return rest[: tag.end()]
    raise AssertionError(f"{section} is not closed")


def text_of(client, path, section=None, status=200):
    """Without the dialogs, unless the section is one."""
    markup = markup_of(client, path, section, status).removeprefix("<template")
    unseen = r"<title>.*?</title>|<template.*?</template>|<[^>]*>"
    markup = re.sub(r"</tspan><tspan[^>]*>", "", markup)
    return " ".join(html.unescape(re.sub(unseen, " ", markup, flags=re.DOTALL)).split())


def links_of(client, path, section):
    found = re.findall(r'href="([^"]*)"', markup_of(client, path, section))
    return [*map(html.unescape, found)]


def runs_at(client, path):
    return re.findall(r'<tr data-key="([0-9a-f-]{36})"', markup_of(client, path))


def buttons_of(client, path):
    return re.findall(r"data-open=[^>]*>([^<]*)<", markup_of(client, path))


def dialog_of(client, path, name):
    """Opens it now. The function that this gives confirms it, with these fields filled in."""
    markup = markup_of(client, path, f"dialog-{name}")
    url = html.unescape(re.search(r'data-command="([^"]*)"', markup)[1])
    hidden = re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', markup)
    fixed = {field: json.loads(html.unescape(value)) for field, value in hidden}
    return lambda **typed: client.post(url, json=fixed | typed, headers=FOR_A_PERSON)
