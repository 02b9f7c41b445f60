"""What each API sends back, whole or as a stream. An answer echoes the start of the prompt's last block."""

import base64
import hashlib
import math
import re
import struct
from collections.abc import Iterator
from typing import Any

import msgspec

from paceline.quota import SECOND
from paceline.sandbox.calls import Call

type Json = dict[str, Any]

ECHOED_CHARACTERS = 60
DIMENSIONS = 16


def answer(call: Call, serial: int, now: int) -> Json:
    build = {"chat": _chat, "responses": _response, "messages": _message, "embeddings": _embeddings}[call.api]
    return build(call, serial, now // SECOND)


def events(call: Call, whole: Json) -> list[bytes]:
    """The same answer as server-sent events."""
    if call.api == "chat":
        chunks = [b"data: %s\n\n" % msgspec.json.encode(chunk) for chunk in _chat_chunks(call, whole)]
        return [*chunks, b"data: [DONE]\n\n"]
    named = _response_events(call, whole) if call.api == "responses" else _message_events(call, whole)
    return [b"event: %s\ndata: %s\n\n" % (event["type"].encode(), msgspec.json.encode(event)) for event in named]


def _text(call: Call) -> str:
    return "You said: " + (call.blocks[-1].text[:ECHOED_CHARACTERS] if call.blocks else "")


def _words(call: Call) -> list[str]:
    return re.findall(r"\S+\s*", _text(call))


def _chat(call: Call, serial: int, created: int) -> Json:
    output = call.output * call.choices
    choice = {"message": {"role": "assistant", "content": _text(call)}, "finish_reason": "stop"}
    return {
        "id": f"chatcmpl-{serial}",
        "object": "chat.completion",
        "created": created,
        "model": call.body.model,
        "system_fingerprint": "sandbox",
        "choices": [{"index": index, **choice} for index in range(call.choices)],
        "usage": {
            "prompt_tokens": call.prompt,
            "completion_tokens": output,
            "total_tokens": call.prompt + output,
            "prompt_tokens_details": {"cached_tokens": call.cached},
        },
    }


def _chat_chunks(call: Call, whole: Json) -> Iterator[Json]:
    head = whole | {"object": "chat.completion.chunk", "usage": None}
    deltas = [{"role": "assistant", "content": ""}, *({"content": word} for word in _words(call)), {}]
    for delta in deltas:
        for index in range(call.choices):
            yield head | {"choices": [{"index": index, "delta": delta, "finish_reason": None if delta else "stop"}]}
    if (call.body.stream_options or {}).get("include_usage"):
        yield head | {"choices": [], "usage": whole["usage"]}


def _response(call: Call, serial: int, created: int) -> Json:
    part = {"type": "output_text", "text": _text(call), "annotations": []}
    item = {"id": f"msg_{serial}", "type": "message", "role": "assistant", "status": "completed", "content": [part]}
    return {
        "id": f"resp_{serial}",
        "object": "response",
        "created_at": created,
        "model": call.body.model,
        "status": "completed",
        "output": [item],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": call.prompt,
            "input_tokens_details": {"cached_tokens": call.cached},
            "output_tokens": call.output,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": call.prompt + call.output,
        },
    }


def _response_events(call: Call, whole: Json) -> Iterator[Json]:
    for index, event in enumerate(_response_steps(call, whole)):
        yield event | {"sequence_number": index}


def _response_steps(call: Call, whole: Json) -> Iterator[Json]:
    item = whole["output"][0]
    part, place = item["content"][0], {"item_id": item["id"], "output_index": 0, "content_index": 0}
    yield {"type": "response.created", "response": whole | {"status": "in_progress", "output": [], "usage": None}}
    begun = item | {"status": "in_progress", "content": []}
    yield {"type": "response.output_item.added", "output_index": 0, "item": begun}
    yield {"type": "response.content_part.added", **place, "part": part | {"text": ""}}
    for word in _words(call):
        yield {"type": "response.output_text.delta", **place, "delta": word, "logprobs": []}
    yield {"type": "response.output_text.done", **place, "text": part["text"], "logprobs": []}
    yield {"type": "response.content_part.done", **place, "part": part}
    yield {"type": "response.output_item.done", "output_index": 0, "item": item}
    yield {"type": "response.completed", "response": whole}


def _message(call: Call, serial: int, created: int) -> Json:
    return {
        "id": f"msg_{serial}",
        "type": "message",
        "role": "assistant",
        "model": call.body.model,
        "content": [{"type": "text", "text": _text(call)}],
        "stop_reason": "end_turn",
        "stop_sequence": None,
        "usage": {
            "input_tokens": call.prompt - call.cached - call.cache_written,
            "cache_creation_input_tokens": call.cache_written,
            "cache_read_input_tokens": call.cached,
            "output_tokens": call.output,
        },
    }


def _message_events(call: Call, whole: Json) -> Iterator[Json]:
    begun: Json = whole | {"content": [], "stop_reason": None, "usage": whole["usage"] | {"output_tokens": 1}}
    yield {"type": "message_start", "message": begun}
    yield {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}
    for word in _words(call):
        yield {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": word}}
    yield {"type": "content_block_stop", "index": 0}
    ending = {"stop_reason": "end_turn", "stop_sequence": None}
    yield {"type": "message_delta", "delta": ending, "usage": {"output_tokens": call.output}}
    yield {"type": "message_stop"}


def _embeddings(call: Call, serial: int, created: int) -> Json:
    return {
        "object": "list",
        "model": call.body.model,
        "data": [
            {"object": "embedding", "index": index, "embedding": _vector(call, block.text)}
            for index, block in enumerate(call.blocks)
        ],
        "usage": {"prompt_tokens": call.prompt, "total_tokens": call.prompt},
    }


def _vector(call: Call, text: str) -> str | tuple[float, ...]:
    """A unit vector that depends on the model and the text alone, with the same 32-bit values in both formats."""
    size = call.body.dimensions or DIMENSIONS
    values = [byte - 127.5 for byte in hashlib.shake_128(f"{call.body.model}\n{text}".encode()).digest(size)]
    length = math.hypot(*values)
    packed = struct.pack(f"<{size}f", *(value / length for value in values))
    if call.body.encoding_format == "base64":
        return base64.b64encode(packed).decode()
    return struct.unpack(f"<{size}f", packed)
