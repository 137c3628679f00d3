"""Every command, sent to every daemon by every kind of caller, in a pool with no policy written."""

import asyncio
import importlib
import logging
import pkgutil
from contextlib import closing
from random import SystemRandom

import pytest

import pycondor.protocol.commands
from pycondor.classad import ClassAd
from pycondor.classad.vocabulary import AdType
from pycondor.daemons.core.storage.keys import read_collector_address, read_membership
from pycondor.protocol.auth.join_token import JoinToken
from pycondor.protocol.commands.attempts import RegisterHelper
from pycondor.protocol.commands.broker import Introduce, IntroduceShadow, Register
from pycondor.protocol.commands.collector import AdChange, Advertise, Locate, QueryAds
from pycondor.protocol.commands.master import Reach
from pycondor.protocol.commands.queue import ReserveCluster, SubmitJobs
from pycondor.protocol.errors import Cause, Refused
from pycondor.protocol.identity import Access, Service
from pycondor.protocol.net.addresses import LOOPBACK, Address
from pycondor.protocol.net.network import SocketNetwork
from pycondor.protocol.rpc.endpoint import Endpoint
from pycondor.protocol.wire.command import Command
from tests.pool.harness import until
from tests.pool.site import Site

NODES = {"manager", "submit", "execute"}
USERS = {"laptop", "user at submit", "root at submit", "user at manager", "root at manager"}
MEMBERS = NODES | USERS | {"root at execute"}
ADMINS = {"manager", "root at manager"}
SUBMITTERS = USERS | ADMINS
WITH_A_SECRET = MEMBERS  # The level lets anyone try, and the handler checks the secret.

ALLOWED = {
    Service.COLLECTOR: {
        **dict.fromkeys(("QueryAds", "WatchAds", "Locate", "CheckIn", "Rekey"), MEMBERS),
        **dict.fromkeys(("CreateToken", "ListTokens", "RevokeToken", "RotateKey", "RetireKeys"), ADMINS),
        **dict.fromkeys(("RenewToken", "Readmit", "MoveNodes", "WakeMachines"), ADMINS),
        **dict.fromkeys(("SetSettings", "UndoSettings", "ListRevisions", "ListMembers"), ADMINS),
        **dict.fromkeys(("FollowSettings", "ReportSettings", "Started"), MEMBERS),  # Each only of itself.
        **dict.fromkeys(("Advertise", "AwaitWakeOrders"), NODES),
        **dict.fromkeys(("DisableUser", "EnableUser", "ListDisabledUsers"), ADMINS),
        "ReportOutages": NODES,
        "ChangeOutage": ADMINS,
        **dict.fromkeys(("FollowRevocations", "ReturnRevocations"), NODES),
        "ConfirmRestore": ADMINS,
        "GoOffline": {"execute"},
        "WakeForJobs": {"manager"},
        "AskSilence": {"submit"},
        "Enrol": {"join token"},
    },
    Service.CCB: dict.fromkeys(("Register", "Introduce"), MEMBERS),
    Service.MASTER: {
        **dict.fromkeys(
            ("AwaitReady", "QueryAds", "Reach", "DescribeNode", "Diagnose", "SearchLogs"), MEMBERS
        ),
        "ReportFigures": MEMBERS,
        "ReadLog": ADMINS,
        **dict.fromkeys(("TurnOn", "TurnOff", "Restart", "AwaitSettled", "Reconfigure"), ADMINS),
    },
    Service.SCHEDD: {
        **dict.fromkeys(("QueryJobs", "QueryHistory", "WatchJobs", "QueryUsage"), MEMBERS),
        "AskMissingEvents": MEMBERS,
        "DescribeUser": ADMINS,
        "AskAccessBack": {"execute"},
        "AskSpoolRoom": WITH_A_SECRET,
        **dict.fromkeys(("ReserveCluster", "SubmitJobs", "ActOnJobs", "EditJobs", "PeekJob"), SUBMITTERS),
        **dict.fromkeys(("SpoolJobs", "FetchOutputs", "FetchEvents", "VisitJob", "FollowDag"), SUBMITTERS),
        **dict.fromkeys(("AwaitSlot", "StoreCredential", "DeleteCredential", "QueryCredentials"), SUBMITTERS),
        **dict.fromkeys(("FollowWorkers", "OfferArchives", "UploadArchive", "EndDag"), SUBMITTERS),
        **dict.fromkeys(("ListDemand", "OfferSlot", "ExplainWaits"), frozenset({"manager"})),
        **dict.fromkeys(("OfferSlots", "YieldClaims"), frozenset({"manager"})),
        **dict.fromkeys(
            ("RegisterHelper", "IntroduceShadow", "PassQuestion", "ReportFileWait"), WITH_A_SECRET
        ),
    },
    Service.NEGOTIATOR: {
        **dict.fromkeys(("AnalyseJob", "AnalyseMachine", "QueryPriorities"), MEMBERS),
        "SetPriority": ADMINS,
    },
    Service.STARTD: {
        **dict.fromkeys(("RequestClaim", "ReportFailures"), frozenset({"submit"})),
        "DisplaceClaims": {"manager"},
        **dict.fromkeys(("SteerAttempt", "LogOn", "ChangeClaim", "ExtendRun", "RecallRun"), WITH_A_SECRET),
        **dict.fromkeys(("Vacate", "Drain", "CancelDrain", "AskDrain"), ADMINS),
        **dict.fromkeys(("ActivateClaim", "ReleaseClaim", "RenewClaims", "RegisterHelper"), WITH_A_SECRET),
    },
}
for commands in ALLOWED.values():
    commands["AskAccess"] = MEMBERS  # It tells a caller only of its own access.
# Between shadows and starters, which take no ticket at all.
FOR_STARTERS = {"Attach", "ReadExcerpt", "RunVisit", "TakeCue", "AskQuestion", "AskCache", "NoteFileWait"}
FOR_STARTERS |= {"FetchArchive"}
NAMES = {Service.MASTER: "execute", Service.SCHEDD: "submit", Service.STARTD: "execute"}


def every_command():
    package = pycondor.protocol.commands
    modules = (
        importlib.import_module(f"{package.__name__}.{each.name}")
        for each in pkgutil.iter_modules(package.__path__)
    )
    values = (value for module in modules for value in vars(module).values())
    return {each.__name__: each for each in values if isinstance(each, type) and Command in each.__mro__[1:]}


class Callers:
    def __init__(self, site):
        self.site, self.address = site, read_collector_address(site.found("manager").home)
        nodes = {"manager": site.manager, **{role: site.join(role, role) for role in ("submit", "execute")}}
        nodes["laptop"] = site.join("laptop", "user")
        self.tokens = {name: read_membership(node.home).token for name, node in nodes.items()}
        self.tokens["join token"] = JoinToken.parse(site.token().text).credential

    def talk(self, caller, service, conversation):
        """As `caller`, which for a person means with the ticket that their node's master would ask for."""
        account, _, node = caller.rpartition(" at ")

        async def run():
            with closing(Endpoint(SocketNetwork(), SystemRandom(), logging.getLogger())) as endpoint:
                connection = await endpoint.connect(self.address, Service.COLLECTOR, self.tokens[node])
                if service is not Service.COLLECTOR:
                    at = await connection.call(
                        Locate(service, "", NAMES.get(service, ""), account, account == "root")
                    )
                    connection = await endpoint.connect(Address(LOOPBACK, at.port), service, at.ticket)
                return await conversation(connection)

        return asyncio.run(run())

    def refusal(self, caller, service, request):
        with pytest.raises(Refused) as caught:
            self.talk(caller, service, lambda connection: connection.call(request))
        assert caught.value.cause is Cause.DENIED
        return str(caught.value)


@pytest.fixture(scope="module")
def callers():
    with Site() as site:
        yield Callers(site)
        assert not any("Traceback" in log for node in site.nodes for log in node.logs().values())


def test_the_table_has_every_command():
    public = {name for name, kind in every_command().items() if kind.access is not Access.LINK}
    assert public == FOR_STARTERS.union(*ALLOWED.values())


@pytest.mark.parametrize("service", ALLOWED)
def test_who_is_refused_what(callers, service):
    async def try_everything(connection):
        # With no fields, a command that passes the policy is refused as malformed, and does nothing.
        causes = {}
        for name in every_command():
            with pytest.raises(Refused) as caught, connection._open(name, None, object) as call:
                await call.reply()
            causes[name] = caught.value.cause
        return causes

    # People get no ticket for the collector or the broker, and a join token none at all.
    for caller in sorted(
        {Service.COLLECTOR: callers.tokens, Service.CCB: NODES | {"laptop"}}.get(service, MEMBERS)
    ):
        expected = dict.fromkeys(every_command(), Cause.UNKNOWN)
        expected |= {
            name: Cause.INVALID if caller in who else Cause.DENIED for name, who in ALLOWED[service].items()
        }
        assert callers.talk(caller, service, try_everything) == expected, caller


@pytest.mark.parametrize(
    ("caller", "service", "request_", "cause"),
    [
        ("execute", Service.COLLECTOR, Advertise(Service.SCHEDD, LOOPBACK, 1, []), "lacks that role"),
        ("execute", Service.COLLECTOR, Advertise(Service.CCB, LOOPBACK, 1, []), "lacks that role"),
        ("execute", Service.CCB, Register(Service.SCHEDD), "lacks that role"),
        ("user at submit", Service.CCB, Register(Service.MASTER), "not for its users"),
        ("execute", Service.CCB, Introduce(Service.SCHEDD, "any"), "before it has registered"),
        ("submit", Service.MASTER, Reach(Service.SCHEDD), "only its local users"),
        ("submit", Service.MASTER, QueryAds(), "only its local users"),
        ("submit", Service.STARTD, RegisterHelper(bytes(32)), "not a shadow or starter"),
        ("laptop", Service.SCHEDD, IntroduceShadow(Introduce(Service.STARTD, "any", 1)), "not a shadow"),
    ],
)
def test_a_command_that_passes_the_policy_is_still_checked(callers, caller, service, request_, cause):
    assert cause in callers.refusal(caller, service, request_)


def test_a_node_cannot_advertise_under_a_name_that_is_free_but_not_its_own(callers):
    change = AdChange(AdType.MACHINE, "slot1@other", ClassAd())
    assert "not its name" in callers.refusal(
        "execute", Service.COLLECTOR, Advertise(Service.STARTD, LOOPBACK, 1, [change])
    )


def test_the_schedd_refuses_an_ad_with_anothers_owner(callers):
    async def forge(schedd):
        await schedd.call(
            SubmitJobs((await schedd.call(ReserveCluster())).cluster, ClassAd({"Owner": "user2"}))
        )

    with pytest.raises(Refused, match=r"whose Owner is user2|no account"):
        callers.talk("user at submit", Service.SCHEDD, forge)


def test_a_policy_narrows_by_host_and_user_and_a_refusal_names_its_rule(site):
    cm = site.found(ALLOW_DAEMON="*.lab", DENY_WRITE="nobody", DENY_DAEMON="condor@bad.lab")
    site.join("good.lab")
    for name, rule in (
        ("bad.lab", "DENY_DAEMON lists condor@bad.lab"),
        ("other", "ALLOW_DAEMON does not list it"),
    ):
        node = site.node(name)
        node.launch("--join", site.token().text)
        until(lambda node=node, rule=rule: rule in (node.home / "stderr").read_text())
    assert [ad["Machine"] for ad in cm.pool.ads()] == ["good.lab"]
    assert "For the user, write nobody@*" in cm.logs()["MasterLog"]
