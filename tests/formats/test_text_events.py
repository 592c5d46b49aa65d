"""An event that is only matched must leave the answer as parsing it would."""

import json
from random import Random

import pytest

from pdp.formats.answers import Answer
from pdp.formats.routes import route_of
from pdp.server.envoy.relays import UsageRelay

EVENTS = {
    "/v1/chat/completions": b'data: {"id":"c-1","object":"chat.completion.chunk","created":17,"model":"gpt-4o",'
    b'"service_tier":"default","system_fingerprint":null,"choices":[{"index":0,"delta":{"content":"%s"},'
    b'"logprobs":null,"finish_reason":null}],"usage":null,"obfuscation":"abc"}\n\n',
    "/v1/messages": b'event: content_block_delta\ndata: {"type":"content_block_delta","index":3,'
    b'"delta":{"type":"text_delta","text":"%s"}    }\n\n',
    "/v1/responses": b'event: response.output_text.delta\ndata: {"type":"response.output_text.delta",'
    b'"sequence_number":26,"item_id":"m","output_index":4,"content_index":0,"delta":"%s","logprobs":[]}\n\n',
}
TEXTS = [b"a few words, 12", b"", "Grüße 漢字".encode(), b"half \xe6\xbc", rb"a\nb", rb"\"", b"a\tb", b"x" * 5000]
INSERTS = [
    *(b'"usage":{"prompt_tokens":5,"input_tokens":5},', b'"usage":7,', b'"error":"no",', b'"type":"error",'),
    *(b'"delta":{"content":"more"},', b'"choices":null,', b'"x_groq":null,'),
    *(bytes([byte]) for byte in b'"\\{}[],: 0\r\n\xff'),
]


def read(path, chunks, matching):
    relay = UsageRelay(route_of("POST", path).reader, Answer(), hides_usage=True)
    if not matching:
        relay._only_text = None
    relay.begin(200, {"content-type": "text/event-stream"})
    return [relay.forward(chunk, False) for chunk in chunks], vars(relay.answer), relay.between_events


@pytest.mark.parametrize("path", EVENTS)
def test_the_usual_event_matches_with_or_without_spaces(path):
    event, pattern = EVENTS[path] % b"some text", route_of("POST", path).reader.only_text
    spaced = f"data: {json.dumps(json.loads(event.partition(b'data: ')[2]))}\n\n".encode()
    assert pattern.fullmatch(event)[1] == pattern.fullmatch(spaced)[1] == b"some text"


@pytest.mark.parametrize("path", EVENTS)
def test_matching_changes_nothing(path):
    random, usual = Random(1), EVENTS[path] % b"word"
    streams = [[EVENTS[path] % text] for text in TEXTS]
    for at in range(len(usual)):
        streams += [[usual[:at] + insert + usual[at:]] for insert in INSERTS]
        streams += [[usual[:at] + usual[at + random.randint(1, 9) :]], [usual[:at], usual]]
    for chunks in streams:
        assert read(path, [*chunks, usual], True) == read(path, [*chunks, usual], False), chunks
