"""Takes what looks like a secret out of a config that will leave the machine."""

import re
from collections.abc import Mapping
from typing import Any

_REDACTED = "REDACTED"
_WORDS = "key|token|secret|passw(?:or)?d|passphrase|pwd|credential|auth|authorization|cookie"
# A word ends where no small letter follows, as in `api_key_file` and `secretValue`.
_SECRET_NAME = re.compile(rf"(?i:(?:{_WORDS}|signature|sig)s?)(?![a-z])")
_ASSIGNMENT = rf"(?P<name>{_SECRET_NAME.pattern}[\w.-]*=)[^\s&;]+"
# To the last @ before a query, since a password may hold @ and / unescaped.
_USER_INFO = r"(?<=://)(?:(?!\?[\w.-]+=)\S)*(?=@)"
_IN_TEXT = re.compile(f"{_USER_INFO}|{_ASSIGNMENT}")


def redacted(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {
            name: _REDACTED if _is_secret(name, each) else redacted(each)
            for name, each in value.items()
        }
    if isinstance(value, list):
        return [*map(redacted, value)]
    if isinstance(value, str):
        return _IN_TEXT.sub(rf"\g<name>{_REDACTED}", value)
    return value


def _is_secret(name: str, value: Any) -> bool:
    return bool(_SECRET_NAME.search(name)) and not isinstance(value, bool | None)
