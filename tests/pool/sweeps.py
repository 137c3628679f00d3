"""Random sweeps, and the check that every byte that their jobs wrote is at home or named as left."""

import posixpath
import re
import shlex
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from random import Random

from pycondor.classad.vocabulary import JobId, JobStatus
from tests.pool.harness import SANDBOXED, until

# Few enough that jobs often choose one name, or that of the output, the log, an input or a folder.
NAMES = ["a.txt", "b.png", "c.png", "out", "log", "results", "given", ".hidden", "two words", "é語", "it's"]
FOLDERS = ["", "", "results", "results", "results/deep/er", "figs", "data", "a.txt"]
SIZES = [0, 1, 40, 40, 40, 5000, 300_000]
ENDINGS = ["exit 0", "exit 0", "exit 0", "exit 3", "kill -KILL $$", "remove", "hold"]
LISTS = [None, None, None, "*.png, results", "**/*.png", "results/, figs/", "a.txt, missing"]
SOFTWARE = {"env/pyvenv.cfg": "env/lib/module.py", "figs/__pycache__/x.pyc": ".cache/pip/wheel"}
SUFFIX = re.compile(r"\.proc[0-9]+")


@dataclass
class Written:
    path: str
    content: bytes
    is_result: bool


@dataclass
class Plan:
    """What one job does."""

    ending: str
    stdout: bytes
    stderr: bytes
    files: list[Written] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)


class Sweep:
    def __init__(self, user, seed):
        self.user, self.random = user, Random(seed)
        self.listed = self.random.choice(LISTS)
        self.is_spooled = self.random.random() < 0.25
        self._contents = 0
        user.write("given", "an input"), user.write("data/given", "an input in a folder")
        self.plans = [self._plan(proc) for proc in range(self.random.randint(2, 6))]

    def run(self):
        user, pool = self.user, self.user.pool
        cases = "".join(f"{proc})\n{chr(10).join(plan.lines)}\n;;\n" for proc, plan in enumerate(self.plans))
        commands = {
            "executable": str(user.script(f"set -e\ncase $1 in\n{cases}esac")),
            "arguments": "$(Process)",
            "initialdir": str(user.folder),
            "transfer_input_files": "given, data",
            "output": self.random.choice(["out", "out", "out.$(Process)"]),
            "error": self.random.choice(["err", "out"]),
            "log": "log",
        }
        # Jobs that list the same outputs get a sandbox without asking.
        commands |= {"transfer_output_files": self.listed} if self.listed else SANDBOXED
        submitted = pool.submit(commands, count=len(self.plans), spool=self.is_spooled)
        for proc, plan in enumerate(self.plans):
            if plan.ending in ("remove", "hold"):
                user.paused(f"never{proc}")
                getattr(pool, plan.ending)(JobId(submitted.cluster, proc))
        until(lambda: not pool.jobs(submitted, constraint="JobStatus == 1 || RemoteHost isnt undefined"))
        if self.is_spooled:
            for job in self.random.sample(list(submitted.job_ids), len(self.plans)):
                pool.transfer_data(job)
        ads = pool.jobs(submitted) + pool.history(submitted)
        self.ads = {ad["ProcId"]: ad for ad in ads}
        return self

    def check(self):
        folder = self.user.folder
        assert not list(folder.rglob(".pycondor-*"))
        files = (path for path in folder.rglob("*") if path.is_file())
        home = {path.read_bytes(): path.relative_to(folder).as_posix() for path in files}
        assert sorted(self.ads) == list(range(len(self.plans)))
        for proc, plan in enumerate(self.plans):
            ad = self.ads[proc]
            left = ad.get("FilesLeft", [])
            assert len(left) <= 20
            if self.is_spooled and plan.ending == "remove":
                assert [each["Name"] for each in left] == ["./"]
                continue
            self._check_streams(ad, plan)
            assert len(left) == 20 or "./" not in [each["Name"] for each in left]
            absent = [file for file in plan.files if file.content and file.content not in home]
            for file in absent:
                assert any(_names(each["Name"], file.path) for each in left), (proc, file.path, left)
                assert plan.ending in ("remove", "hold") or not self._is_wanted(file), (proc, file.path, left)
            assert sum(each["Bytes"] for each in left) == sum(len(file.content) for file in absent)
            for file in plan.files:
                if file.content and file.content in home:
                    self._check_place(ad, file, home[file.content])
            if ad["JobStatus"] == JobStatus.COMPLETED and not self.is_spooled:
                self._check_event(ad, left)

    def _check_streams(self, ad, plan):
        expected = {ad["Out"]: plan.stdout}
        expected[ad["Err"]] = expected.get(ad["Err"], b"") + plan.stderr
        assert {name: (self.user.folder / name).read_bytes() for name in expected} == expected

    def _check_place(self, ad, file, place):
        """It is where its user would look, or its job's ad says where else."""
        usual = SUFFIX.sub("", place)
        if self.listed is None:
            assert usual == file.path
        else:  # It may have lost its folders, gone into a folder of its name, or gained a number.
            assert re.sub(r"\.[0-9]+$", "", posixpath.basename(usual)) == posixpath.basename(file.path)
        if usual != place:
            told = [each["SavedAs"] for each in ad.get("FilesRenamed", [])]
            assert any(_names(f"{name}/", f"{place}/") for name in told), (ad["ProcId"], place, told)

    def _check_event(self, ad, left):
        def terminated():
            events = self.user.pool.events(self.user.folder / "log", timeout_s=0)
            return [event for event in events if event.type == 5 and event.job.proc == ad["ProcId"]]

        (event,) = until(terminated)
        for each in left:
            assert any(line.startswith(f"Left behind {each['Name']} (") for line in event.details)

    def _is_wanted(self, file):
        if self.listed is None:
            return file.is_result
        if file.path.startswith("._tmp/") or posixpath.basename(file.path).startswith("."):
            return False
        patterns = {
            "*.png, results": ["?.png", "results", "results/*"],
            "**/*.png": ["*.png"],
            "results/, figs/": ["results/*", "figs/*"],
            "a.txt, missing": ["a.txt", "a.txt/*"],
        }
        return any(fnmatchcase(file.path, pattern) for pattern in patterns[self.listed])

    def _plan(self, proc):
        choose = self.random.choice
        plan = Plan(choose(ENDINGS), f"stdout of {proc}\n".encode(), f"stderr of {proc}\n".encode())
        plan.lines += [f"echo stdout of {proc}", f"echo stderr of {proc} >&2"]
        for _ in range(self.random.randint(0, 8)):
            self._write(plan, posixpath.join(choose(FOLDERS), choose(NAMES)), is_result=True)
        if self.random.random() < 0.3:
            for path in choose(list(SOFTWARE.items())):
                self._write(plan, path, is_result=False)
        if self.random.random() < 0.3:  # More than can be named one by one.
            for number in range(choose([1, 25])):
                if self._write(plan, path := f"tool/{number}/program", is_result=False):
                    plan.lines.append(f"touch -d 2001-01-01 {path}")
            self._write(plan, "tool/made", is_result=True)
        if self.random.random() < 0.3:
            content = self._content(100)
            plan.lines.append(f'cat "$SIGNS/{self._contents}" > "$TMPDIR/scratch"')
            is_apart = self.listed is None or "*" in self.listed
            plan.files.append(Written("._tmp/scratch" if is_apart else "scratch", content, is_result=False))
        if self.random.random() < 0.3:
            plan.lines += ["mkfifo pipe", "ln -s nowhere dangling"]
        plan.lines.append(f"pause never{proc}" if plan.ending in ("remove", "hold") else plan.ending)
        return plan

    def _write(self, plan, path, *, is_result):
        """Gives whether it could: no name can be both a file and a folder."""
        files = [*(each.path for each in plan.files), "given", "data/given"]
        if any(_names(f"{path}/", other) or _names(f"{other}/", path) for other in files):
            return False
        if path in files[:-2]:
            return False
        plan.files.append(Written(path, self._content(self.random.choice(SIZES)), is_result))
        if folder := posixpath.dirname(path):
            plan.lines.append(f"[ -d {shlex.quote(folder)} ] || mkdir -p {shlex.quote(folder)}")
        plan.lines.append(f'cat "$SIGNS/{self._contents}" > {shlex.quote(path)}')
        return True

    def _content(self, size):
        """No two are alike, unless they are empty."""
        self._contents += 1
        content = b"%d:" % self._contents + self.random.randbytes(size) if size else b""
        (self.user.signs / str(self._contents)).write_bytes(content)
        return content


def _names(name, path):
    """Whether an entry of FilesLeft stands for the path."""
    return name in ("./", path) or (name.endswith("/") and path.startswith(name))
