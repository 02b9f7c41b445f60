"""What a URL alone says about a call. The host is often a proxy, so the API is recognised by its path."""

import re
from functools import lru_cache
from urllib.parse import parse_qsl, unquote, urlsplit

from msgspec import Struct

from paceline.providers.accounts import plain_name
from paceline.providers.catalog import GENERIC, Provider, provider_for

# Endings that only a model's endpoint has.
_MODEL_ENDINGS = {
    "chat": r"/(chat|agents)/completions",
    "completions": r"/(v1|fim|deployments/[^/]+)/completions",
    "embeddings": r"/embeddings|:embedContent|:batchEmbedContents",
    "generate": r":generateContent|:streamGenerateContent",
    "messages": r"/anthropic/models/[^/]+(?<!count-tokens):(rawPredict|streamRawPredict)",
    "responses": r"/responses/compact",
    "images": r"/images/(generations|edits|variations)",
    "audio": r"/audio/(speech|transcriptions|translations)",
    "predict": r"/models/[^/]+(?<!count-tokens):(predict|predictLongRunning|rawPredict|streamRawPredict)",
}
# Endings that other APIs use too.
_COMMON_ENDINGS = {
    "messages": r"/messages",
    "responses": r"/responses",
    "completions": r"/(completions|complete|generate)",
    "chat": r"/chat",
    "embeddings": r"/embed",
    "rerank": r"/rerank",
    "classify": r"/(classify|classifications)",
    "moderations": r"/moderations",
    "interactions": r"/interactions",
    "ocr": r"/ocr",
    "videos": r"/videos(/generations)?",
}
_MODEL_PATH, _COMMON_PATH = (
    re.compile("|".join(f"(?P<{api}>{ending})$" for api, ending in endings.items()))
    for endings in (_MODEL_ENDINGS, _COMMON_ENDINGS)
)
_STORED_MESSAGES = re.compile(r"/threads/[^/]+/messages$")
_LLM_HOUSEKEEPING = re.compile(
    r"/v1(beta)?/models(/|$)|/openai/|/tcp_warming$|/count_tokens$|:countTokens$|/messages/batches|/fine_tuning/"
    r"|/responses/(resp_|input_tokens$)|/vector_stores"
)
_MODEL_IN_PATH = re.compile(r"/(?:models|tunedModels|endpoints)/([^/:]+):|/deployments/([^/]+)/")
_KEY_PARAMETERS = {"key", "api_key", "api-key", "apikey", "access_token", "token", "subscription-key"}
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}


class Route(Struct, frozen=True):
    provider: Provider
    host: str
    path: str
    api: str  # empty unless the path may be one that runs a model
    at_llm: bool  # the host or the path shows an LLM provider
    model: str
    account: str
    key: str
    stream: bool


@lru_cache(maxsize=512)
def read_route(url: str) -> Route:
    try:
        scheme, authority, path, query, _ = urlsplit(url)
    except ValueError:
        scheme = authority = path = query = ""
    login, _, host = authority.rpartition("@")
    host = host.lower().removesuffix(_DEFAULT_PORTS.get(scheme, ""))
    path = unquote(path).rstrip("/")
    provider = provider_for(host)

    model_api = _api_of(path, _MODEL_PATH)
    common_api = "" if _STORED_MESSAGES.search(path) else _api_of(path, _COMMON_PATH)
    may_run_models = provider.llm or provider is GENERIC
    model = _MODEL_IN_PATH.search(path)
    account = re.search(provider.account_in_url, host + path) if provider.account_in_url else None
    return Route(
        provider=provider,
        host=plain_name(host),
        path=path,
        api=(model_api or common_api) if may_run_models else "",
        at_llm=may_run_models and bool(provider.llm or model_api or _LLM_HOUSEKEEPING.search(path)),
        model=(model[1] or model[2]) if model else "",
        account=plain_name(account[1]) if account else "",
        key=next((value for name, value in parse_qsl(query) if name.lower() in _KEY_PARAMETERS), login),
        stream=":stream" in path,
    )


def _api_of(path: str, endings: re.Pattern[str]) -> str:
    ending = endings.search(path)
    return (ending.lastgroup or "") if ending else ""
