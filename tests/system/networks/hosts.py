"""Machines made of namespaces: each has its own network, host name and /etc/hosts.

A namespace has no name, and lasts only as long as its processes. The one that holds it reads a pipe from this
process, so it vanishes however the run ends. No link leads to the real machine's network.
"""

import contextlib
import ctypes
import ipaddress
import json
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import psutil

_CLONE_NEWNET = 0x40000000
_TOOLS = ("ip", "ss", "nft", "unshare", "nsenter")
_PATH = os.pathsep.join([os.environ.get("PATH", os.defpath), "/usr/sbin", "/sbin"])
_SETUP = """set -e
echo "$1" > /proc/sys/kernel/hostname
mount --bind "$2/hosts" /etc/hosts
mount --bind "$2/nsswitch.conf" /etc/nsswitch.conf
echo 0 > /proc/sys/net/ipv6/conf/default/accept_dad
ip link set lo up
echo ready
exec cat
"""


def why_impossible():
    """What keeps this machine from making such hosts, or None."""
    if missing := [tool for tool in _TOOLS if not shutil.which(tool, path=_PATH)]:
        return f"{', '.join(missing)} not found: install iproute2, nftables and util-linux"
    if os.geteuid():
        return "network namespaces need root"
    probe = "ip link add one type veth peer name two && nft add table inet probe"
    tried = subprocess.run(
        ["unshare", "--net", "--mount", "--uts", "sh", "-c", probe],
        env={"PATH": _PATH},
        capture_output=True,
        text=True,
    )
    return f"namespaces with nftables do not work here: {tried.stderr.strip()}" if tried.returncode else None


class Host:
    def __init__(self, name, folder):
        self.name, self._hosts_file = name, folder / "hosts"
        folder.mkdir()
        self._hosts_file.write_text("127.0.0.1 localhost\n::1 localhost\n")
        (folder / "nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files\n")  # No DNS.
        self._holder = subprocess.Popen(
            ["unshare", "--net", "--mount", "--uts", "sh", "-c", _SETUP, "sh", name, folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={"PATH": _PATH},
            start_new_session=True,
        )
        assert self._holder.stdout.readline() == b"ready\n", f"the host {name} could not be made"
        # Entering a mount namespace loses the working folder.
        enter = f'exec nsenter --target {self._holder.pid} --net --mount --uts env -C "$PWD" "$@"'
        self.prefix = ["sh", "-c", enter, "sh"]

    def close(self):
        self._holder.communicate()

    def run(self, *words, given=None):
        done = subprocess.run(
            [*self.prefix, *words], input=given, env={"PATH": _PATH}, capture_output=True, text=True
        )
        assert not done.returncode, f"{words} {given or ''} on {self.name}: {done.stderr}"
        return done.stdout

    def call(self, function):
        """In a thread whose sockets are this host's."""

        def inside():
            with open(f"/proc/{self._holder.pid}/ns/net") as namespace:
                if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), _CLONE_NEWNET):
                    raise OSError(ctypes.get_errno(), "setns failed")
            return function()

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(inside).result()

    def ip(self, *commands):
        self.run("ip", "-batch", "-", given="\n".join(commands) + "\n")

    def plug(self, interface, other, other_interface):
        self.ip(
            f"link add {interface} type veth peer name {other_interface} netns {other._holder.pid}",
            f"link set {interface} up",
        )
        other.ip(f"link set {other_interface} up")

    def renumber(self):
        """Takes the next address, as from a new lease. The old one then answers nothing."""
        [route] = json.loads(self.run("ip", "-json", "route", "show", "default"))
        [link] = json.loads(self.run("ip", "-json", "-4", "address", "show", "eth0"))
        old = ipaddress.ip_address(link["addr_info"][0]["local"])
        self.ip(
            f"address delete {old}/24 dev eth0",
            f"address add {old + 1}/24 dev eth0",
            f"route replace default via {route['gateway']}",
        )
        return str(old + 1)

    def forward(self):
        self.run("sh", "-c", "cd /proc/sys/net; echo 1 > ipv4/ip_forward; echo 1 > ipv6/conf/all/forwarding")

    def filter(self, table, hook, *rules, kind="filter"):
        """Replaces the nftables table of that name."""
        chain = "\n".join([f"type {kind} hook {hook} priority 0;", *rules])
        script = f"table inet {table}\ndelete table inet {table}\n"
        self.run("nft", "-f", "-", given=f"{script}table inet {table} {{\nchain rules {{\n{chain}\n}}\n}}\n")

    def counted(self, table):
        """How many packets the table's counters have seen."""
        entries = json.loads(self.run("nft", "--json", "list", "table", "inet", table))["nftables"]
        steps = (step for entry in entries for step in entry.get("rule", {}).get("expr", ()))
        return sum(step["counter"]["packets"] for step in steps if "counter" in step)

    def received_bytes(self, interface="eth0"):
        [link] = json.loads(self.run("ip", "-json", "-statistics", "link", "show", interface))
        return link["stats64"]["rx"]["bytes"]

    def listeners(self):
        """Each as an address and a port."""
        rows = self.run("ss", "--no-header", "--numeric", "--listening", "--tcp").splitlines()
        return [(ip, int(port)) for ip, _, port in (row.split()[3].rpartition(":") for row in rows)]

    def processes(self):
        """All that were started on it, whoever their parent is now."""

        def namespace(pid):
            with contextlib.suppress(OSError):
                return os.readlink(f"/proc/{pid}/ns/net")

        own = namespace(self._holder.pid)
        return [
            each
            for each in psutil.process_iter()
            if namespace(each.pid) == own and each.pid != self._holder.pid
        ]

    def learn(self, name, *ips):
        with self._hosts_file.open("a") as file:
            file.writelines(f"{ip} {name}\n" for ip in ips)
