"""What calls are predicted to cost, and what they are charged."""

import random

import msgspec
import pytest

from paceline.providers.calibration import Calibration
from paceline.providers.charging import final, upfront
from paceline.providers.model import Metering, Request, Usage
from paceline.quota import Cost


def call(characters=400, attached=0, **fields):
    sizes = {"prompt": -(-characters // 4) + attached, "characters": characters, "text_bytes": characters}
    return Request("generic", "host", "account", "m", "m", "chat", attached=attached, **sizes, **fields)


def taught(*samples):
    calibration = Calibration()
    for request, tokens in samples:
        calibration.learn(request, Usage(tokens, 10))
    return calibration


@pytest.mark.parametrize(
    ("rule", "max_tokens", "at_first", "in_the_end"),
    [
        ("refund", 500, 610, 150),
        ("refund", None, 110, 150),
        ("sum", 500, 610, 620),
        ("sum", None, 110, 150),
        ("larger", 500, 500, 500),
        ("larger", 50, 100, 100),
        ("larger", None, 100, 130),
        ("after", 500, 110, 150),
        ("input", 500, 110, 120),
    ],
)
def test_each_rule(rule, max_tokens, at_first, in_the_end):
    request = call(max_tokens=max_tokens)
    assert upfront(rule, request, 110).tokens == at_first
    assert final(rule, request, 110, Usage(120, 30)).tokens == in_the_end
    assert final(rule, request, 110, None) == final(rule, request, 110, Usage()) == upfront(rule, request, 110)


def test_a_guess_at_an_attachment_cannot_make_a_call_too_large():
    request = call(attached=50_000)
    assert upfront("larger", request, Calibration().predict(request)[0]).tokens == 100
    assert final("larger", request, 80, Usage(3100, 0)).tokens == 3100


def test_a_stream_that_was_cut_keeps_its_reserved_output():
    assert final("refund", call(max_tokens=500), 110, Usage(120)).tokens == 620
    assert final("after", call(max_tokens=500), 110, Usage(120)).tokens == 120


def test_cache_reads_count_unless_they_are_exempt():
    usage = Usage(120, 30, cached_tokens=100, cache_write_tokens=15)
    assert final("after", call(), 110, usage) == Cost(1, 150, 50, 120, 30)
    assert final("after", call(metering=Metering(cached_exempt=True)), 110, usage) == Cost(1, 50, 50, 20, 30)


@pytest.mark.parametrize(("max_tokens", "reserved"), [(None, 1000), (5000, 1000), (200, 200), (0, 0)])
def test_a_providers_own_output_bound(max_tokens, reserved):
    request = call(max_tokens=max_tokens, metering=Metering(default_max_tokens=1000))
    assert upfront("refund", request, 100).output_tokens == reserved


def test_uncalibrated_bounds_cover_sparse_and_dense_text():
    low, high = Calibration().predict(call(30_800))
    assert low == 30_800 / 5
    assert 11_000 <= high < 11_100


def test_a_providers_template_is_allowed_for_until_it_is_measured():
    request = call(tools=True, metering=Metering(tool_template=1500))
    assert Calibration().predict(request) == (80, 1643)
    assert taught((request, 300)).predict(request) == (300, 300)


@pytest.mark.parametrize("density", [2.8, 3.3, 4.0, 5.5])
def test_proportional_prompts_are_bounded_within_a_percent(density):
    for seed in range(20):
        rng, calibration = random.Random(seed), Calibration()
        sizes = [rng.randint(200, 20_000) for _ in range(30)]
        for number, tokens in enumerate(sizes):
            request = call(int(tokens * density))
            low, high = calibration.predict(request)
            if number:
                assert low <= tokens <= high <= 1.015 * tokens + 1
            if number and tokens < 10 * min(sizes[:number]):
                assert low >= 0.98 * tokens - 1
            calibration.learn(request, Usage(tokens, 10))


def test_a_size_that_was_measured_is_predicted_exactly():
    assert taught((call(66_000), 20_000)).predict(call(66_000)) == (20_000, 20_000)
    assert taught(*[(call(66_000), 20_000)] * 9).predict(call(66_000)) == (20_000, 20_000)


@pytest.mark.parametrize("template", [7, 60, 200, 500, 1400])
@pytest.mark.parametrize("first", [20, 600, 2000])
@pytest.mark.parametrize("tools", [False, True])
def test_a_template_is_not_multiplied_into_a_large_prompt(template, first, tools):
    calibration = taught((call(first, tools=tools), first // 4 + template))
    low, high = calibration.predict(call(400_000, tools=tools))
    assert low <= 100_000 + template <= high


def test_templates_with_and_without_tools_are_learned_from_noisy_traffic():
    rng, calibration, reserved, spent, covered = random.Random(1), Calibration(), 0, 0, 0
    for number in range(350):
        characters, tools = round(10 ** rng.uniform(2, 5)), rng.random() < 0.5
        tokens = round(characters / 3.5 * rng.gauss(1, 0.03)) + (550 if tools else 12)
        high = calibration.predict(call(characters, tools=tools))[1]
        if number >= 50:
            reserved, spent, covered = reserved + high, spent + tokens, covered + (tokens <= high)
        calibration.learn(call(characters, tools=tools), Usage(tokens, 10))
    assert covered >= 0.93 * 300
    assert reserved <= 1.1 * spent


@pytest.mark.parametrize("odd", [call(attached=1000), call(fetches=True)], ids=["image", "search"])
def test_input_that_cannot_be_measured_is_learned_apart(odd):
    calibration = taught((call(), 100), (odd, 25_000))
    assert calibration.predict(call()) == (100, 100)
    low, high = calibration.predict(odd)
    assert low == 100
    assert 25_000 <= high < 40_000


def test_expected_output_follows_recent_calls_on_the_high_side():
    calibration = Calibration()
    for output in [2000] * 10 + [80, 120] * 25:
        calibration.learn(call(), Usage(100, output))
    calibration.learn(call(), Usage(100, None))
    assert 120 <= calibration.expected_output(call()) <= 160
    assert calibration.expected_output(call(max_tokens=50)) == 50


def test_a_calibration_survives_storage_and_is_small():
    calibration = taught((call(), 130), (call(9000, tools=True), 3000))
    stored = msgspec.msgpack.encode(calibration)
    assert msgspec.msgpack.decode(stored, type=Calibration) == calibration
    assert len(stored) < 256
