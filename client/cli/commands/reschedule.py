"""`pycondor reschedule`, which is `condor_reschedule`."""

from ....classad.vocabulary import AdType
from ..._display.terminal import say, say_on_stderr
from ..._errors import PoolError
from ..._pool import Pool
from ..args.flags import POOL, Flag, Options, Subcommand, UsageError
from ..args.selectors import CONSTRAINT, constraint


def _reschedule(options: Options) -> int:
    names = [*options.words, *options.values("name")]
    if not all(names):
        raise UsageError("a submit node is named by an empty word. `pycondor status -schedd` lists them.")
    if flag := options.one_of("all", "constraint"):
        if names:
            raise UsageError(f"-{flag} and {names[0]!r} cannot be used together. Choose one.")
        ads = Pool().ads(AdType.SCHEDULER, constraint=constraint(options), attributes=["Name"])
        if not (names := sorted(str(ad["Name"]) for ad in ads)):
            raise UsageError("no schedd matches. `pycondor status -schedd` lists them.")
    status = 0
    for name in names or [""]:
        try:
            Pool(schedd=name or None).jobs(attributes=[], limit=0)
        except PoolError as error:
            say_on_stderr(f"ERROR: {error}")
            status = 1
        else:
            say(f'Sent "Reschedule" command to {f"schedd {name}" if name else "local schedd"}')
    return status


RESCHEDULE = Subcommand(
    "reschedule",
    _reschedule,
    arguments="[SCHEDD]...",
    about="Jobs are matched whenever they or the machines change, so there is no cycle for it to start. "
    "If a job waits, `pycondor why` says why.",
    flags=[
        Flag("name SCHEDD", "That submit node, in place of the usual one.", repeats=True),
        Flag("all", "Every submit node."),
        CONSTRAINT,
        POOL,
    ],
    examples=["", "-all"],
)
