"""Find the responses in what someone pasted: curl's output, headers, an error, a traceback or a log."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from paceline.diagnosis.response import Response, from_record
from paceline.providers import provider_for
from paceline.providers.refusals.envelope import MAX_BODY

MOST_ENTRIES = 300  # of a log's last entries that mention an error
MOST_HEADERS = 500

# Terminal colours, and curl's progress meter, which runs into whatever is printed next.
_TERMINAL = re.compile(
    r"\x1b\[[0-9;]{0,30}[A-Za-z]|(?: {1,9}[\d.]{1,6}[kM]?){8}(?: {1,2}[\d:-]{7,8}){3} {1,6}\d{1,6}k?"
)
_NAME_ABOVE_VALUE = re.compile(r"^([a-z]{1,20}-[a-z-]{1,60}|date):?\r?\n(?=\S)", re.I | re.M)  # a browser's tools
_MARGIN = re.compile(r"(?:[\w.-]{1,60} +\| | *\| |E {3}|< ?(?![\w!/?]+[ >]|[!/?])|< )?")  # compose, pytest, curl -v
_STAMP = re.compile(r"\[?(?:\d{4}[-/]\d\d[-/]\d\d[T ])?\d\d:\d\d:\d\d[\d.,]{0,10}(?:Z|[+-][\d:]{4,5})?\]? ?")
_STATUS_LINE = re.compile(r" *HTTP/[\d.]{1,3} (\d{3})\b")
_HEADER_LINE = re.compile(r" *([A-Za-z:][\w-]{0,80}):[ \t]*(.*)")
_PLAIN_HEADER = re.compile(r"[a-z][a-z-]*: |\w+-[\w-]+: |(?:Server|Connection|Vary|Via): ")
_PLAIN_NAMES = ("date", "server", "connection", "vary", "via", "ratelimit")
_ENTRY = re.compile(r"\[?(?:DEBUG|INFO|WARN|WARNING|ERROR|CRITICAL)\b|Traceback \(|During handling|The above exc")
_FRAME = re.compile(r"""\s*File ["~/<.\w].*(?:line \d+|:\d+, in)|Cell In ?\[|\S+\.py in |<ipython-input""")
_NOT_SAID = re.compile(r"\s+at \S|\s*(?:\$ )?curl -|\s+-(?:H|d|X|-\w[\w-]*) |[*>] (?!Quota)|[{}] \[\d+ bytes|```|\s*│")
_TROUBLE = re.compile(r"\b[45]\d\d\b|rror|ERROR|xception|[lL]imit|uota|hrottl|[rR]etry|verload|[^\x00-\x7f]")

# A header that bears on limits, wherever it stands and however it is quoted.
_HEADER = re.compile(
    r"""(?<![\w-])(date|(?:x-ms-)?retry-after(?:-ms)?|(?:x|anthropic|llm_provider)-[\w-]{0,30}?limit[\w-]{0,60}"""
    r"""|ratelimit-[a-z]{1,10})(?:\\?['"](?: ?=>|[:,])|[:=\t])[ \t]*\[?b?\\?['"]?"""
    r"""([A-Z][a-z]{2}, [\w :]{20} GMT|[\w.:+;=-]{1,64})""",
    re.IGNORECASE,
)
_STATUS = re.compile(
    r"""(?:HTTP/[\d.]+|\b(?:http|status|code|\w*error|\w*exception|\w*exhausted|response|returned)|[a-z_]code)"""
    r"""[\s:='"(\[\\-]{1,6}([45]\d\d)\b(?![.,]\d)|(?:^\W{0,3}|[\[(])([45]\d\d)(?=[\s:,\])]|$)"""
    r"""|\b([45]\d\d)(?=:? (?:\{|too many|client error|server error|status code|error resp|payment req"""
    r"""|service unav|resource_))""",
    re.IGNORECASE | re.MULTILINE,
)
_CLASS = re.compile(r"\b[A-Za-z]{1,40}(?:Error|Exception|Exhausted|Requests)\b")
_HOST = re.compile(r"https://([\w.-]{1,200})/")
# Words of the client's own, which would pass for the provider's: its next retry, and the name of the status.
_CLIENTS_WORDS = re.compile(r"\bRetrying\b[^\n]{0,120}? in [\d.]+ ?[a-z]*|(?<=429) Too Many Requests")


def read_paste(text: str) -> Iterator[Response]:
    """Each response that the text may hold, the last first. There is always one."""
    with suppress(ValueError, RecursionError):
        whole = json.loads(text, strict=False)
        yield from_record(whole) or _from_prose(whole if isinstance(whole, str) else text)
        return
    entries = _entries(_NAME_ABOVE_VALUE.sub(r"\1: ", _TERMINAL.sub("", text)))
    troubled = (index for index in reversed(range(len(entries))) if _TROUBLE.search(entries[index], 0, MAX_BODY))
    for index in list(islice(troubled, MOST_ENTRIES)) or [len(entries) - 1]:
        response = _read_entry(entries[index])
        # A debug log gives the headers a few lines before the error.
        nearby = (entry for entry in reversed(entries[max(0, index - 8) : index]) if _HEADER.search(entry, 0, MAX_BODY))
        if not response.headers and (earlier := _read_entry(next(nearby, ""))).status == response.status:
            response.headers = earlier.headers
        yield response


def _entries(text: str) -> list[str]:
    """Split where a response, a log entry or a traceback begins. Code and requests are left out."""
    entries: list[list[str]] = [[]]
    frame_indent = None
    for raw in text.splitlines():
        line = raw[margin.end() :] if (margin := _MARGIN.match(raw)) else raw
        if stamp := _STAMP.match(line):
            line = line[stamp.end() :]
        indent = len(line) - len(line.lstrip())
        if frame_indent is not None and (indent > frame_indent or line.startswith("-") or not line):
            continue
        frame_indent = indent if _FRAME.match(line[:500]) else None
        if frame_indent is not None or _NOT_SAID.match(line):
            if line.endswith(" {"):  # Node opens an error's fields after its last frame
                entries[-1].append("{")
            continue
        continues = indent or not line or line[0] in "{}]" or _HEADER.match(line) or _PLAIN_HEADER.match(line)
        record_follows_record = line.startswith('{"') and entries[-1] and entries[-1][-1].endswith("}")
        if _STATUS_LINE.match(line) or _ENTRY.match(line) or (stamp and not continues) or record_follows_record:
            entries.append([])
        entries[-1].append(line)
    return ["\n".join(lines).strip() for lines in entries]


def _read_entry(entry: str) -> Response:
    with suppress(ValueError, RecursionError):
        if record := from_record(json.loads(entry)):
            return record
    lines = entry.split("\n")
    status_line = _STATUS_LINE.match(entry)
    fields = []
    for line in lines[bool(status_line) : MOST_HEADERS]:
        if not (field := _HEADER_LINE.match(line)):
            break
        fields.append((field[1].lower(), field[2].strip()))
    if not status_line and not any("-" in name or name == "ratelimit" for name, _ in fields):
        return _from_prose(entry)
    body = "\n".join(lines[bool(status_line) + len(fields) :]).strip()
    headers: dict[str, str] = {}
    for name, value in fields:
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    if status_line:
        return Response(int(status_line[1]), headers, body)
    unread = [f"{name}: {value}" for name, value in fields if "-" not in name and name not in _PLAIN_NAMES]
    response = _from_prose("\n".join([*unread, body]))
    response.headers |= headers
    return response


def _from_prose(text: str) -> Response:
    """An error as a program printed it: its status, headers and body may stand anywhere."""
    text = text[:MAX_BODY]
    headers = {name.lower(): value for name, value in _HEADER.findall(text)}
    status = _STATUS.search(text)
    classes = [json.dumps({"type": name}) for name in _CLASS.findall(text.partition("{")[0])[-3:]]
    hosts = (provider_for(host).name for host in _HOST.findall(text))
    return Response(
        int(status[status.lastindex or 1]) if status else None,
        headers,
        "".join([*classes, _CLIENTS_WORDS.sub("", _HEADER.sub(_keep_if_quoted, text))]),
        next((name for name in hosts if name != "generic"), "generic"),
    )


def _keep_if_quoted(header: re.Match[str]) -> str:
    """Among prose a header's name would pass for a message. Inside an object, taking it out would break the quotes."""
    return header[0] if re.search("['\"]", header[0]) else ""
