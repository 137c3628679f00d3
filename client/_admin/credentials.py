"""Users' Windows passwords, written once for Pool and AsyncPool."""

from ...classad import ClassAd
from ...config.run_as_owner import check_account, check_password
from ...protocol.commands.credentials import DeleteCredential, QueryCredentials, StoreCredential
from ...protocol.identity import Service
from .._rpc.connect import LocalNode


async def store_credential(node: LocalNode, password: str, account: str | None) -> ClassAd:
    check_password(password)
    if account is not None:
        check_account(account)
    return (await node.call(Service.SCHEDD, StoreCredential(password, account or ""))).ads[0]


async def delete_credential(node: LocalNode, user: str | None) -> bool:
    if user == "":
        raise ValueError("the user's name is empty. Name one, or leave it out to mean yourself")
    return bool((await node.call(Service.SCHEDD, DeleteCredential(user or ""))).ads)


async def credentials(node: LocalNode, all_users: bool) -> list[ClassAd]:
    return (await node.call(Service.SCHEDD, QueryCredentials(all_users))).ads
