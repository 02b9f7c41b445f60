"""Which limit a response is about: one classifier, for the live path and for `explain`.

`envelope` takes the body apart with the help of `literals`, `glossary` puts its words into plain English, `figures`
reads the caps and waits that they name, `facts` joins those with the headers, and `verdict` weighs it all against the
tables in `rules`.
"""

from paceline.providers.refusals.verdict import classify, refusal_inside

__all__ = ["classify", "refusal_inside"]
