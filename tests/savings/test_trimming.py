from paceline.sandbox import Sandbox

HISTORY = [{"role": ("user", "assistant")[n % 2], "content": f"{n:400}"} for n in range(41)]


def test_a_long_conversation_is_sent_trimmed_and_the_reply_says_what_went(client):
    with Sandbox() as sandbox:
        paced = client(sandbox.url, trim=1000)
        long, short = (paced.run(paced.chat(messages=HISTORY[:length])) for length in (41, 3))
    kept = sandbox.requests[0].json["messages"]
    assert kept == HISTORY[-len(kept) :]
    assert 600 < long.json["usage"]["prompt_tokens"] <= 1000
    assert long.mark("trimmed") == f"messages={41 - len(kept)}, tokens={paced.tally.total().tokens}"
    assert (short.mark("trimmed"), sandbox.requests[1].json["messages"]) == (None, HISTORY[:3])


def test_a_prompt_that_cannot_fit_is_not_sent(virtual):
    paced = virtual(trim=50)
    answer = paced.run(paced.chat(messages=HISTORY))
    assert (answer.status, answer.failure.kind, paced.wire.seen) == (400, "too_large", [])
    assert "cannot be trimmed to 50 tokens" in answer.json["error"]["message"]


def test_a_model_that_counts_more_tokens_than_estimated_gets_less_from_then_on(client):
    with Sandbox() as sandbox:
        sandbox.reply_next(200, body={"usage": {"prompt_tokens": 1400, "completion_tokens": 1}})
        paced = client(sandbox.url, trim=1000)
        answers = [paced.run(paced.chat(messages=HISTORY)) for _ in range(2)]
    assert answers[1].json["usage"]["prompt_tokens"] <= 1000 / 1.4
