"""claude-trace's logs of what Claude Code sent and received. Their headers can hold live tokens, and are never read."""

from ...plain import Json
from ..entries import LogEntry
from . import claude_code
from .base import LogFormat, one_by_one
from .bodies import is_model_url, request_body
from .decoding import BadRecord
from .fields import object_at, set_time, status_of, url_of
from .responses import set_response


def _recognises(record: Json) -> bool:
    return "url" in object_at(record, "request")


def _convert(file: str, line: int, record: Json) -> LogEntry | None:
    request, response = record["request"], object_at(record, "response")
    url = url_of(request["url"])
    if not url or not is_model_url(url):
        return None
    if not response:
        raise BadRecord("the request got no response, so its usage is unknown")
    entry = LogEntry(
        file=file,
        line=line,
        request=request_body(request.get("body"), url),
        url=url,
        status=status_of(response.get("status_code")),
        agent=claude_code.NAME,
    )
    set_time(entry, request.get("timestamp"), record["logged_at"])
    set_response(entry, response.get("body") or response.get("body_raw"))
    entry.id = entry.response_id  # the same call may be in the agent's own transcript
    return entry


FORMAT = LogFormat(
    name="claude-trace", keys=("logged_at",), recognises=_recognises, read=one_by_one(_convert), holds_only_calls=True
)
