"""Machines made of Linux namespaces, on one private bridge with no route out.

Each has its own network, processes, name and writable disk. The rest of this machine's files are read-only to it.
"""

import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

SUBNET = "10.77.0"
NAMES = ["store", "head", *(f"worker-{number}" for number in range(1, 9))]
_OWN_DISK = """
    for point in $(findmnt --list --noheadings --output TARGET | grep -Ev '^/(proc|sys|dev)'); do
        mount -o remount,bind,ro "$point"
    done
    mount --bind "$1/hosts" /etc/hosts
    mount --bind "$1/nsswitch.conf" /etc/nsswitch.conf
    mount -t tmpfs tmpfs /dev/shm
    mount --bind "$1" /tmp
    mount -o remount,bind,rw /tmp
"""


def address_of(name):
    return f"{SUBNET}.{NAMES.index(name) + 1}"


class Machine:
    """`disk` is its /tmp. Switching it off ends all that was started on it."""

    def __init__(self, name, disk, variables):
        self.name, self.disk, self.address, self.variables = name, disk, address_of(name), variables
        script = (
            f"set -e; hostname {name}; ip link set lo up; {_OWN_DISK if disk else ''}\necho up; exec sleep infinity"
        )
        namespaces = ["unshare", "--net", "--mount", "--uts", "--pid", "--mount-proc", "--fork", "--kill-child"]
        self._power = subprocess.Popen([*namespaces, "sh", "-c", script, "sh", disk or ""], stdout=subprocess.PIPE)
        with self._power.stdout as said:
            assert said.readline() == b"up\n"
        self.pid = Path(f"/proc/{self._power.pid}/task/{self._power.pid}/children").read_text().strip()

    def start(self, *command, log):
        enter = ["nsenter", "--target", self.pid, "--net", "--mount", "--uts", "--pid", "--wdns=/tmp"]
        with log.open("a") as file:
            return subprocess.Popen([*enter, *map(str, command)], env=self.variables, stdout=file, stderr=file)

    def switch_off(self):
        self._power.kill()
        self._power.wait()


class Network:
    """The bridge lies in the machine "store", which alone sees this machine's disks."""

    def __init__(self, folder, variables, stack):
        self.folder, self._variables, self._stack = folder, variables, stack
        self.store = self._switch_on("store", None)
        self.run(
            self.store,
            "sh",
            "-ec",
            f"ip link add name bridge0 up type bridge; ip addr add {self.store.address}/24 dev bridge0",
        )

    def add(self, name):
        (disk := self.folder / name).mkdir(exist_ok=True)
        (disk / "hosts").write_text("127.0.0.1 localhost\n" + "".join(f"{address_of(each)} {each}\n" for each in NAMES))
        (disk / "nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files\n")  # so no DNS server is asked
        machine = self._switch_on(name, disk)
        cable = ["ip", "link", "add", "name", name, "up", "master", "bridge0", "type", "veth", "peer", "name", "eth0"]
        subprocess.run(["nsenter", "--target", self.store.pid, "--net", *cable, "netns", machine.pid], check=True)
        self.run(machine, "sh", "-ec", f"ip link set eth0 up; ip addr add {machine.address}/24 dev eth0")
        return machine

    def connect(self, machine, connected):
        """Off the bridge, its packets vanish and nobody is told."""
        self.run(self.store, "ip", "link", "set", machine.name, *(["master", "bridge0"] if connected else ["nomaster"]))

    def run(self, machine, *command):
        """What the command printed. It must succeed."""
        log = self.folder / f"{machine.name}-{time.monotonic_ns()}.log"
        assert machine.start(*command, log=log).wait() == 0, log.read_text()
        return log.read_text()

    def _switch_on(self, name, disk):
        machine = Machine(name, disk, self._variables)
        self._stack.callback(machine.switch_off)
        return machine


@contextmanager
def private_network(folder, variables):
    with ExitStack() as stack:
        yield Network(folder, variables, stack)
