"""What statuses, codes and phrases mean. Codes and messages are matched as lower-case words (see `glossary`)."""

import re
from typing import NamedTuple

from paceline.errors import Kind
from paceline.quota import DAY


class Rule(NamedTuple):
    kind: Kind
    says: str  # the evidence, in our own words: a message may hold a key or a prompt, so it is never quoted
    pattern: str


def first(rules: list[Rule], text: str) -> Rule | None:
    return next((rule for rule in rules if re.search(rule.pattern, text, re.MULTILINE)), None)


# A status that is a refusal whatever the body says, and its kind if nothing else tells.
STATUSES: dict[int, Kind] = {
    402: "out_of_credit",
    420: "unknown_rate",
    429: "unknown_rate",
    456: "period_cap",
    498: "overloaded",
    503: "overloaded",
    529: "overloaded",
}

# Codes that settle the matter, under any status.
CODES = [
    Rule("concurrency", "credit is held by calls in flight", r"in flight budget"),
    Rule("too_large", "this call alone is over the budget", r"weight exceeds budget|^tokens limit reached"),
    Rule(
        "out_of_credit",
        "a balance or a spend limit",
        r"(?:balance|credits?) (?:exhausted|depleted|error|too low)|spend(?:ing)? (?:limit|cap)|budget exceeded|arrear"
        r"|(?:insufficient|no|out of|not enough) (?:balance|credit|fund)|^billing (?:not active|error|hard limit)"
        r"|blocked api access"
        r"|organization usage limit|exceeded current quota|insufficient user quota|payment required|account overdue",
    ),
    Rule(
        "overloaded",
        "the provider is short of capacity",
        r"overload|capacity (?:exceeded|exhausted)|^no capacity|queue (?:exceeded|full)"
        r"|serv(?:er|ice) (?:is )?(?:too )?busy",
    ),
    Rule(
        "concurrency",
        "too many calls in flight",
        r"concurren\w+ (?:\w+ )?(?:limit|exceed)|too many (?:concurrent|streams)",
    ),
]

# Codes that prove a refusal, but that providers use loosely: the headers and the message may know better.
LOOSE_CODES = [
    Rule("out_of_credit", "the quota is insufficient", r"^insufficient quota"),
    Rule(
        "period_cap",
        "an allowance is spent",
        r"usage limit (?:reached|exceeded|error)|(?:daily|monthly) (?:limit|quota)|free tier only|^token quota reached",
    ),
    Rule("tokens_rate", "a limit on tokens", r"^tokens$|token (?:quota exceeded|limited|rate)|too many tokens error"),
    Rule("requests_rate", "a limit on requests", r"^requests$|request (?:quota exceeded|limited|rate)|^limit requests"),
    Rule(
        "unknown_rate",
        "a rate limit",
        r"^rate ?limit$|rate ?limit(?:ed| exceeded| reached| error| exception)|throttl(?:ed|ing)|too many requests"
        r"|resource exhausted|quota (?:exceeded|exhausted)|^slow down|request limit exceeded",
    ),
]

NO_ACCESS = Rule(
    "not_a_limit",
    "a key or a permission is at fault",
    r"(?:invalid|incorrect|missing|expired) (?:x.)?(?:api.key|token|credential|auth)|key (?:is )?(?:not valid|invalid)"
    r"|bad credentials|not accessible|(?:not have|no|lacks?|include) (?:permission|access)"
    r"|must have \w+ (?:rights|access)",
)

CARD_DECLINED = Rule("not_a_limit", "a payment that the call asked for was declined", r"^card (?:error|declined)$")

# Errors that are easily taken for limits. Unless the status or a code is a refusal's, these end the matter.
LOOKALIKES = [
    Rule(
        "not_a_limit",
        "the prompt does not fit the model's context, which is no quota",
        r"context (?:length|window|size|limit)|(?:prompt|input) is too long|input token count.{0,20} exceeds"
        r"|size limit exceeded|model(?:'s)? (?:max\w{0,4} )?token limit|tokens? per request",
    ),
    NO_ACCESS,
    Rule(
        "not_a_limit", "a store is full, which no pace cures", r"(?:storage|disk|files?|stores?|memory) (?:quota|limit)"
    ),
    Rule(
        "not_a_limit",
        "the request itself is at fault",
        r"(?:invalid|unknown|unrecognized|unsupported|unexpected|missing) (?:\w+ )?"
        r"(?:value|param|field|argument:|propert|schema|json|prompt)"
        r"|validation (?:error|failed)|does not exist|not found|content (?:policy|filter)"
        r"|must be (?:an?|between|less|at) ",
    ),
    Rule(
        "not_a_limit",
        "the server failed, and the call may have run",
        r"\b(?:while|could not|failed to|unable to) (?:check|read|load|updat|fetch|record|pars)"
        r"|reset before headers"
        r"|deadline exceeded|timed out|(?:quota|rate limit\w{0,3}) (?:service|server|store|backend|config)",
    ),
]

# Phrases that state the cause outright, even under a status such as 400 or 403.
CAUSES = [
    Rule(
        "out_of_credit",
        "the balance is spent",
        r"(?:insufficient|not enough|out of|no remaining|no more|n't have any|not have enough) (?:\w+ ){0,2}"
        r"(?:balance|credit|fund)"
        r"|(?:balance|credits?|funds) (?:\w+ ){0,3}"
        r"(?:too low|insufficient|depleted|exhausted|not enough|run out|used up)"
        r"|(?:used all|exhausted|exceeded|depleted) (?:\w+ ){0,5}(?:credits|balance)|requires more credits"
        r"|in arrears|credits? (?:remaining|left|available).{0,30}\b(?:requir|need)"
        r"|\b(?:no|0) credits|positive balance|overdue (?:payment|balance)|in good standing|unpaid invoice"
        r"|credit limit (?:exceeded|reached)|trial (?:period )?(?:has )?(?:expired|ended)",
    ),
    Rule(
        "out_of_credit",
        "a spend limit is reached",
        r"(?:reach\w{2,3}|exceed\w{0,3}|hit) (?:\w+ ){0,5}"
        r"(?:(?:spend(?:ing)?|billing|cost) (?:hard )?(?:limit|cap)|budget)"
        r"|(?:(?:spend(?:ing)?|billing|cost) (?:hard )?(?:limit|cap)|budget) (?:\w+ ){0,3}(?:reached|exceeded)"
        r"|key limit exceeded|over budget",
    ),
    Rule("period_cap", "the usage limit that the account set is reached", r"reached your specified"),
    Rule(
        "period_cap",
        "an allowance is spent",
        r"\bout of (?:\w+ ){0,2}(?:quota|usage)|account has run out of|exceeded (?:\w+ ){0,8}free trial\W*$",
    ),
    Rule(
        "too_large",
        "this call alone is over a cap on tokens",
        r"request (?:body )?too large for|(?:single|one) request.{0,40}exceeds.{0,40}per m",
    ),
    Rule(
        "overloaded",
        "the provider is short of capacity",
        r"\boverloaded\b|(?:high|heavy) (?:demand|traffic|load)|peak load"
        r"|(?:\bat|over|\bno|insufficient|out of) (?:\w+ )?capacity"
        r"|capacity (?:\w+ )?exceeded|(?:servers?|service|system|model) (?:is |are )?(?:\w+ )?busy"
        r"|rate limited upstream"
        r"|queue is full|temporarily unable to",
    ),
]

CONCURRENCY = Rule(
    "concurrency",
    "too many calls in flight",
    r"concurren|simultaneous|parallel requests?|in flight|too many (?:open |active |pending )(?:connections|requests)",
)

# Phrases that prove a refusal without saying which. They say that a limit was hit, not only that one exists.
_LIMIT = r"(?:rate limits?|quota|(?:usage|requests?|tokens?|concurrency|per \w{1,6}) (?:\w+ )?limits?)"
_HIT = r"(?:exceeded|reached|exhausted|hit|used up|trigger(?:ed)?)"
REFUSED = Rule(
    "unknown_rate",
    "a limit was hit",
    rf"{_LIMIT} (?:\w+ ){{0,3}}{_HIT}|(?:{_HIT}|would exceed|exceeds) (?:\S{{1,20}} ){{0,5}}{_LIMIT}"
    r"|too many (?:concurrent )?requests|(?:been|being|are|was|is) (?:rate limited|throttled)|abuse detection"
    r"|^rate (?:limited|exceeded|limit$)|requests (?:are )?too frequent|resource (?:has been )?exhausted"
    r"|too many tokens(?:,| per)|due to (?:\w+ )?rate limit|hit your (?:\w+ )?limit|used up your"
    rf"|{_HIT} (?:\w+ ){{0,4}}(?:max(?:imum)?|limit of) (?:[0-9]+ )?(?:requests|tokens) per (?!request)",
)

# Too weak to overrule a status, but enough for a message that was pasted without one and that names a limit.
COMPLAINT = Rule("unknown_rate", "a limit was hit", r"exceed|reached|too many|used up|limited to|reduced|usage of")

# Phrases that only lean one way, for when nothing else tells.
HINTS = [
    Rule(
        "out_of_credit",
        "it asks for payment",
        r"check your plan and billing|\brecharge\b|top up|purchase (?:more )?credits",
    ),
    Rule(
        "period_cap",
        "an allowance is spent",
        r"(?:usage|session) limit|resets (?:at )?(?:[0-9:]{1,5} ?[ap]m|midnight)"
        r"|(?:quota|allowance|allocation) (?:\S+ ){0,4}used up|used up (?:\w+ ){0,3}(?:quota|allo[cw])"
        r"|(?:free|trial|plan) (?:\w+ )?(?:quota|allowance|tier) (?:\w+ ){0,4}(?:exhausted|exceeded|reached)",
    ),
    Rule(
        "requests_rate",
        "calls come too fast",
        r"too (?:frequent|quickly|fast)|high frequency|too many requests, please wait before",
    ),
]

# The time zone of each window that a provider documents as following the calendar.
CALENDARS = {("gemini", DAY): "America/Los_Angeles", ("openrouter", DAY): "UTC"}

# Words that give a provider away, for a paste or a proxy that does not name it.
SIGNATURES = {
    "gemini": r"generativelanguage\.googleapis|generate requests per day",
    "openrouter": r"free models per|openrouter free tier",
}
