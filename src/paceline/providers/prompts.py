"""How large a request's prompt is: its text, and a guess at what is not text."""

import re
from contextlib import suppress
from functools import lru_cache
from math import isqrt

import msgspec
from msgspec import Raw, Struct
from msgspec.json import format as format_json

from paceline.providers.bodies import UNREADABLE, Blob, Body, Options, Part, decode_body, decode_content, decode_options

BYTES_PER_TOKEN = 4

_TURN_BYTES = 3 * BYTES_PER_TOKEN  # the marks between one message and the next
_IMAGE_TOKENS = 1000
_MOST_FILE_TOKENS = 100_000
_LARGEST_REMEMBERED = 2**18
_ATTACHMENTS = {
    *("image_url", "input_image", "image", "computer_screenshot"),
    *("input_audio", "audio_url", "audio", "video_url", "video"),
    *("file", "input_file", "document_url", "document"),
}
_IDEOGRAPHS = re.compile("[\u2e80-\U0010ffff]+")  # Chinese, Japanese, Korean and emoji
_BASE64 = re.compile(rb'(?<=[",])[A-Za-z0-9+/]{1000,}')
_HOSTED_TOOL = re.compile(
    rb'"type":\s*"(?:web_|x_search|file_search|code_|mcp|browser_search|image_generation)'
    rb'|"(?:google_?[sS]earch\w*|url_?[cC]ontext|code_?[eE]xecution|file_?[sS]earch|retrieval)":\s*\{'
)


class Prompt(Struct, gc=False):
    """A running measure of a prompt. The fields mean what they do in `Request`."""

    characters: int = 0
    extra_bytes: int = 0  # what it weighs beyond one for each character
    attached: int = 0
    tools: bool = False
    fetches: bool = False

    def tokens(self) -> int:
        return -(-(self.characters + self.extra_bytes) // BYTES_PER_TOKEN) + self.attached

    def include(self, other: Prompt) -> None:
        self.characters += other.characters
        self.extra_bytes += other.extra_bytes
        self.attached += other.attached
        self.tools |= other.tools
        self.fetches |= other.fetches

    def add(self, content: object) -> None:
        if type(content) is str:
            self.characters += len(content)
            if not content.isascii():
                self.extra_bytes += _extra_weight(content)
        elif type(content) is Part:
            self._add_part(content)
        elif type(content) is list and content:
            if type(content[0]) is int:
                self.characters += len(content) * BYTES_PER_TOKEN  # token ids
            else:
                for each in content:
                    self.add(each)

    def add_json(self, raw: Raw | bytes) -> None:
        """Count JSON as a model is shown it: without padding, and with `\\u4e16` as one character."""
        text = bytes(raw)
        if text in (b"null", b"[]"):
            return
        if b"base64" in text or b"inline" in text:
            text, attachments = _BASE64.subn(b"", text)
            self.attached += attachments * _IMAGE_TOKENS
        with suppress(*UNREADABLE):
            text = msgspec.json.encode(msgspec.json.decode(text)) if b"\\u" in text else format_json(text, indent=-1)
        self.add(text.decode(errors="replace"))

    def _add_part(self, part: Part) -> None:
        if inner := part.content or part.text or part.parts or part.output or part.thinking or part.message:
            self.add(inner)
            if part.tool_calls:
                self.add_json(part.tool_calls)
        elif raw := (
            part.tool_calls
            or part.input
            or part.arguments
            or part.functionCall
            or part.function_call
            or part.functionResponse
            or part.function_response
            or part.document
        ):
            self.add_json(raw)
        elif isinstance(blob := part.source or part.inlineData or part.inline_data or part.fileData, Blob):
            if blob.type == "text":
                self.add_json(blob.data)
            elif blob.content:
                self.add(blob.content)
            else:
                kind = blob.media_type or blob.mimeType or blob.mime_type or part.type or ""
                self.attached += _attachment_tokens(kind, len(blob.data))
        elif part.type == "reasoning":
            self.attached += len(part.encrypted_content) // 10
        elif part.type in _ATTACHMENTS or part.file_data:
            data = part.file_data or part.file or part.document_url or part.input_audio
            self.attached += _attachment_tokens(part.type or "", len(data))


def _extra_weight(text: str) -> int:
    """Against an English letter, an ideograph takes three times the tokens, and any other letter a quarter more.

    Bytes of UTF-8 would not do: Hindi has over eight to a token. Long text is judged by a sample.
    """
    sample = text[:: isqrt(len(text)) // 8 | 1]
    foreign = len(sample) - len(sample.encode("ascii", "ignore"))
    ideographs = foreign and len(sample) - len(_IDEOGRAPHS.sub("", sample))
    return round((2 * ideographs + (foreign - ideographs) / 4) * len(text) / len(sample))


def _attachment_tokens(kind: str, encoded_size: int) -> int:
    """A rough guess, which calibration scales. Images are resized, so their size says nothing."""
    if "image" in kind or "screenshot" in kind:
        return _IMAGE_TOKENS
    if "audio" in kind or "video" in kind:
        return min(_MOST_FILE_TOKENS, encoded_size // 1000 + 200)
    if kind.startswith("text/") and encoded_size:
        return encoded_size * 3 // 4 // BYTES_PER_TOKEN
    return min(_MOST_FILE_TOKENS, encoded_size // 64 + _IMAGE_TOKENS)


def read_body(body: bytes) -> tuple[Options, Prompt]:
    """A JSON body's options and the measure of its prompt."""
    try:
        fields = decode_body(body)
        return fields, _measure(fields)
    except UNREADABLE:
        return _read_strange_body(body)


def _measure(body: Body) -> Prompt:
    prompt = Prompt()
    turns = body.messages or body.contents or body.input
    for content in (
        turns or body.prompt or body.texts or body.inputs or body.requests or body.instances or body.content,
        body.system or body.instructions or body.systemInstruction or body.system_instruction or body.preamble,
        body.query or body.message,
        body.chat_history,
    ):
        if content:
            prompt.add(content)
    if turns and type(turns) is list and type(turns[0]) is Part:
        prompt.extra_bytes += (len(turns) - 1) * _TURN_BYTES
    if body.documents:
        prompt.add_json(body.documents)

    config = body.generationConfig or body.generation_config
    schema = body.response_format or body.output_config or body.text
    if config:
        schema = config.responseSchema or config.responseJsonSchema
    if schema and b'"properties"' in bytes(schema):
        prompt.add_json(schema)
        prompt.tools = True
    if len(tools := body.tools or body.functions) > len(b"null"):
        definitions = bytes(tools)
        measure = _measure_tools if len(definitions) < _LARGEST_REMEMBERED else _measure_tools.__wrapped__
        prompt.include(measure(definitions))
    if body.previous_response_id or body.previous_interaction_id or body.cachedContent:
        prompt.fetches = True
    for setting in (body.conversation, body.web_search_options):
        if setting and bytes(setting) != b"null":
            prompt.fetches = True
    return prompt


@lru_cache(maxsize=32)
def _measure_tools(definitions: bytes) -> Prompt:
    """An agent sends the same tools with every call."""
    prompt = Prompt(tools=True, fetches=bool(_HOSTED_TOOL.search(definitions)))
    prompt.add_json(definitions)
    return prompt


def _read_strange_body(body: bytes) -> tuple[Options, Prompt]:
    """A body of a shape that is not known counts as the JSON that it is."""
    try:
        options = decode_options(body)
    except UNREADABLE:
        options = Options()
    prompt = Prompt()
    prompt.add_json(body)
    return options, prompt


def tokens_in(value: object) -> int:
    """The uncalibrated tokens of a piece of a decoded body: a message, a block, a system prompt, or a list of tools."""
    text, prompt = msgspec.json.encode(value), Prompt()
    with suppress(*UNREADABLE):
        prompt.add(decode_content(text))
    if not (prompt.characters or prompt.attached) and value:
        prompt.add_json(text)
    return prompt.tokens()
