"""Reading a request as a provider would. It shares no code with the pacer's estimator, so each checks the other."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

Api = Literal["chat", "responses", "embeddings", "messages"]

PATHS: dict[str, Api] = {
    "/chat/completions": "chat",
    "/responses": "responses",
    "/embeddings": "embeddings",
    "/messages": "messages",
}
CHARACTERS_PER_TOKEN = 4
MEDIA_TOKENS = 765
MEDIA_TYPES = ("image", "image_url", "input_image", "input_audio", "input_file", "file", "document")
MAX_MARKS = 4
MAX_INPUTS = 2048
MAX_TOKENS_PER_INPUT = 8192
MAX_EMBEDDED_TOKENS = 300_000

Positive = Annotated[int, Meta(ge=1)]


class Body(Struct):
    """The fields that the sandbox reads, from all four APIs. Others are ignored."""

    model: str
    messages: list[dict[str, Any]] = []
    input: str | list[Any] = []
    system: str | list[dict[str, Any]] | None = None
    instructions: str | None = None
    tools: list[dict[str, Any]] | None = None
    cache_control: dict[str, Any] | None = None
    max_tokens: Positive | None = None
    max_completion_tokens: Positive | None = None
    max_output_tokens: Positive | None = None
    n: Annotated[int, Meta(ge=1, le=128)] | None = None
    stream: bool | None = None
    stream_options: dict[str, Any] | None = None
    dimensions: Annotated[int, Meta(ge=1, le=4096)] | None = None
    encoding_format: Literal["float", "base64"] | None = None


class Block(Struct):
    """One piece of a prompt, or one input to embed."""

    role: str
    text: str
    tokens: int
    marked: bool = False  # with `cache_control`


class Call(Struct):
    api: Api
    body: Body
    blocks: list[Block]
    prompt: int
    max_tokens: int | None  # for each choice
    choices: int
    output: int  # what each choice will really produce
    cached: int = 0
    cache_written: int = 0


def api_at(path: str) -> Api | None:
    """Only the end of the path counts, so any provider's base path will do."""
    return next((api for ending, api in PATHS.items() if path.endswith(ending)), None)


def read_call(api: Api, raw: bytes, output_tokens: int) -> Call:
    """Raises ValueError, saying why, for a request that a provider would answer with a 400."""
    body = msgspec.json.decode(raw, type=Body)
    if api == "embeddings":
        inputs = _inputs(body.input)
        return Call(api, body, inputs, sum(block.tokens for block in inputs), 0, 1, 0)
    turns = body.input if api == "responses" else body.messages
    if not turns:
        raise ValueError(f"'{'input' if api == 'responses' else 'messages'}' must not be empty.")
    blocks = [_block("tools", tool) for tool in body.tools or ()]
    blocks += _blocks("system", body.system or body.instructions)
    for turn in [turns] if isinstance(turns, str) else turns:
        if isinstance(turn, dict) and "role" in turn:
            blocks += _blocks(str(turn["role"]), turn.get("content"))
            blocks += _blocks("tool_calls", turn.get("tool_calls"))
        else:
            blocks.append(_block("user", turn))
    if body.cache_control and blocks:
        blocks[-1].marked = True
    if api == "messages" and sum(block.marked for block in blocks) > MAX_MARKS:
        raise ValueError(f"At most {MAX_MARKS} blocks may have cache_control.")
    bound = body.max_completion_tokens or body.max_output_tokens or body.max_tokens
    output = min(output_tokens, bound or output_tokens)
    return Call(api, body, blocks, sum(block.tokens for block in blocks), bound, body.n or 1, output)


def _blocks(role: str, content: Any) -> list[Block]:
    parts = content if isinstance(content, list) else [content] if content else []
    return [_block(role, part) for part in parts]


def _block(role: str, part: Any) -> Block:
    fields = dict(part) if isinstance(part, dict) else {"text": part}
    marked = bool(fields.pop("cache_control", None))
    text = fields["text"] if isinstance(fields.get("text"), str) else msgspec.json.encode(fields).decode()
    tokens = MEDIA_TOKENS if fields.get("type") in MEDIA_TYPES else -(-len(text) // CHARACTERS_PER_TOKEN)
    return Block(role, text, tokens, marked)


def _inputs(given: str | list[Any]) -> list[Block]:
    several = given if isinstance(given, list) and given and not isinstance(given[0], int) else [given]
    if len(several) > MAX_INPUTS:
        raise ValueError(f"'input' may hold at most {MAX_INPUTS} items.")
    inputs = []
    for index, one in enumerate(several):
        if not one or not isinstance(one, str | list):
            raise ValueError(f"'input[{index}]' must be a string or a list of tokens, and not empty.")
        inputs.append(_block("input", one) if isinstance(one, str) else Block("input", str(one), len(one)))
        if inputs[-1].tokens > MAX_TOKENS_PER_INPUT:
            raise ValueError(f"'input[{index}]' is over this model's context length of {MAX_TOKENS_PER_INPUT} tokens.")
    if sum(block.tokens for block in inputs) > MAX_EMBEDDED_TOKENS:
        raise ValueError(f"One request may embed at most {MAX_EMBEDDED_TOKENS} tokens.")
    return inputs
