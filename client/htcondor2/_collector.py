"""Querying the collector of this node's pool."""

from collections.abc import Iterable

from ...classad import vocabulary
from ...classad.printing import quote
from .._jobs.pool_names import own_manager, pool_address
from .._pool import Pool
from .._rpc.transport import run_blocking
from ._arguments import attributes_of, constraint_of
from ._enums import AdType, DaemonType
from ._errors import HTCondorException, Partial, as_htcondor_errors, unsupported
from ._schedd import schedd_info
from .classad import ClassAd, ExprTree

_AD_TYPES = {
    AdType.Any: None,
    AdType.Startd: vocabulary.AdType.MACHINE,
    AdType.Slot: vocabulary.AdType.MACHINE,
    AdType.Schedd: vocabulary.AdType.SCHEDULER,
    AdType.Master: vocabulary.AdType.MASTER,
    AdType.Collector: vocabulary.AdType.COLLECTOR,
    AdType.Negotiator: vocabulary.AdType.NEGOTIATOR,
}
_LOCATION = ["MyType", "Name", "Machine", "MyAddress", "CondorVersion", "CondorPlatform"]


class Collector(Partial):
    """The collector that the node in PYCONDOR_HOME belongs to. A `pool` has to name that one."""

    _ad_class = ClassAd

    def __init__(self, pool: str | ClassAd | list[str] | None = None, security: None = None) -> None:
        if security is not None:
            raise unsupported("Collector(security=...)")
        self._pool = Pool()
        for each in pool if isinstance(pool, list | tuple) else [pool]:
            if each is not None and each != "":
                self._require_own(each)

    def query(
        self,
        ad_type: AdType = AdType.Any,
        constraint: str | ExprTree | None = None,
        projection: Iterable[str] | None = None,
        statistics: str | None = None,
    ) -> list[ClassAd]:
        """The ads of one type, or of all, that meet the constraint."""
        if not isinstance(ad_type, AdType):
            raise TypeError(f"ad_type is an AdType, not {type(ad_type).__name__}")
        if ad_type not in _AD_TYPES:
            raise unsupported(f"AdType.{ad_type.name}")
        if statistics:
            raise unsupported("Collector.query(statistics=...)")
        with as_htcondor_errors():
            found = self._pool.ads(
                _AD_TYPES[ad_type], constraint=constraint_of(constraint), attributes=attributes_of(projection)
            )
        return list(map(self._ad_class._around, found))

    def locate(self, daemon_type: DaemonType, name: str | None = None) -> ClassAd | None:
        """Where the daemon of that name is, or None. With no name it is this node's, or the manager's."""
        ad_type = _ad_type(daemon_type)
        if name is not None:
            by_machine = daemon_type is DaemonType.Startd and "@" not in name
            constraint = f"{'Machine' if by_machine else 'Name'} == {quote(name)}"
            return next(iter(self.query(ad_type, constraint, _LOCATION)), None)
        if daemon_type is DaemonType.Schedd:
            own = schedd_info(self._pool)
            known = self.locate(daemon_type, own.name)  # One that has just started is not advertised yet.
            return known or self._ad_class(
                {"MyType": "Scheduler", "Name": own.name, "MyAddress": own.address}
            )
        found = self.locateAll(daemon_type)
        if daemon_type not in (DaemonType.Collector, DaemonType.Negotiator):
            with as_htcondor_errors():
                machine = self._pool._node.config().text("FULL_HOSTNAME")
            found = [ad for ad in found if ad.get("Machine") == machine]
        if not found:
            raise HTCondorException(
                f"this node has no {daemon_type.name.lower()} that the collector knows of"
            )
        return found[0]

    def locateAll(self, daemon_type: DaemonType) -> list[ClassAd]:
        """Where every daemon of the type is."""
        return self.query(_ad_type(daemon_type), projection=_LOCATION)

    def _require_own(self, pool: str | ClassAd) -> None:
        name = pool.get("MyAddress") if isinstance(pool, ClassAd) else pool
        given = pool_address(name) if isinstance(name, str) else None
        with as_htcondor_errors():
            manager, config = run_blocking(own_manager(self._pool._node)), self._pool._node.config()
        # Scripts build the name from `param`, though a personal pool listens on a port of its own choice.
        told = pool_address(config.text("COLLECTOR_HOST") or "")
        hosts = [*manager.hosts, *([told.host] if told else [])]
        hosts += [(config.text("FULL_HOSTNAME") or "").lower()] if manager.is_here else []
        ports = [*manager.ports, int(config.text("COLLECTOR_PORT") or 0)]
        if given is None or not manager._replace(hosts=hosts, ports=ports).is_at(given):
            raise unsupported(f"asking another pool's collector ({pool!r}; set PYCONDOR_HOME to choose one)")


def _ad_type(daemon_type: DaemonType) -> AdType:
    if not isinstance(daemon_type, DaemonType):
        raise TypeError(f"daemon_type is a DaemonType, not {type(daemon_type).__name__}")
    ad_type = AdType.__members__.get(daemon_type.name)
    if ad_type is None or ad_type not in _AD_TYPES:
        raise unsupported(f"DaemonType.{daemon_type.name}")
    return ad_type
