"""Credentials. A pool keeps Windows passwords, and its jobs need no tickets or tokens."""

from collections.abc import Iterable

from .._pool import Pool
from ._enums import CredType
from ._errors import Partial, as_htcondor_errors, unsupported
from .classad import ClassAd


class CredCheck:
    """The answer that no service's token is missing."""

    present = True
    services = ""
    url = ""

    def __str__(self) -> str:
        return self.services


class Credd(Partial):
    """Has no Kerberos or OAuth credentials, and refuses to take any. Passwords go to the usual schedd."""

    def __init__(self, location: ClassAd | None = None) -> None:
        if location is not None:
            raise unsupported("Credd(location)")
        self._pool = Pool()

    def add_password(self, password: str, user: str | None = None) -> None:
        """Stores the caller's password for the Windows account `user`, as `store-cred add` does."""
        with as_htcondor_errors():
            self._pool.store_credential(password, account=user)

    def delete_password(self, user: str | None = None) -> bool:
        """Whether there was one."""
        with as_htcondor_errors():
            return self._pool.delete_credential(user)

    def query_password(self, user: str | None = None) -> bool:
        """Whether there is one."""
        return self._stored_at(user) is not None

    def add_user_cred(self, credtype: CredType, credential: bytes | None, user: str | None = None) -> None:
        """None asks for the pool's usual credential, and there is none to store."""
        if credential is None:
            return
        if CredType(credtype) is not CredType.Password:
            raise unsupported(f"storing a credential of CredType.{CredType(credtype).name}")
        self.add_password(credential.decode(), user)

    def delete_user_cred(self, credtype: CredType, user: str | None = None) -> None:
        if CredType(credtype) is CredType.Password:
            self.delete_password(user)

    def query_user_cred(self, credtype: CredType, user: str | None = None) -> int | None:
        """When the credential was stored, or None."""
        return self._stored_at(user) if CredType(credtype) is CredType.Password else None

    def add_user_service_cred(
        self,
        credtype: CredType,
        credential: bytes | None,
        service: str,
        handle: str | None = None,
        user: str | None = None,
        refresh: bool | None = None,
    ) -> None:
        """Not supported."""
        raise unsupported(f"storing a token for the service {service!r}")

    def delete_user_service_cred(
        self, credtype: CredType, service: str, handle: str | None = None, user: str | None = None
    ) -> None:
        """There is none to delete."""

    def query_user_service_cred(
        self, credtype: CredType, service: str, handle: str | None = None, user: str | None = None
    ) -> None:
        """There is none."""

    def check_user_service_creds(
        self, credtype: CredType, serviceAds: Iterable[ClassAd], user: str | None = None
    ) -> CredCheck:
        """Raises if any service is named."""
        for ad in serviceAds:
            raise unsupported(f"getting a token for the service {ad.get('Service')!r}")
        return CredCheck()

    def _stored_at(self, user: str | None) -> int | None:
        with as_htcondor_errors():
            ads = self._pool.credentials(all_users=user is not None)
        for ad in ads:
            if user in (None, ad["User"], ad["User"].partition("@")[0], ad.get("Account")):
                return int(ad["StoredTime"])
        return None
