"""The variables that lead each SDK to a gateway, and the upstreams that they stood for."""

import re
from collections.abc import Mapping, Set
from pathlib import Path
from urllib.parse import SplitResult

from paceline.gateway.config import blaming
from paceline.gateway.routes import split_base

# What each SDK uses when its variable is unset. None: there is no such place, or it falls back on another variable.
BASE_URLS = {
    "OPENAI_BASE_URL": "https://api.openai.com/v1",
    "OPENAI_API_BASE": None,
    "ANTHROPIC_BASE_URL": "https://api.anthropic.com",
    "AZURE_OPENAI_ENDPOINT": None,
    "CEREBRAS_BASE_URL": "https://api.cerebras.ai",
    "CO_API_URL": "https://api.cohere.com",
    "GOOGLE_GEMINI_BASE_URL": "https://generativelanguage.googleapis.com",
    "GROQ_BASE_URL": "https://api.groq.com",
    "TOGETHER_BASE_URL": None,  # its SDK spreads calls over several hosts until this is set
}
# Some libraries read one of these only while OPENAI_BASE_URL is unset.
_YIELD_TO_OPENAI = ("OPENAI_API_BASE", "AZURE_OPENAI_ENDPOINT")
DOTENV_FILES = (".env", ".env.local")


def set_by_dotenv(folder: Path) -> set[str]:
    """The base-URL variables that a program may load for itself."""
    texts = [path.read_text("utf-8-sig", "replace") for name in DOTENV_FILES if (path := folder / name).is_file()]
    return BASE_URLS.keys() & re.findall(
        r"^\s*(?:export\s+)?(\w+)\s*=[ \t\"']*[^\s\"']", "\n".join(texts), re.MULTILINE
    )


class Redirection:
    """A program's environment, with each base URL moved under a prefix of the gateway."""

    def __init__(self, environment: Mapping[str, str], loaded_later: Set[str] = frozenset()) -> None:
        self._environment = environment
        # A variable that we set would win over the program's own, and send a key that is meant for one host to another.
        self.left_alone = {variable for variable in loaded_later if not environment.get(variable)}
        usual = BASE_URLS | dict.fromkeys(self.left_alone)
        if any(environment.get(variable) or variable in self.left_alone for variable in _YIELD_TO_OPENAI):
            usual["OPENAI_BASE_URL"] = None
        self._bases: dict[str, SplitResult] = {}
        for variable, default in usual.items():
            if url := environment.get(variable) or default:
                with blaming(f"${variable}"):
                    self._bases[variable] = split_base(url)
        self.upstreams: dict[str, str] = {}  # by prefix; variables that name one server share it, and so its line
        for variable, base in self._bases.items():
            if _origin(base) not in self.upstreams.values():
                self.upstreams[variable.lower().replace("_", "-")] = _origin(base)

    def through(self, gateway_url: str) -> dict[str, str]:
        prefixes = {origin: prefix for prefix, origin in self.upstreams.items()}
        moved = {
            variable: f"{gateway_url}/{prefixes[_origin(base)]}{base.path}{base.query and f'?{base.query}'}"
            for variable, base in self._bases.items()
        }
        # A proxy could not reach our loopback, and must not see the key in the clear. The gateway itself still uses it.
        direct = self._environment.get("no_proxy") or self._environment.get("NO_PROXY")
        direct = direct if direct == "*" else ",".join(filter(None, [direct, "127.0.0.1"]))
        return {**self._environment, **moved, "no_proxy": direct, "NO_PROXY": direct, "PACELINE_URL": gateway_url}


def _origin(base: SplitResult) -> str:
    return f"{base.scheme}://{base.netloc}"
