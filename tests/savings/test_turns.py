"""Trimmed conversations stay valid. The checks here are the providers' rules, written apart from the code."""

import json
from itertools import count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from paceline.providers import read_request
from paceline.savings.turns import trim

texts = st.integers(1, 150).map(lambda words: "word " * words)
# A turn is the user's text, the number of parallel calls in each round of tools, whether the user speaks up in the
# middle of a round, and the answer.
turns = st.lists(
    st.tuples(texts, st.lists(st.integers(1, 3), max_size=3), st.booleans(), texts), min_size=1, max_size=12
)
limits = st.integers(1, 3000)


def chat(script):
    ids, messages = count(), [{"role": "system", "content": "Be brief."}]
    for question, rounds, reminder, answer in script:
        messages += [{"role": "developer", "content": "Remember."}] * reminder + [{"role": "user", "content": question}]
        for calls in ([f"call_{next(ids) % 4}" for _ in range(size)] for size in rounds):
            tool_calls = [{"id": id, "type": "function", "function": {"name": "f", "arguments": "{}"}} for id in calls]
            messages.append({"role": "assistant", "content": None, "tool_calls": tool_calls})
            messages += [{"role": "tool", "tool_call_id": id, "content": answer} for id in calls]
        messages.append({"role": "assistant", "content": answer})
    return {"model": "m", "messages": messages[:-1]}


def messages(script):
    ids, history = count(), []
    for question, rounds, speaks_up, answer in script:
        history.append({"role": "user", "content": question})
        for calls in ([f"toolu_{next(ids)}" for _ in range(size)] for size in rounds):
            uses = [{"type": "tool_use", "id": id, "name": "f", "input": {}} for id in calls]
            results = [{"type": "tool_result", "tool_use_id": id, "content": answer} for id in calls]
            history.append({"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm."}, *uses]})
            history.append({"role": "user", "content": results + [{"type": "text", "text": question}] * speaks_up})
        history.append({"role": "assistant", "content": answer})
    return {"model": "m", "system": "Be brief.", "messages": history[:-1]}


def responses(script):
    ids, items = count(), []
    for question, rounds, speaks_up, answer in script:
        items.append({"role": "user", "content": question})
        for calls in ([f"call_{next(ids)}" for _ in range(size)] for size in rounds):
            items += [{"type": "function_call", "call_id": id, "name": "f", "arguments": "{}"} for id in calls]
            items += [{"role": "user", "content": "Also this."}] * speaks_up
            items += [{"type": "function_call_output", "call_id": id, "output": answer} for id in calls]
        items.append({"role": "assistant", "content": answer})
    return {"model": "m", "instructions": "Be brief.", "input": items[:-1]}


def generate(script):
    contents = []
    for question, rounds, _, answer in script:
        contents.append({"role": "user", "parts": [{"text": question}]})
        for size in rounds:
            contents.append({"role": "model", "parts": [{"functionCall": {"name": "f"}}] * size})
            contents.append({"role": "user", "parts": [{"functionResponse": {"name": "f", "response": answer}}] * size})
        contents.append({"role": "model", "parts": [{"text": answer}]})
    return {"systemInstruction": {"parts": [{"text": "Be brief."}]}, "contents": contents[:-1]}


def check_chat(history):
    spoken = [message for message in history if message["role"] not in ("system", "developer")]
    assert spoken[0]["role"] == "user"
    unanswered = set()
    for message in spoken:
        if message["role"] == "tool":
            unanswered.remove(message["tool_call_id"])
        else:
            assert not unanswered
            unanswered = {call["id"] for call in message.get("tool_calls", ())}


def check_messages(history):
    assert [message["role"] for message in history] == (["user", "assistant"] * len(history))[: len(history)]
    asked = []
    for message in history:
        blocks = message["content"] if isinstance(message["content"], list) else []
        assert [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"] == asked
        asked = [block["id"] for block in blocks if block["type"] == "tool_use"]


def check_responses(items):
    assert items[0]["role"] == "user"
    calls, outputs = (
        [i["call_id"] for i in items if i.get("type") == f"function_call{end}"] for end in ("", "_output")
    )
    assert calls == outputs


def check_generate(contents):
    assert contents[0]["role"] == "user"
    assert "text" in contents[0]["parts"][0]


FORMATS = {
    "chat": (chat, "messages", check_chat),
    "messages": (messages, "messages", check_messages),
    "responses": (responses, "input", check_responses),
    "generate": (generate, "contents", check_generate),
}


def tokens(body):
    return read_request("POST", "https://api.openai.com/v1/chat/completions", {}, json.dumps(body).encode()).prompt


@pytest.mark.parametrize("api", FORMATS)
@settings(derandomize=True, deadline=None, max_examples=150)
@given(script=turns, limit=limits)
def test_a_trimmed_conversation_is_valid_and_fits_or_is_down_to_its_last_turn(api, script, limit):
    build, field, check = FORMATS[api]
    body = build(script)
    trimmed = trim(api, body, limit)
    kept = trimmed.body[field]

    check(kept)
    assert body == build(script)
    assert trimmed.body | {field: None} == body | {field: None}
    is_system = lambda message: message.get("role") in ("system", "developer")  # noqa: E731
    assert list(filter(is_system, kept)) == list(filter(is_system, body[field]))
    spoken, all_spoken = ([each for each in history if not is_system(each)] for history in (kept, body[field]))
    assert spoken == all_spoken[-len(spoken) :]
    last_turn = [each for each in build(script[-1:])[field] if not is_system(each)]
    assert len(spoken) >= len(last_turn)
    assert trimmed.tokens <= limit or len(spoken) == len(last_turn)
    assert trimmed.dropped_messages == len(body[field]) - len(kept)
    assert trimmed.tokens == pytest.approx(tokens(trimmed.body), rel=0.02, abs=2)
    if trimmed.tokens + trimmed.dropped_tokens <= limit:
        assert trimmed.body == body


def test_a_growing_conversation_keeps_its_first_message_for_many_turns():
    script = [(f"question {number} " * 10, [], False, "answer " * 20) for number in range(300)]
    trims = [trim("chat", chat(script[:length]), 4000) for length in range(100, 300)]
    firsts = {trimmed.body["messages"][1]["content"] for trimmed in trims}
    assert len(firsts) <= len(trims) / 10
    assert all(2800 <= trimmed.tokens <= 4000 for trimmed in trims)


@pytest.mark.parametrize(
    ("api", "body"), [("embeddings", {"input": "x" * 999}), ("responses", {"previous_response_id": "r", "input": []})]
)
def test_what_holds_no_whole_conversation_is_not_trimmed(api, body):
    assert trim(api, body, 5) is None
