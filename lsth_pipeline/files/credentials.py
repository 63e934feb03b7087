"""Redact the credentials in URLs from messages, logs and stores.

A password may be unescaped and contain any character, so `bob:2024/spring@host` can be parsed
either as credentials and a host, or as a host, a port and a path. A part of a URL is kept only
if no possible parse makes it a secret.
"""

import re
from urllib.parse import unquote

_URL_PARTS = re.compile(
    r"""(?<=://)
    (?P<userinfo>
        (?!\[) [^/:]*  # a user name or a token; a bracket starts an IPv6 address
        (?: (?!::(?:\w+::)*[\w+]+://) :.* )?  # a password, unless an fsspec chain continues here
    @)?
    (?P<address> (?:(?!://)[^?])* )  # the host, the port and the path
    (?P<query> \?.* )?""",
    re.VERBOSE | re.DOTALL,
)
_URL_IN_TEXT = re.compile(r"://\S*")
_MASK = "***"
_MIN_DISTINCTIVE_LENGTH = 4  # A shorter fragment of a secret may occur in any word.


def redact_url(url: str) -> str:
    """Remove the user name, password and query from one URL, which may contain whitespace."""

    def redact_match(match: re.Match[str]) -> str:
        # An @ after a ? may belong to a query, and then so does the apparent address after it.
        return _MASK if "?" in (match["userinfo"] or "") else match["address"]

    return _URL_PARTS.sub(redact_match, url)


def redact_text(text: str) -> str:
    """Redact every URL in `text`. Whitespace terminates a URL."""
    return _URL_IN_TEXT.sub(lambda match: redact_url(match[0]), text)


def remove_url_secrets(message: str, url: str) -> str:
    """Mask the secrets of `url` in a library's error `message`, which may quote fragments."""
    secrets = " ".join(userinfo + query for userinfo, _, query in _URL_PARTS.findall(url))
    fragments = set(re.findall(r"[^:/@?#&=\s]+", f"{secrets} {unquote(secrets)}"))
    alternatives = map(_build_fragment_pattern, sorted(fragments, key=len, reverse=True))
    # Ignore case, because a library lower-cases a fragment that it parses as a host name.
    pattern = re.compile("|".join(alternatives) or "(?!)", re.IGNORECASE)
    return redact_url(url).join(
        pattern.sub(_MASK, redact_text(part)) for part in message.split(url)
    )


def _build_fragment_pattern(fragment: str) -> str:
    """Build a regex for `fragment`; a short one matches only in quotes or at a URL delimiter."""
    escaped = re.escape(fragment)
    if len(fragment) >= _MIN_DISTINCTIVE_LENGTH:
        return escaped
    return rf"'{escaped}'|(?<=[:/@?]){escaped}(?!\w)|(?<!\w){escaped}(?=[:/@?])"
