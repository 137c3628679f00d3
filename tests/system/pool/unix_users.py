"""Real Unix accounts that exist only for the test's processes, in mount namespaces of their own."""

import os
import pwd
import shlex
import subprocess
import sys
from pathlib import Path

from tests.pool.harness import PATIENCE_S

_ENTER = 'mount --bind "$1/passwd" /etc/passwd && mount --bind "$1/group" /etc/group && shift && exec "$@"'
# The interpreter may be in a folder that only root can read, so all is imported first.
_AS_USER = """
import importlib, pkgutil, sys
for package in ("pycondor.config", "pycondor.protocol", "pycondor.client"):
    for module in pkgutil.walk_packages(importlib.import_module(package).__path__, package + "."):
        if not module.name.endswith("__main__") and ".host.windows" not in module.name:
            importlib.import_module(module.name)
import difflib, glob, os
from pycondor.client.cli import main
from pycondor.daemons.host.linux.accounts import become, find_account
folder = os.getcwd()
become(find_account(sys.argv[1]))
os.chdir(folder)
sys.exit(main(sys.argv[2:]))
"""
# A module for the C library's name service, which is down while the file that $DIRECTORY names is missing.
_DIRECTORY = """
#include <nss.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
static int find(const char *name, uid_t uid, struct passwd *entry, char *text, size_t size) {
    FILE *file = fopen(getenv("DIRECTORY"), "re");
    if (!file) return NSS_STATUS_UNAVAIL;
    int is_found = 0;
    while (!is_found && !fgetpwent_r(file, entry, text, size, &entry))
        is_found = name ? !strcmp(name, entry->pw_name) : uid == entry->pw_uid;
    fclose(file);
    return is_found ? NSS_STATUS_SUCCESS : NSS_STATUS_NOTFOUND;
}
int _nss_directory_getpwnam_r(const char *name, struct passwd *entry, char *text, size_t size, int *error) {
    return find(name, 0, entry, text, size);
}
int _nss_directory_getpwuid_r(uid_t uid, struct passwd *entry, char *text, size_t size, int *error) {
    return find(NULL, uid, entry, text, size);
}
"""


def _opened_for_users(spare):
    """Shell commands that let everyone reach Python and pycondor, if those are in a folder such as /root."""
    spare.mkdir(exist_ok=True)
    needed = {Path(each).resolve() for each in (sys.base_prefix, sys.prefix, Path(__file__).parents[3])}
    closed = {top for path in needed for top in path.parents[-2:-1] if not top.stat().st_mode & 0o001}
    commands = [["true"]]
    for top in closed:
        commands.append(["mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", spare])
        for path in sorted(path for path in needed if path.is_relative_to(top)):
            place = spare / path.relative_to(top)
            commands += [["mkdir", "-p", place], ["mount", "--bind", path, place]]
        commands.append(["mount", "--move", spare, top])
    return "; ".join(shlex.join(map(str, words)) for words in commands)


class UnixUsers:
    def __init__(self, site, *names):
        self._site, taken = site, {entry.pw_uid for entry in pwd.getpwall()}
        self._may_run_python = False
        self.uids = dict(zip(names, (uid for uid in range(41000, 42000) if uid not in taken), strict=False))
        passwd, group = (Path("/etc", name).read_text() for name in ("passwd", "group"))
        for name, uid in self.uids.items():
            self.folder(name).mkdir(0o700)
            os.chown(self.folder(name), uid, uid)
            passwd += f"{name}:x:{uid}:{uid}::{self.folder(name)}:/bin/sh\n"
            group += f"{name}:x:{uid}:\n"
        for name, text in (("passwd", passwd), ("group", group)):
            (site.root / name).write_text(text)
            (site.root / name).chmod(0o644)
        site.prefix = ["unshare", "--mount", "sh", "-c", _ENTER, "sh", site.root]

    def let_run_python(self):
        """On the nodes that are made from now on, as a DAG's job needs. Commands then start sooner, too."""
        self._may_run_python = True
        opening = _opened_for_users(self._site.root / "hidden")
        self._site.prefix = [*self._site.prefix, "sh", "-ec", f'{opening}; exec "$@"', "sh"]

    def use_directory(self, *names):
        """Moves these accounts to a directory service, for the nodes that are made from now on."""
        root = self._site.root
        (root / "directory.c").write_text(_DIRECTORY)
        compiling = ["gcc", "-shared", "-fPIC", "-o", "libnss_directory.so.2", "directory.c"]
        subprocess.run(compiling, cwd=root, check=True)
        (root / "nsswitch.conf").write_text("passwd: files directory\ngroup: files\nhosts: files\n")
        lines = (root / "passwd").read_text().splitlines(True)
        (root / "directory").write_text("".join(line for line in lines if line.split(":")[0] in names))
        (root / "directory").chmod(0o644)
        for name in names:
            self.set_uid(name, None)
        using = 'mount --bind "$0/nsswitch.conf" /etc/nsswitch.conf; '
        using += 'exec env LD_LIBRARY_PATH="$0" DIRECTORY="${DIRECTORY:-$0/directory}" "$@"'
        self._site.prefix = [*self._site.prefix, "sh", "-ec", using, root]

    def set_uid(self, name, uid):
        """None deletes the account. The file is rewritten in place, as it is mounted."""
        path = self._site.root / "passwd"
        lines = [line for line in path.read_text().splitlines(True) if not line.startswith(f"{name}:")]
        if uid:
            lines.append(f"{name}:x:{uid}:{uid}::{self.folder(name)}:/bin/sh\n")
            self.uids[name] = uid
            for each in (self.folder(name), *self.folder(name).iterdir()):
                os.chown(each, uid, uid)
        with path.open("r+") as file:
            file.write("".join(lines))
            file.truncate()

    def folder(self, name):
        return self._site.root / name

    def write(self, name, file, text):
        path = self.folder(name) / file
        path.write_text(text)
        path.chmod(0o700)
        os.chown(path, self.uids[name], self.uids[name])
        return path

    def give(self, name, node):
        """Has that user run the node's master and commands, with `node.home` as theirs."""
        uid = self.uids[name]
        for path in (node.home, *node.home.rglob("*")):
            os.chown(path, uid, uid)
        opening = _opened_for_users(self._site.root / "hidden")
        as_user = self._as_user(name)
        node.prefix = [*self._site.prefix, "sh", "-ec", f'{opening}; cd /; exec "$@"', "sh", *as_user]
        node.environment = {"HOME": str(self.folder(name))}
        return node

    def _as_user(self, name):
        return ["setpriv", f"--reuid={self.uids[name]}", f"--regid={self.uids[name]}", "--clear-groups"]

    def pycondor(self, name, node, *words):
        command = [sys.executable, "-c", _AS_USER, name]
        if self._may_run_python:
            command = [*self._as_user(name), sys.executable, "-m", "pycondor.client"]
        return subprocess.run(
            [*self._site.prefix, *command, *map(str, words)],
            cwd=self.folder(name),
            env={**os.environ, "PYCONDOR_HOME": str(node.home), "HOME": str(self.folder(name))},
            capture_output=True,
            text=True,
            timeout=PATIENCE_S,
        )
