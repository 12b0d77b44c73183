"""Exports of the first release, and of this one in both formats, as a file's bytes."""

import json
from unittest.mock import patch

import pytest
from formats import kept

from reins import ArgumentError
from reins.application.history import exports, imports
from reins.interfaces import json_text
from support.forgeries import forged

from .mutations import ODD_CBOR, as_json, reshaped


@pytest.fixture(scope="module")
def documents(corpus):
    with patch.object(exports, "MOST_BYTES_MADE_WHOLE", 0):
        with_deltas = [corpus.app.export(run_id) for run_id in (corpus.receipt.run_id, corpus.open)]
    assert [document["format"] for document in with_deltas] == [2, 2]
    saved = [release.read_json("exports.json.gz") for release in (kept.FIRST, kept.SECOND)]
    return *saved, with_deltas


def written_again(text):
    """With whole values, whichever format it had."""
    export = imports.read(json_text.parse(text, "here"))
    assert [*export.history.changes()]
    return exports.document(export.run, export.history.whole().events, export.definitions[1:])


def test_a_damaged_export_gives_the_same_run(fuzz, documents):
    def make(chance):
        original = chance.choice(chance.choice(documents))
        return as_json(chance, original), original

    def read(given):
        text, original = given
        assert written_again(text) == written_again(json.dumps(original).encode())

    fuzz(60, make, read, ArgumentError)


def test_an_export_whose_parts_agree_on_other_events_can_be_exported_again(fuzz, documents):
    def make(chance):
        def change(records):
            at = chance.randrange(len(records))
            records[at:] = reshaped(chance, records[at], ODD_CBOR), *records[at + 1 : at + 3]

        return json.dumps(forged(chance.choice(chance.choice(documents)), change)).encode()

    def read(text):
        document = written_again(text)
        try:
            assert written_again(json.dumps(document).encode()) == document
        except ArgumentError as error:
            raise AssertionError("Its own export is refused.") from error

    fuzz(60, make, read, ArgumentError)
