"""The shape of a request body at any provider, as one typed decoding.

Fields that are not named here are skipped, and `Raw` ones are located but never copied.
"""

import msgspec
from msgspec import Raw, Struct

_ABSENT = Raw()


class Blob(Struct, gc=False):
    """Anthropic's `source`, Gemini's `inlineData`, or Cohere's `document`."""

    type: str | None = None
    media_type: str | None = None
    mime_type: str | None = None
    mimeType: str | None = None
    data: Raw = _ABSENT
    content: str | list[Part] | None = None


class Part(Struct, gc=False):
    """A message, or any part of one."""

    type: str | None = None
    text: str | None = None
    content: str | list[str | Part] | Part | None = None
    parts: list[Part] | Part | None = None
    output: str | list[str | Part] | Part | None = None
    thinking: str | list[Part] | None = None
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
    source: Blob | str | None = None
    inlineData: Blob | None = None
    inline_data: Blob | None = None
    fileData: Blob | None = None
    file_data: Raw = _ABSENT
    file: Raw = _ABSENT
    document_url: Raw = _ABSENT
    input_audio: Raw = _ABSENT
    encrypted_content: Raw = _ABSENT


Content = str | list[str | int | Part | list[int]] | Part | None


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


class Body(Options, gc=False):
    messages: Content = None
    system: Content = None
    input: Content = None
    instructions: Content = None
    prompt: Content = None
    contents: Content = None
    systemInstruction: Content = None
    system_instruction: Content = None
    # Embeddings, reranking, and Cohere's first chat API.
    content: Content = None
    requests: Content = None
    instances: Content = None
    inputs: Content = None
    texts: Content = None
    query: Content = None
    message: Content = None
    chat_history: Content = None
    preamble: Content = None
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


decode_body = msgspec.json.Decoder(Body, strict=False).decode
decode_options = msgspec.json.Decoder(Options, strict=False).decode
decode_content = msgspec.json.Decoder(Content).decode
UNREADABLE = (msgspec.DecodeError, ValueError, RecursionError)
