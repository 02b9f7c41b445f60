"""What requests and responses mean, provider by provider. No reader here raises, whatever it is given."""

from paceline.providers.accounts import named_account
from paceline.providers.catalog import PROVIDERS, Provider, provider_for
from paceline.providers.envelopes import error_body
from paceline.providers.limits import read_limits
from paceline.providers.prompts import tokens_in
from paceline.providers.requests import read_request
from paceline.providers.streams import StreamReader
from paceline.providers.usage import read_usage

__all__ = [
    "PROVIDERS",
    "Provider",
    "StreamReader",
    "error_body",
    "named_account",
    "provider_for",
    "read_limits",
    "read_request",
    "read_usage",
    "tokens_in",
]
