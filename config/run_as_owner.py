"""What commands and daemons both check about a Windows account, its password, and who may be given that."""

import re

from ..classad import lazy_re
from .knob import names

LONGEST_PASSWORD = 256  # Windows' own limit.
_NAME = r'[^\x00-\x1f\x7f\ud800-\udfff"/\\\[\]:;|=,+*?<>@]{1,100}'
_ACCOUNT = lazy_re.compile(rf"(?:{_NAME}\\)?(?P<plain>{_NAME})|(?P<principal>{_NAME})@{_NAME}")
# Only to spare their passwords a journey. A worker goes by what an account is, in whatever language.
_BUILT_IN = {"administrator", "system", "localsystem", "local service", "network service", "guest", "krbtgt"}


def node_ids(value: str) -> list[str]:
    """Not names: a node chooses its own, and a name passes on when its node is gone."""
    ids = names(value.lower())
    if not all(re.fullmatch(r"[0-9a-f]{16}", each) for each in ids):
        raise ValueError("nodes' ids, and not their names; `pycondor status -af Machine NodeId` shows them")
    return ids


def account_of(user_name: str) -> str:
    """The Windows account that a pool's user most likely has. Commands know some as `NAME+DOMAIN`."""
    return "\\".join(reversed(user_name.split("+", 1)))


def check_account(account: str) -> None:
    """Raises ValueError."""
    if not (parts := _ACCOUNT.fullmatch(account)) or account != account.strip():
        raise ValueError(
            f"{account!r:.80} is not a Windows account. Write NAME, DOMAIN\\NAME or NAME@DOMAIN, in quotes"
        )
    name = (parts["plain"] or parts["principal"]).lower()
    if name in _BUILT_IN or name.endswith("$") or re.fullmatch(r"pycondor-\d+", name):
        raise ValueError(f"no job may run as {account}. Name your own, ordinary account")


def check_password(password: str) -> None:
    """Raises ValueError, which never quotes it."""
    if not password:
        raise ValueError("the password is empty, and Windows lets no job use an account that has none")
    if len(password) > LONGEST_PASSWORD:
        raise ValueError(f"a Windows password has at most {LONGEST_PASSWORD} characters")
    if re.search(r"[\0\r\n\ud800-\udfff]", password):
        raise ValueError("the password has a line break, or bytes that are not text. Give one line of UTF-8")
