"""How large a request body's prompt is, in the shape of any provider's API.

One typed decoding covers them all. Fields that are not named here are skipped, and attachments are never copied.
"""

import re
from contextlib import suppress

import msgspec
from msgspec import Raw, Struct

BYTES_PER_TOKEN = 4

_TURN_BYTES = 3 * BYTES_PER_TOKEN  # the marks between one message and the next
_IMAGE_TOKENS = 1000
_MOST_FILE_TOKENS = 100_000
_ABSENT = Raw()
_BASE64 = re.compile(rb"[A-Za-z0-9+/]{1000,}")
_HOSTED_TOOL = re.compile(
    rb'"type":\s*"(?:web_|x_search|file_search|code_|mcp|browser_search|image_generation)'
    rb'|"(?:google_?[sS]earch\w*|url_?[cC]ontext|code_?[eE]xecution|file_?[sS]earch|retrieval)":\s*\{'
)


class _Blob(Struct, gc=False):
    """Anthropic's `source`, Gemini's `inlineData`, or Cohere's `document`."""

    type: str | None = None
    media_type: str | None = None
    mime_type: str | None = None
    mimeType: str | None = None
    data: Raw = _ABSENT
    content: "str | list[_Part] | None" = None


class _Part(Struct, gc=False):
    """A message, or any part of one."""

    type: str | None = None
    text: str | None = None
    content: "str | list[str | _Part] | _Part | None" = None
    parts: "list[_Part] | _Part | None" = None
    output: "str | list[str | _Part] | _Part | None" = None
    thinking: "str | list[_Part] | None" = None
    message: str | None = None
    # Counted as the JSON that they are.
    tool_calls: Raw = _ABSENT
    input: Raw = _ABSENT
    arguments: Raw = _ABSENT
    functionCall: Raw = _ABSENT
    function_call: Raw = _ABSENT
    functionResponse: Raw = _ABSENT
    function_response: Raw = _ABSENT
    document: Raw = _ABSENT
    # Attachments.
    source: _Blob | str | None = None
    inlineData: _Blob | None = None
    inline_data: _Blob | None = None
    fileData: _Blob | None = None
    file_data: Raw = _ABSENT
    file: Raw = _ABSENT
    document_url: Raw = _ABSENT
    input_audio: Raw = _ABSENT
    encrypted_content: Raw = _ABSENT


_Content = str | list[str | int | _Part | list[int]] | _Part | None


class _Generation(Struct, gc=False):
    maxOutputTokens: float | None = None
    max_output_tokens: float | None = None
    candidateCount: float | None = None
    responseSchema: Raw = _ABSENT
    responseJsonSchema: Raw = _ABSENT


class Options(Struct, gc=False):
    """The fields of a body that are not its prompt."""

    model: str | None = None
    stream: bool | None = None
    speed: str | float | None = None
    max_tokens: float | None = None
    max_completion_tokens: float | None = None
    max_output_tokens: float | None = None
    n: float | None = None
    best_of: float | None = None
    generationConfig: _Generation | None = None
    generation_config: _Generation | None = None

    def output_bound(self) -> int | None:
        """The most that it may generate, over all its choices."""
        bound, choices = self.max_completion_tokens or self.max_tokens or self.max_output_tokens, self.best_of or self.n
        if config := self.generationConfig or self.generation_config:
            bound, choices = config.maxOutputTokens or config.max_output_tokens, config.candidateCount
        if not bound or not 1 <= bound < 1e9:
            return None
        return int(bound) * (int(choices) if choices and 1 <= choices < 1e4 else 1)


class _Body(Options, gc=False):
    messages: _Content = None
    system: _Content = None
    input: _Content = None
    instructions: _Content = None
    prompt: _Content = None
    contents: _Content = None
    systemInstruction: _Content = None
    system_instruction: _Content = None
    # Embeddings, reranking, and Cohere's first chat API.
    content: _Content = None
    requests: _Content = None
    instances: _Content = None
    inputs: _Content = None
    texts: _Content = None
    query: _Content = None
    message: _Content = None
    chat_history: _Content = None
    preamble: _Content = None
    documents: Raw = _ABSENT
    # Tools and output schemas.
    tools: Raw = _ABSENT
    functions: Raw = _ABSENT
    response_format: Raw = _ABSENT
    output_config: Raw = _ABSENT
    text: Raw = _ABSENT
    # Input that the provider holds or finds.
    previous_response_id: str | None = None
    previous_interaction_id: str | None = None
    cachedContent: str | None = None
    conversation: Raw = _ABSENT
    web_search_options: Raw = _ABSENT


_decode_body = msgspec.json.Decoder(_Body, strict=False).decode
_decode_options = msgspec.json.Decoder(Options, strict=False).decode
_decode_content = msgspec.json.Decoder(_Content).decode
_UNREADABLE = (msgspec.DecodeError, ValueError, RecursionError)


class Prompt(Struct, gc=False):
    """A running measure of a prompt. The fields mean what they do in `Request`."""

    characters: int = 0
    extra_bytes: int = 0  # beyond one for each character
    attached: int = 0
    tools: bool = False
    fetches: bool = False

    def tokens(self) -> int:
        return -(-(self.characters + self.extra_bytes) // BYTES_PER_TOKEN) + self.attached

    def add(self, content: object) -> None:
        if type(content) is str:
            self.characters += len(content)
            if not content.isascii():
                self.extra_bytes += len(content.encode()) - len(content)
        elif type(content) is _Part:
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
        escapes = text.count(b"\\u")
        self.add(text.decode(errors="replace"))
        self.characters -= min(len(text), 5 * escapes + text.count(b'": ') + text.count(b', "'))
        self.extra_bytes += 2 * escapes

    def _add_part(self, part: _Part) -> None:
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
        elif isinstance(blob := part.source or part.inlineData or part.inline_data or part.fileData, _Blob):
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


_ATTACHMENTS = {
    *("image_url", "input_image", "image", "computer_screenshot"),
    *("input_audio", "audio_url", "audio", "video_url", "video"),
    *("file", "input_file", "document_url", "document"),
}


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
        fields = _decode_body(body)
        return fields, _measure(fields)
    except _UNREADABLE:
        return _read_strange_body(body)


def _measure(body: _Body) -> Prompt:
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
    if type(turns) is list and type(turns[0]) is _Part:
        prompt.extra_bytes += (len(turns) - 1) * _TURN_BYTES
    if body.documents:
        prompt.add_json(body.documents)

    config = body.generationConfig or body.generation_config
    schema = body.response_format or body.output_config or body.text
    if config:
        schema = config.responseSchema or config.responseJsonSchema
    for definitions in (body.tools or body.functions, schema):
        if len(definitions) > len(b"null"):
            text = bytes(definitions)
            prompt.add_json(text)
            prompt.tools = True
            prompt.fetches |= bool(_HOSTED_TOOL.search(text))
    if body.previous_response_id or body.previous_interaction_id or body.cachedContent:
        prompt.fetches = True
    for setting in (body.conversation, body.web_search_options):
        if setting and bytes(setting) != b"null":
            prompt.fetches = True
    return prompt


def _read_strange_body(body: bytes) -> tuple[Options, Prompt]:
    """A body of a shape that is not known counts as text, apart from any long runs of base64."""
    try:
        options = _decode_options(body)
    except _UNREADABLE:
        options = Options()
    text, attachments = _BASE64.subn(b"", body)
    prompt = Prompt(attached=attachments * _IMAGE_TOKENS)
    prompt.add_json(text)
    return options, prompt


def tokens_in(value: object) -> int:
    """The uncalibrated tokens of a piece of a decoded body: a message, a block, a system prompt, or a list of tools."""
    text, prompt = msgspec.json.encode(value), Prompt()
    with suppress(*_UNREADABLE):
        prompt.add(_decode_content(text))
    if not (prompt.characters or prompt.attached) and value:
        prompt.add_json(text)
    return prompt.tokens()
