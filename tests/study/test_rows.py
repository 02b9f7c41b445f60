import json

import pytest

from paceline import InputError
from paceline.jobs import read_rows

TURNS = [{"role": "user", "content": "secret"}]
CHAT = json.dumps({"model": "m", "messages": TURNS}).encode()


@pytest.mark.parametrize(
    ("row", "url"),
    [
        ({"custom_id": "a", "method": "post", "url": "v1/rerank", "body": {"model": "m"}}, "/v1/rerank"),
        ({"custom_id": "a", "params": {"model": "m", "messages": TURNS}}, "/v1/messages"),
        ({"custom_id": "a", "model": "m", "messages": TURNS}, "/v1/chat/completions"),
        ({"model": "claude-x", "max_tokens": 5, "messages": TURNS}, "/v1/messages"),
        ({"model": "text-embedding-3-small", "input": "a"}, "/v1/embeddings"),
        ({"model": "gpt-5", "input": "a"}, "/v1/responses"),
        ({"model": "gemini-x", "contents": [{}]}, "/v1beta/models/gemini-x:generateContent"),
    ],
)
def test_a_row_finds_its_endpoint_and_keeps_its_id_out_of_the_body(jsonl, row, url):
    (found,) = read_rows(jsonl([row]))
    assert (found.method, found.url, found.custom_id) == ("POST", url, row.get("custom_id", "1"))
    assert "custom_id" not in json.loads(found.body)


def test_a_file_as_windows_saves_it_gives_the_same_rows(tmp_path):
    (file := tmp_path / "in.jsonl").write_bytes(b"\xef\xbb\xbf" + CHAT + b"\r\n \r\n" + CHAT)
    assert [(row.line, row.body) for row in read_rows(file)] == [(1, CHAT), (3, CHAT)]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (CHAT[:-2], "not valid JSON"),
        (CHAT + b"\r" + CHAT, "CR alone"),
        (b"[" + CHAT + b"]", "one JSON object"),
        (b'{"question": "secret"}', "not a request"),
        (b'{"input": "secret \xe9"}', "not UTF-8"),
        (b'{"custom_id": "1", "body": ' + CHAT + b"}", "already on line 1"),
        (b'{"url": "http://127.0.0.1:1/v1/x", "body": ' + CHAT + b"}", "cannot choose the host"),
        (b'{"url": "/v1/%2e%2e/x", "body": ' + CHAT + b"}", "plain path"),
        (b'{"input": ' + b"[" * 500 + b"]" * 500 + b"}", "nested"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_row_is_named_by_its_line_and_never_quoted(tmp_path, line, cause):
    (file := tmp_path / "in.jsonl").write_bytes(CHAT + b"\n" + line)
    with pytest.raises(InputError, match=f"in.jsonl, line 2: .*{cause}") as raised:
        list(read_rows(file))
    assert "secret" not in str(raised.value)
