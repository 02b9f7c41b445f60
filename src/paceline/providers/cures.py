"""What each kind of refusal means, and its cure, in a line."""

from paceline.errors import Kind

MEANINGS: dict[Kind, str] = {
    "requests_rate": "Too many calls in a short window",
    "tokens_rate": "Too many tokens in a short window",
    "concurrency": "Too many calls in flight",
    "period_cap": "An hour's, day's or month's allowance is spent",
    "too_large": "This call alone exceeds a cap",
    "out_of_credit": "The balance or a spend limit is used up",
    "overloaded": "The provider is short of capacity; your quota is not the cause",
    "unknown_rate": "A limit was hit, but the response does not say which",
    "not_a_limit": "This is not a rate limit or a quota",
}

CURES: dict[Kind, str] = {
    "requests_rate": "Pace the calls, and put more work into each.",
    "tokens_rate": "Pace by tokens. Trim or cache the prompt, and lower max_tokens.",
    "concurrency": "Keep fewer calls in flight.",
    "period_cap": "Stop until the allowance resets, or move to another model or plan.",
    "too_large": "Shrink the prompt or max_tokens, or get a higher limit. Waiting never helps.",
    "out_of_credit": "Stop. Add credit, or raise the spend limit.",
    "overloaded": "Back off with jitter and try again. Lower no limit.",
    "unknown_rate": "Back off, and look for the limit in the headers or the provider's console.",
    "not_a_limit": "Fix what the error says. Pacing will not change it.",
}
