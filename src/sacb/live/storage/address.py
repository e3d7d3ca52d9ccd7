"""A PostgreSQL address: where to connect, which bandit, and how to name it without its password."""

import os
import re
from dataclasses import dataclass, field
from urllib.parse import unquote

from sacb.errors import InputError

_EXAMPLE = "postgresql://user@host/database?bandit=name"
_DEFAULT_BANDIT = "default"
_LIKE_AN_ADDRESS = re.compile(r"[A-Za-z][\w+]+://|postgres[\w+]*:|(.*\s)?password=")
_PARTS = re.compile(
    r"(?P<scheme>postgres(?:ql)?://)(?:(?P<user>[^@/?#:]*)(?::(?P<password>[^@/?#]*))?@)?(?P<place>[^@?]*)(?:\?(?P<query>[^@]*))?"
)


def is_address(where: object) -> bool:
    """Any URL counts, and what is left of one in a `Path`, so that no message shows it as a file's name."""
    return isinstance(where, str | os.PathLike) and _LIKE_AN_ADDRESS.match(str(where)) is not None


@dataclass(frozen=True)
class Address:
    """`name` is fit for messages, and `conninfo` is for the driver alone."""

    name: str
    bandit: str
    conninfo: str = field(repr=False)
    secrets: tuple[str, ...] = field(repr=False)

    @classmethod
    def parse(cls, text: str) -> "Address":
        if not (parts := _PARTS.fullmatch(text)):
            raise InputError(
                f"an address must look like {_EXAMPLE}, with any @, /, ? or # in its password percent-encoded"
            )
        options = [option.partition("=") for option in (parts["query"] or "").split("&") if option]
        bandit = next((unquote(value) for key, _, value in options if key == "bandit"), _DEFAULT_BANDIT)
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,58}", bandit):
            raise InputError("a bandit's name must be 1 to 58 letters, digits, hyphens or underscores")
        query = "&".join("".join(option) for option in options if option[0] != "bandit")
        user = f"{parts['user']}@" if parts["user"] else ""
        named = f"?bandit={bandit}" * (bandit != _DEFAULT_BANDIT)
        secrets = [parts["password"], *(value for key, _, value in options if "password" in unquote(key))]
        return cls(
            name=f"{parts['scheme']}{user}{parts['place']}{named}",
            bandit=bandit,
            conninfo=text[: parts.end("place")] + f"?{query}" * bool(query),
            secrets=tuple(spelling for secret in secrets if secret for spelling in (secret, unquote(secret))),
        )

    def without_secrets(self, message: str) -> str:
        for secret in self.secrets:
            message = message.replace(secret, "***")
        return message
