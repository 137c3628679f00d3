"""A large pool: the real collector, negotiator, broker, schedd and shadow, with stand-in machines.

match  100,000 idle jobs of 100 shapes, each of another submitter, meet 1,000 free machines of 10 cores.
pool   5,000 machines of 20 cores enrol and run 100,000 jobs, with 1,000,000 more queued. Then the manager
       is killed, and then the schedd.

It needs Linux and, at full size, 10 GiB and a hard limit of 16,000 open files.
"""

import argparse
import asyncio
import json
import statistics
import tempfile
import time
from pathlib import Path

from scale_parts.figures import Figures
from scale_parts.readers import waits_ms
from scale_parts.site import Site

SHAPES = 100
OUTAGE_S = 3
MATCH_CORES = 10


def bring_up(site: Site, figures: Figures, machines: int, cores: int) -> None:
    figures.note("empty, MiB", site.memory_mib())
    with figures.phase(site, f"enrol and connect {machines} machines"):
        site.add_machines(machines, cores)
        site.until("machines connected", lambda: site.counts()["connected"], machines)


def submit(site: Site, jobs: int) -> None:
    pool = site.pool("submit")
    for shape in range(SHAPES):
        job = {
            "executable": "/bin/sleep",
            "arguments": "86400",
            "initialdir": str(site.folder),
            "should_transfer_files": "YES",
            "transfer_executable": "false",
            "request_memory": str(1000 + 10 * shape),
            "accounting_group_user": f"user{shape}",
        }
        pool.submit(job, count=jobs // SHAPES)


def note_losses(site: Site, figures: Figures) -> None:
    counts = site.counts()
    losses = {
        "given up by the schedd": site.logged("submit", "SchedLog", "giving it up"),
        "ended on their machine": counts["lost"],
        "claims that lapsed": counts["lapsed"],
        "failed claims": site.logged("submit", "SchedLog", "Avoiding a machine"),
        "machines found absent": site.logged("manager", "CollectorLog", "is absent"),
    }
    figures.note("jobs running at the end", counts["running"])
    figures.note("losses", losses)


def match(site: Site, figures: Figures, options: argparse.Namespace) -> None:
    machines = round(1000 * options.scale)
    slots, negotiator = machines * MATCH_CORES, site.daemons()["negotiator"]
    bring_up(site, figures, machines, MATCH_CORES)
    negotiator.suspend()  # So that it finds all the jobs waiting.
    submit(site, 10 * slots)
    with figures.phase(site, f"run {slots} jobs"):
        with figures.phase(site, f"match {slots} jobs"):
            negotiator.resume()
            site.until("matches", lambda: site.logged("manager", "NegotiatorLog", " Matched "), slots, 0.05)
        site.until("jobs running", lambda: site.counts()["running"], slots)
    note_losses(site, figures)


def pool(site: Site, figures: Figures, options: argparse.Namespace) -> None:
    machines = round(5000 * options.scale)
    slots = machines * options.cores
    bring_up(site, figures, machines, options.cores)
    with figures.phase(site, f"submit and start {slots} jobs"):
        submit(site, slots)
        site.until("jobs running", lambda: site.counts()["running"], slots, 1)
    with figures.phase(site, f"queue {200 * machines} more"):
        submit(site, 200 * machines)
    with figures.phase(site, "steady"):
        time.sleep(options.steady)
    for command in ("q", "q -totals", "status -total"):
        figures.note(f"{command}, s", statistics.median(site.command_s(*command.split()) for _ in range(3)))
    waits = asyncio.run(waits_ms(site.folder / "manager"))
    figures.note("a small query beside huge and stalled ones, ms", waits)
    restart_manager(site, figures, machines)
    restart_schedd(site, figures, slots)
    note_losses(site, figures)


def restart_schedd(site: Site, figures: Figures, jobs: int) -> None:
    before, schedd = site.counts()["attached"], site.daemons()["schedd"]
    schedd.kill()
    while schedd.is_running():
        time.sleep(0.01)
    with figures.phase(site, "attend every job after a schedd's restart"):
        with figures.phase(site, "serve after a schedd's restart"):
            site.until("answers from the schedd", site.schedd_answers, 1)
        site.until("jobs attended", lambda: site.counts()["attached"] - before, jobs, 1)


def restart_manager(site: Site, figures: Figures, machines: int) -> None:
    before = site.counts()
    site.kill_manager()
    time.sleep(OUTAGE_S)
    with figures.phase(site, "reconnect after a manager's restart"):
        site.start_manager()
        site.until("machines back", lambda: site.counts()["connected"], machines)
    after = site.counts()
    dials = {"collector": "collector_dials", "broker": "other_dials"}
    figures.note(
        "attempts by each daemon",
        {to: (after[key] - before[key]) / machines / 2 for to, key in dials.items()},
    )
    logs = ("CollectorLog", "CCBLog")
    figures.note("complaints of a full lobby", sum(site.logged("manager", log, "under way") for log in logs))


SCENARIOS = {"match": match, "pool": pool}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", choices=SCENARIOS)
    parser.add_argument(
        "--scale", type=float, default=1.0, help="of the machines and the jobs; at least 0.01"
    )
    parser.add_argument("--steady", type=float, default=60, help="seconds for which the full pool is watched")
    parser.add_argument("--cores", type=int, default=20, help="of each machine in `pool`, and so its jobs")
    parser.add_argument("--json", type=Path, metavar="FILE")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="leave the nodes' homes there")
    options, results = parser.parse_args(), {}
    for name in [options.only] if options.only else SCENARIOS:
        print(f"== {name}, at {options.scale:g} of the full size", flush=True)
        with tempfile.TemporaryDirectory() as temporary:
            folder = options.keep.resolve() / name if options.keep else Path(temporary)
            folder.mkdir(parents=True, exist_ok=not options.keep)
            folder.chmod(0o755)  # Root's jobs belong to another account.
            site, results[name] = Site(folder), Figures()
            try:
                site.start()
                SCENARIOS[name](site, results[name], options)
            finally:
                site.close()
                if options.json:
                    options.json.write_text(
                        json.dumps({"scale": options.scale, "cores": options.cores, **results}, indent=2)
                        + "\n"
                    )


if __name__ == "__main__":
    main()
