"""The attributes that all of this machine's slots share."""

from ....classad import ClassAd, Expr
from ....classad.vocabulary import AdType
from ....config import knobs
from ....config.host import system_attributes
from ....config.knob import Knob, expression
from ....config.processor import processor_attributes
from ....protocol.commands.workers import HAS_WORKERS
from ....protocol.net.addresses import Address
from ...core.jobs.resources import Resources
from ...core.jobs.run_as_owner import ABILITY
from ...core.platform.logons import Logons
from ...core.pool.collector_client import daemon_ad
from ...core.runtime.context import Context
from .devices import Inventory

_TEXT_FACTS = ("Arch", "OpSys", "OpSysAndVer", "OpSysName", "OpSysShortName", "OpSysLongName", "OpSysLegacy")
_NUMBER_FACTS = {
    "OpSysVer": "OPSYSVER",
    "OpSysMajorVer": "OPSYSMAJORVER",
    "DetectedCpus": "DETECTED_CPUS",
    "DetectedMemory": "DETECTED_MEMORY",
}


def offered_logons(context: Context) -> Logons | None:
    is_willing = context.config[knobs.STARTER_ALLOW_RUNAS_OWNER] and not context.launch.is_personal
    return context.world.logons if is_willing else None


def machine_ad(
    context: Context, host: str, address: Address, total: Resources, inventory: Inventory
) -> ClassAd:
    config = context.config
    ad = daemon_ad(context, AdType.MACHINE, host, address)
    ad.update((name, config.text(name) or "") for name in _TEXT_FACTS)
    ad.update((name, config[Knob(fact, expression, "0", "")]) for name, fact in _NUMBER_FACTS.items())
    ad.update(system_attributes() | processor_attributes() | inventory.attributes())
    ad.update(
        total.attributes("Total"),
        UidDomain=config[knobs.UID_DOMAIN],
        FileSystemDomain=config[knobs.FILESYSTEM_DOMAIN],
        HasFileTransfer=True,
        HasJobDeferral=True,
        HasSelfCheckpointTransfers=True,
        Start=config[knobs.START],
        Requirements=Expr.parse("Start"),
        Rank=config[knobs.RANK],
    )
    ad[HAS_WORKERS] = True
    if offered_logons(context):
        ad[ABILITY] = True
    for name in config[knobs.STARTD_ATTRS]:
        name = name.removeprefix("+")
        if config.text(name) is None:
            context.log.warning(
                "%s: STARTD_ATTRS lists %s, which is not set", config.origin("STARTD_ATTRS"), name
            )
        else:
            ad[name] = config[Knob(name, expression, "", "")]
    return ad
