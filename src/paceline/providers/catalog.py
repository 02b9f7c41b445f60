"""Every provider that Paceline knows, as data. To add one, add an entry here."""

from fnmatch import fnmatchcase
from functools import lru_cache

from msgspec import Struct

from paceline.providers.model import Metering
from paceline.quota import DAY, HOUR, MINUTE, SECOND, Mechanism

type Rewrites = tuple[tuple[str, str], ...]


class Provider(Struct, frozen=True):
    name: str
    title: str
    hosts: tuple[str, ...] = ()  # shell patterns
    base_url: str = ""  # what stands before the endpoint's path; empty where each customer has their own
    key_variable: str = ""
    base_url_variable: str = ""
    key_header: str = "authorization"  # which takes `Bearer KEY`; any other header takes the bare key
    llm: bool = True  # calls that run no model are free
    metering: Metering = Metering()

    account_in_url: str = ""  # a pattern over host and path, whose first group names the account
    groups: Rewrites = ()  # (pattern, replacement), applied in turn to a model's name to give its group
    pools_by_endpoint: bool = False  # only chat is counted model by model
    resources: Rewrites = ()  # (path pattern, group) at an API without models; the first match wins, and "" is free

    # What its headers leave unsaid, by the name of the reading. "*" stands for any other.
    windows: dict[str, int] = {}
    mechanisms: dict[str, Mechanism] = {}
    rounding: int = 0  # of the tokens that remain
    counts_this_call: bool = True
    zero_is_a_limit: bool = False  # elsewhere a limit of 0 is a placeholder
    shows_the_cap_that_was_hit: bool = False  # one set of headers speaks of different caps in turn

    tokens_by_the_second: bool = False  # its token limit is a minute's, divided by 60: one call may be larger
    sliced_requests: int = 0  # with no period stated, `remaining` may speak of one in this many slices of the window

    evidence: str = "documents"  # what this entry rests on


_RECORDED = "documents, recordings"
_REPORTED = "documents, public reports"
_CLAUDE_GROUPS = (
    (r"[-@](\d{8}|latest)$", ""),
    (r"^claude-opus-4-[5-8]$", "claude-opus-4.x"),
    (r"^claude-sonnet-4-[56]$", "claude-sonnet-4.x"),
)
_GEMINI_GROUPS = ((r"^(models|google)/", ""), (r"(?<=\d)(-[a-z-]+?)-(latest|\d{3}|preview(-\d+-\d+)?)$", r"\1"))

GENERIC = Provider("generic", "Any other API", llm=False, evidence="standards")

_KNOWN = (
    Provider(
        "openai",
        "OpenAI",
        hosts=("api.openai.com", "*.api.openai.com"),
        base_url="https://api.openai.com/v1",
        key_variable="OPENAI_API_KEY",
        base_url_variable="OPENAI_BASE_URL",
        metering=Metering("larger", refusals_count=True, tool_template=40),
        groups=((r"-\d{4}-\d\d-\d\d$", ""),),
        windows={"tokens": MINUTE, "project-tokens": MINUTE},  # requests are by the minute or by the day
        mechanisms={"*": "bucket"},
        evidence=_RECORDED,
    ),
    Provider(
        "anthropic",
        "Anthropic",
        hosts=("api.anthropic.com",),
        base_url="https://api.anthropic.com",
        key_variable="ANTHROPIC_API_KEY",
        base_url_variable="ANTHROPIC_BASE_URL",
        key_header="x-api-key",
        metering=Metering("after", cached_exempt=True),
        groups=_CLAUDE_GROUPS,
        windows={"*": MINUTE},
        mechanisms={"*": "bucket"},
        rounding=500,
        evidence=_RECORDED,
    ),
    Provider(
        "azure",
        "Azure OpenAI",
        hosts=("*.openai.azure.com", "*.services.ai.azure.com", "*.cognitiveservices.azure.com"),
        key_variable="AZURE_OPENAI_API_KEY",
        base_url_variable="AZURE_OPENAI_ENDPOINT",
        key_header="api-key",
        metering=Metering("sum", refusals_count=True, tool_template=120),
        account_in_url=r"^([^.]+)\.",
        windows={"tokens": MINUTE},
        sliced_requests=6,
        evidence=_RECORDED,
    ),
    Provider(
        "gemini",
        "Gemini API",
        hosts=("generativelanguage.googleapis.com",),
        base_url="https://generativelanguage.googleapis.com",
        key_variable="GEMINI_API_KEY",
        base_url_variable="GOOGLE_GEMINI_BASE_URL",
        key_header="x-goog-api-key",
        metering=Metering("input", tool_template=40),
        groups=_GEMINI_GROUPS,
        evidence=_RECORDED,
    ),
    Provider(
        "vertex",
        "Vertex AI",
        hosts=("aiplatform.googleapis.com", "*-aiplatform.googleapis.com", "aiplatform.*.rep.googleapis.com"),
        base_url="https://aiplatform.googleapis.com",
        key_variable="GOOGLE_API_KEY",
        base_url_variable="GOOGLE_VERTEX_BASE_URL",
        key_header="x-goog-api-key",
        account_in_url=r"/projects/([^/]+)/locations/",
        groups=_GEMINI_GROUPS,
    ),
    Provider(
        "groq",
        "Groq",
        hosts=("api.groq.com",),
        base_url="https://api.groq.com/openai/v1",
        key_variable="GROQ_API_KEY",
        base_url_variable="GROQ_BASE_URL",
        metering=Metering("refund", cached_exempt=True),
        windows={"requests": DAY, "tokens": MINUTE},
        mechanisms={"*": "bucket"},
        evidence=_REPORTED,
    ),
    Provider(
        "cerebras",
        "Cerebras",
        hosts=("api.cerebras.ai",),
        base_url="https://api.cerebras.ai/v1",
        key_variable="CEREBRAS_API_KEY",
        base_url_variable="CEREBRAS_BASE_URL",
        metering=Metering("refund", default_max_tokens=16_384),
        mechanisms={"*": "bucket"},
        evidence=_REPORTED,
    ),
    Provider(
        "sambanova",
        "SambaNova",
        hosts=("api.sambanova.ai",),
        base_url="https://api.sambanova.ai/v1",
        key_variable="SAMBANOVA_API_KEY",
        base_url_variable="SAMBA_NOVA_BASE_URL",
        windows={"requests": MINUTE},
        evidence=_REPORTED,
    ),
    Provider(
        "openrouter",
        "OpenRouter",
        hosts=("openrouter.ai", "*.openrouter.ai"),
        base_url="https://openrouter.ai/api/v1",
        key_variable="OPENROUTER_API_KEY",
        groups=((r"^.*:free$|^openrouter/free$", "free"),),
        shows_the_cap_that_was_hit=True,
        evidence=_RECORDED,
    ),
    Provider(
        "cohere",
        "Cohere",
        hosts=("api.cohere.com", "api.cohere.ai"),
        base_url="https://api.cohere.com",
        key_variable="CO_API_KEY",
        base_url_variable="CO_API_URL",
        metering=Metering(template=500, tool_template=1500),
        pools_by_endpoint=True,
        evidence=_RECORDED,
    ),
    Provider(
        "mistral",
        "Mistral",
        hosts=("api.mistral.ai", "api.*.mistral.ai", "codestral.mistral.ai"),
        base_url="https://api.mistral.ai/v1",
        key_variable="MISTRAL_API_KEY",
        metering=Metering(template=20, tool_template=40),
        zero_is_a_limit=True,
        evidence=_RECORDED,
    ),
    Provider(
        "together",
        "Together",
        hosts=("api.together.ai", "api.together.xyz"),
        base_url="https://api.together.ai/v1",
        key_variable="TOGETHER_API_KEY",
        base_url_variable="TOGETHER_BASE_URL",
        windows={"requests": SECOND},
        tokens_by_the_second=True,
        evidence=_REPORTED,
    ),
    Provider(
        "deepseek",
        "DeepSeek",
        hosts=("api.deepseek.com",),
        base_url="https://api.deepseek.com",
        key_variable="DEEPSEEK_API_KEY",
        metering=Metering(template=90, tool_template=250),
        evidence=_RECORDED,
    ),
    Provider(
        "fireworks",
        "Fireworks",
        hosts=("api.fireworks.ai",),
        base_url="https://api.fireworks.ai/inference/v1",
        key_variable="FIREWORKS_API_KEY",
        base_url_variable="FIREWORKS_BASE_URL",
        metering=Metering("after"),  # its output cap counts what was generated, and starts below a usual `max_tokens`
        windows={"*": MINUTE},  # its documents say a second, but the values seen are the minute's
    ),
    Provider(
        "xai",
        "xAI",
        hosts=("api.x.ai", "*.api.x.ai"),
        base_url="https://api.x.ai/v1",
        key_variable="XAI_API_KEY",
        metering=Metering(template=200, tool_template=250),
        windows={"*": MINUTE},
        counts_this_call=False,
        evidence=_RECORDED,
    ),
    Provider(
        "github",
        "GitHub REST",
        hosts=("api.github.com",),
        base_url="https://api.github.com",
        key_variable="GITHUB_TOKEN",
        base_url_variable="GITHUB_API_URL",
        llm=False,
        resources=(
            (r"^(/api/v3)?/rate_limit$", ""),
            (r"^(/api/v3)?/search/code$", "code_search"),
            (r"^(/api/v3)?/search/", "search"),
            (r"^(/api)?/graphql$", "graphql"),
            (r"", "core"),
        ),
        windows={"core": HOUR, "graphql": HOUR, "search": MINUTE, "code_search": MINUTE},
        mechanisms={"*": "fixed"},
        evidence=_REPORTED,
    ),
)

PROVIDERS = {provider.name: provider for provider in (*_KNOWN, GENERIC)}


@lru_cache(maxsize=256)
def provider_for(host: str) -> Provider:
    """The provider at a host, which may have a port; the generic one if it is not known."""
    name = host.lower().partition(":")[0].rstrip(".")
    return next((each for each in _KNOWN if any(fnmatchcase(name, pattern) for pattern in each.hosts)), GENERIC)
