"""The site's mail domain, and the domains that may get mail."""

import re
from typing import NamedTuple

from ....config import Config, knobs

DOMAIN = r"[A-Za-z0-9][A-Za-z0-9-]*(?:\.[A-Za-z0-9][A-Za-z0-9-]*)*"
_ANYWHERE = "*"
# A lab may send from an account there, which makes its other customers no colleagues.
_PUBLIC_PROVIDERS = re.compile(
    r"""(gmail|googlemail|outlook|hotmail|live|msn|yahoo|ymail|aol|icloud|me|gmx|web|mail|yandex|zoho|zohomail
    |proton|protonmail|pm|fastmail|posteo|mailbox|t-online|orange|free|qq|163|126|naver)(\.com?)?\.[a-z]+""",
    re.VERBOSE,
)


class Domains(NamedTuple):
    home: str  # Of an address that is only a name.
    with_subdomains: list[str]
    exact: list[str]

    def allows(self, domain: str) -> bool:
        domain = domain.lower()
        if _ANYWHERE in self.with_subdomains or domain in self.exact:
            return True
        return any(f".{domain}".endswith(f".{each}") for each in self.with_subdomains)

    def __str__(self) -> str:
        return ", ".join(dict.fromkeys(self.with_subdomains + self.exact))


def check_domains(config: Config) -> None:
    """Raises ConfigError."""
    listed = [each for each in config[knobs.MAIL_ALLOWED_DOMAINS] if each != _ANYWHERE]
    for name, written in (("EMAIL_DOMAIN", [config[knobs.EMAIL_DOMAIN]]), ("MAIL_ALLOWED_DOMAINS", listed)):
        for each in written:
            if each and not re.fullmatch(DOMAIN, each):
                raise config.error(name, f"{name} has {each!r:.80}. Write a domain, such as example.org.")


def site_domains(config: Config, host: str, pool_domain: str, sender: str) -> Domains:
    """`pool_domain` is the name that the pool has given its users by itself, which is no mail domain."""
    if domain := config[knobs.EMAIL_DOMAIN].lower():
        found = Domains(domain, [domain], [])
    else:
        found = _inferred(config, host.lower(), pool_domain, sender.rpartition("@")[2].lower())
    listed = [each.lower() for each in config[knobs.MAIL_ALLOWED_DOMAINS]]
    return Domains(found.home, listed, []) if listed else found


def _inferred(config: Config, host: str, pool_domain: str, senders: str) -> Domains:
    uid_domain = config[knobs.UID_DOMAIN].lower()
    stated = [uid_domain] if uid_domain != pool_domain or config.is_set(knobs.UID_DOMAIN.name) else []
    if not _PUBLIC_PROVIDERS.fullmatch(senders):
        stated.append(senders)
    # By default both are the host's name. A name without a dot only labels the pool's users.
    stated = [each for each in stated if each != host and "." in each and re.fullmatch(DOMAIN, each)]
    # What follows the host's own label may be a suffix such as ac.uk, so its subdomains do not count.
    parent = host.partition(".")[2]
    exact = [parent, host] if "." in parent else [host]
    return Domains((stated + exact)[0], stated, exact)
