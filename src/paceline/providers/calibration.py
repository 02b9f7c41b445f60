"""Predict a request's tokens from its size and from the usage that earlier calls reported.

Tokens are a straight line in the size of the text: the slope is the tokenizer's, and the intercept is the template
that the provider wraps around it. Tools bring a template of their own, so they have their own line. Input that cannot
be measured (attachments, search results) is learned apart, and never bends either line.
"""

from math import ceil, floor, sqrt

from msgspec import Struct, field

from paceline.providers.model import Request, Usage
from paceline.providers.prompts import BYTES_PER_TOKEN

# Slopes are tokens for each four bytes of text.
_SPARSE, _USUAL, _DENSE = 4 / 5, 1.05, 4 / 2.8
_STEEPEST = 4.0
_LARGEST_TEMPLATE = 2000
_FIRST_OUTPUT = 256
_SMALL = 100  # below this many tokens, a miss of a few says little about larger prompts
_REACH = 10  # how many times their own size samples can speak for

_MEMORY = 0.9  # the weight that the past keeps at each new sample
_ERROR_MEMORY = 0.95
_STIFFNESS = 0.01  # sizes must differ by about its square root before they say much about the slope
_LEAST_ERROR = 0.01


class _Line(Struct, array_like=True, gc=False):
    """A running least-squares fit of tokens to size. It minimises relative error, so small prompts count too."""

    weight: float = 0.0
    size: float = 0.0  # weighted means
    tokens: float = 0.0
    variance: float = 0.0  # weighted sums about the means
    covariance: float = 0.0
    slope: float = _USUAL
    doubt: float = 0.0  # how far off the slope may be
    error: float = 0.0  # the largest recent relative miss

    def at(self, size: float) -> float:
        return max(self.tokens + self.slope * (size - self.size), size * self.slope / 2)

    def bounds(self, size: float) -> tuple[float, float]:
        tokens, distance = self.at(size), abs(size - self.size)
        margin = distance * self.doubt + min(_LEAST_ERROR * tokens, 8 * distance)  # none at a size that was measured
        margin += self.error * max(tokens, _SMALL)
        # What passed for dense text in small prompts may have been a template. A large call must not fail on that.
        unproven = max(0.0, size - _REACH * self.size) * max(0.0, self.slope - self.doubt - _SPARSE) * self._guessed()
        return max(tokens - margin - unproven, min(tokens, size) / 2), tokens + margin

    def _guessed(self) -> float:
        """How much of the slope is guessed rather than fitted."""
        return _STIFFNESS / (self.variance + _STIFFNESS)

    def learn(self, size: float, tokens: int, templated: bool) -> None:
        if self.weight:
            expected = self.at(size)
            miss = (abs(tokens - expected) - abs(size - self.size) * self.doubt) / max(expected, _SMALL)
            self.error = min(1.0, max(miss, self.error * _ERROR_MEMORY))

        weight = 1 / tokens**2
        self.weight = self.weight * _MEMORY + weight
        step = size - self.size
        self.size += step * weight / self.weight
        self.tokens += (tokens - self.tokens) * weight / self.weight
        self.variance = self.variance * _MEMORY + weight * step * (size - self.size)
        self.covariance = self.covariance * _MEMORY + weight * step * (tokens - self.tokens)

        least, most = _likely_slopes(self.size, self.tokens, templated)
        fitted = (self.covariance + _STIFFNESS * (least + most) / 2) / (self.variance + _STIFFNESS)
        self.slope = min(_STEEPEST, max(1 / _STEEPEST, fitted))
        self.doubt = (most - least) / 2 * self._guessed()


def _likely_slopes(size: float, tokens: float, templated: bool) -> tuple[float, float]:
    """What prompts of one size say of the slope: tokens are in proportion, unless a template may be much of them."""
    ratio, beyond_dense = tokens / size, tokens - 1.05 * _DENSE * size
    if tokens < _SMALL or ratio > _STEEPEST:
        return _SPARSE, _DENSE
    if beyond_dense > _LARGEST_TEMPLATE or (beyond_dense <= 0 and not templated):
        return ratio, ratio
    return min(ratio, _SPARSE), ratio if ratio < 2.2 else _DENSE


class _Recent(Struct, array_like=True, gc=False):
    """The high side of a quantity's recent values."""

    mean: float | None = None
    variance: float = 0.0

    def high(self, default: float) -> float:
        return default if self.mean is None else self.mean + 1.5 * sqrt(self.variance)

    def learn(self, value: float) -> None:
        if self.mean is None:
            self.mean, self.variance = value, (value / 4) ** 2
        else:
            step = value - self.mean
            self.mean += step / 5
            self.variance += (step**2 - self.variance) / 5


class Calibration(Struct, array_like=True):
    """What one pool's calls have shown. It is a few numbers, kept in the ledger."""

    plain: _Line = field(default_factory=_Line)
    with_tools: _Line = field(default_factory=_Line)
    attachment_scale: _Recent = field(default_factory=_Recent)
    fetched: _Recent = field(default_factory=_Recent)
    output: _Recent = field(default_factory=_Recent)

    def predict(self, request: Request) -> tuple[int, int]:
        """The least and the most input tokens that the request is likely to have."""
        if not request.prompt:
            return 0, 0
        size, line = _text_size(request), self.with_tools if request.tools else self.plain
        if line.weight:
            low, high = line.bounds(size)
        else:
            template = request.metering.tool_template if request.tools else request.metering.template
            low, high = size * _SPARSE, size * _DENSE + template
        if request.attached:
            high += request.attached * self.attachment_scale.high(1.5)
        if request.fetches:
            high += self.fetched.high(0)
        return max(0, floor(low + 1e-6)), max(1, ceil(high - 1e-6))  # float noise must not cost a token

    def expected_output(self, request: Request) -> int:
        """What recent calls produced, on the high side, within the request's own bound."""
        expected = round(self.output.high(_FIRST_OUTPUT))
        return expected if request.max_tokens is None else min(expected, request.max_tokens)

    def learn(self, request: Request, usage: Usage | None) -> None:
        if usage is None:
            return
        if usage.output_tokens is not None and request.max_tokens != 0:
            self.output.learn(usage.output_tokens)
        if not usage.input_tokens or not request.prompt:
            return
        size, line = _text_size(request), self.with_tools if request.tools else self.plain
        beyond_text = max(0.0, usage.input_tokens - line.at(size))
        if request.fetches:
            self.fetched.learn(max(0.0, beyond_text - request.attached))
        elif request.attached > size / 20:
            self.attachment_scale.learn(min(50.0, beyond_text / request.attached))
        else:
            line.learn(size, usage.input_tokens, request.tools)


def _text_size(request: Request) -> float:
    return request.text_bytes / BYTES_PER_TOKEN or request.prompt - request.attached
