"""Declared files that would land on one name, and the wildcards that a list of outputs may have."""

import glob
from random import Random

import pytest

from pycondor.config.transfer_names import matches

OUTPUTS, INPUTS, REMAPS = "transfer_output_files = ", "transfer_input_files = ", "transfer_output_remaps = "


@pytest.fixture(autouse=True)
def some_files(folder):
    for name in ("a/x", "b/x", "b/a.sh", "c/y", "a/lib/one", "b/lib/two", "d/lib/one", "x"):
        folder.write(name)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (f"{OUTPUTS}a/x, b/x", f"job.sub:2: .*both be saved as 'x'. Add {REMAPS}\"b/x = b_x\", or set pre"),
        (f"{OUTPUTS}a/lib, b/lib", "both be saved as 'lib'"),
        (f'{OUTPUTS}a/x, b/x\n{REMAPS}"x = y"', "job.sub:3: .*both be saved as 'y'"),
        (f'{OUTPUTS}a/x, b/x\n{REMAPS}"a/x = c/; b/x = c"', r"both be saved as 'c[/\\]+x'"),
        (f'{OUTPUTS}p, q\n{REMAPS}"p = q"', "both be saved as 'q'"),
        (f'{REMAPS}"p = r; q = ./r"', "both be saved as './r'. Give one of them another name"),
        (f'output = out\n{REMAPS}"p = out"', "the output 'out' and 'p' would"),
        (f"error = err\n{OUTPUTS}sub/err", "the error 'err' and 'sub/err' would"),
        (f"log = log\n{OUTPUTS}log", "the log 'log' and 'log' would"),
        ("output = o$(Process)\nlog = o1", "the output 'o1' and the log 'o1' would"),
        (f"{INPUTS}a/x, b/x", "'a/x' and 'b/x' would both reach the job as 'x'. Rename one"),
        (f"{INPUTS}a/, x", "'a/x' and 'x' would"),
        (f"{INPUTS}a/lib, d/lib", "reach the job as 'lib/one'"),
        (f"{INPUTS}b/a.sh", "the executable .* and 'b/a.sh' would"),
        (f"input = a/x\n{INPUTS}x", "the input 'a/x' and 'x' would"),
        (f"{INPUTS}x, file:///elsewhere/x", "reach the job as 'x'"),
    ],
)
def test_two_declared_files_that_land_on_one_name_are_refused(folder, text, said):
    with pytest.raises(Exception, match=said):
        folder.submit(f"{text}\nqueue 2")


@pytest.mark.parametrize(
    "text",
    [
        f"{OUTPUTS}a/x, b/x\n{INPUTS}a/x, b/x\npreserve_relative_paths = true",
        f'{OUTPUTS}a/x, b/x\n{REMAPS}"b/x = y"',
        f'{OUTPUTS}p, q\n{REMAPS}"p = q; q = p"',
        f'{REMAPS}"p = c; q = c; r = /dev/null; s = /dev/null"',
        f"{OUTPUTS}x, ./x, out, a/*.png, b/*.png, a/, b/\noutput = out\nerror = ./out\nlog = log",
        f"{INPUTS}x, ./x, a.sh, a/lib, b/lib, c/\ninput = x",
        f"universe = local\n{OUTPUTS}a/x, b/x",
    ],
)
def test_names_that_only_look_alike_are_accepted(folder, text):
    assert not folder.submit(f"{text}\nqueue 2").warnings


def test_wildcards_match_what_the_librarys_glob_finds(tmp_path):
    random, tree = Random(1), tmp_path / "tree"
    names = ["a", "b.png", ".c.png", "ab"]
    paths = {"/".join(random.choices(names, k=random.randint(1, 3))) for _ in range(40)}
    for path in paths:
        (tree / path).mkdir(parents=True, exist_ok=True)
    paths = [path.relative_to(tree).as_posix() for path in tree.rglob("*")]
    for _ in range(200):
        parts = random.choices(["*", "**", "*.png", "a", "?b", ".*", "[ab]*"], k=random.randint(0, 2))
        pattern = "/".join([*parts, random.choice(["*", "*.png", "a?", ".*"])])
        found = {path.replace("\\", "/") for path in glob.glob(pattern, root_dir=tree, recursive=True)}
        assert {path for path in paths if matches(pattern, path)} == found, pattern
