"""`pycondor tail`"""

from ..._display.terminal import write_bytes
from ..._pool import Pool
from ..args.flags import POOL, Flag, Options, Subcommand, UsageError
from ..args.selectors import NAME, NODE, one_job, schedd_name

_DEFAULT_BYTES = 1024


def _tail(options: Options) -> int:
    if not 1 <= len(options.words) <= 2 or not all(options.words):
        raise UsageError("name one job, and at most one file, as in `pycondor tail 12.0 progress.txt`.")
    pool, (word, *files) = Pool(schedd=schedd_name(options)), options.words
    if not (job := one_job(pool, word)):
        raise UsageError(f"{word!r} is not a job. Name one first, as in `pycondor tail 12.0`.")
    if files and "stderr" in options:
        raise UsageError(f"-stderr and {files[0]!r} cannot be used together. Choose one.")
    if "no-stdout" in options and not files and "stderr" not in options:
        raise UsageError("-no-stdout leaves nothing to show. Add -stderr, or name a file.")
    if (max_bytes := options.count("maxbytes")) == 0:
        raise UsageError("-maxbytes takes a number from 1 up.")
    file = "stderr" if "stderr" in options else "stdout"
    if files:
        file = f"./{files[0]}" if files[0] in ("stdout", "stderr") else files[0]
    pieces = pool.tail(
        job,
        file,
        max_bytes=max_bytes or _DEFAULT_BYTES,
        follow="follow" in options,
        node=options.count("node") or 0,
    )
    all(map(write_bytes, pieces))
    return 0


TAIL = Subcommand(
    "tail",
    _tail,
    arguments="CLUSTER[.PROC] [FILE]",
    about="It shows stdout, or FILE in the job's working folder, wherever the job runs. "
    "For a job that has ended or is held, it shows the file that came back.",
    flags=[
        Flag(
            "follow",
            "Wait for the job to start, and go on showing what it writes until it stops.",
            also=["f"],
        ),
        NAME,
        NODE,
        Flag("stderr", "Show stderr."),
        Flag("no-stdout", "Leave out stdout, as -stderr and FILE also do."),
        Flag("maxbytes N", f"Begin N bytes before the end. The default is {_DEFAULT_BYTES}."),
    ],
    rare_flags=[POOL],
    examples=["12.3", "-f -stderr 12.3", "-maxbytes 100000 12.3 progress.txt"],
)
