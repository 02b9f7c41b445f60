"""Where each family of SDKs keeps its HTTP client. They are told apart by shape, so none of them is imported.

Most SDKs stop at `x-should-retry: false`. Those of Cohere, Mistral and Google would retry a call that was given up,
some after sleeping until tomorrow, but they let their own errors through.
"""

import sys
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from paceline.clients.http_clients import Pacing, library_of, pace_in_place, paced_view
from paceline.errors import InputError

SUPPORTED = "openai, anthropic, groq, cerebras, together, cohere, mistralai, google-genai, httpx and httpx2"


def installer_for(client: object) -> Callable[[Any, Pacing], object]:
    if library_of(client):
        return pace_in_place
    held = {} if isinstance(client, type) else getattr(client, "__dict__", {})
    if library_of(held.get("_client")) and hasattr(client, "with_options"):
        return _pace_stainless
    if "sdk_configuration" in held and _made_by(client, "mistralai"):
        return _pace_mistral
    if "_client_wrapper" in held and _made_by(client, "cohere"):
        return _pace_cohere
    if "_api_client" in held and _made_by(client, "google.genai"):
        return _pace_genai
    given = f"the class {client.__name__}" if isinstance(client, type) else f"a {type(client).__qualname__}"
    raise InputError(
        f"Cannot pace {given}. pace() takes a client, as in pace(OpenAI()), from a recent release of: {SUPPORTED}. "
        "For a framework, pace the client inside it. For anything else, use a Limiter or `paceline serve`."
    )


def _made_by(client: object, package: str) -> bool:
    return any(kind.__module__.startswith(f"{package}.") for kind in type(client).__mro__)


def _pace_stainless(client: Any, pacing: Pacing) -> None:
    """OpenAI, Anthropic, Groq, Cerebras and Together, whose SDKs come from one generator."""

    def copy(**options: Any) -> Any:  # it may be given another HTTP client
        twin = type(client).with_options(client, **options)
        _pace_stainless(twin, pacing)
        return twin

    client._client = paced_view(client._client, pacing)
    client.copy = client.with_options = copy


def _pace_mistral(client: Any, pacing: Pacing) -> None:
    settings, pacing = client.sdk_configuration, replace(pacing, give_up=_raise_as_mistral)
    views = {name: paced_view(http, pacing) for name in ("client", "async_client") if (http := getattr(settings, name))}
    vars(settings).update(views)


def _raise_as_mistral(response: Any) -> None:
    if errors := sys.modules.get("mistralai.client.errors"):  # since version 2
        raise errors.SDKError("API error occurred", response)


def _pace_cohere(client: Any, pacing: Pacing) -> None:
    sender = client._client_wrapper.httpx_client
    sender.httpx_client = paced_view(sender.httpx_client, replace(pacing, give_up=_raise_as_cohere))


def _raise_as_cohere(response: Any) -> None:
    from cohere.errors import ServiceUnavailableError, TooManyRequestsError

    try:
        details = response.json()
    except ValueError:
        details = response.text
    error = (TooManyRequestsError if response.status_code == 429 else ServiceUnavailableError)(details)
    error.headers = dict(response.headers)  # older releases take no such argument
    raise error


def _pace_genai(client: Any, pacing: Pacing) -> None:
    api, pacing = client._api_client, replace(pacing, give_up=_raise_as_genai)
    given = vars(api._http_options).get  # older releases lack some of these options, and some of these attributes
    aiohttp_only = (given("async_client_args") or {}).keys() - getattr(api, "_async_httpx_client_args", {}).keys()
    certificates = any(getattr(api, f"_use_google_auth_{way}", bool)() for way in ("sync", "async"))
    if certificates or (api._use_aiohttp() and (given("aiohttp_client") or aiohttp_only)):
        raise InputError(
            "Cannot pace this google-genai client, whose aiohttp or client-certificate settings httpx would not keep. "
            "Put those settings on HttpOptions(httpx_client=..., httpx_async_client=...) instead."
        )
    api._use_aiohttp = lambda: False
    for side in (client, getattr(client, "aio", client)):
        side._interactions = side._decisions = None  # made on first use, with the HTTP client of the time
    # Clients that the SDK made are its alone, and its sub-clients may already hold them.
    api._httpx_client = (paced_view if given("httpx_client") else pace_in_place)(api._httpx_client, pacing)
    outer = api._async_httpx_client
    api._async_httpx_client = (paced_view if given("httpx_async_client") else pace_in_place)(outer, pacing)
    if getattr(outer, "_per_loop", False):  # it sends through an inner client for each event loop
        outer._client_for_running_loop = lambda: pace_in_place(type(outer)._client_for_running_loop(outer), pacing)


def _raise_as_genai(response: Any) -> None:
    """Only these two APIs, which come from a generated SDK inside this one, retry unasked."""
    errors = sys.modules.get("google.genai._gaos.errors")
    if errors and any(api in response.url.path for api in ("/interactions", "/decisions")):
        raise errors.GenAiError(response.text, response)
