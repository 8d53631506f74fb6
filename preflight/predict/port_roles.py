"""Which RDMA ports are the fabric that joins the GPUs of different nodes. Many are there for something else.

Nothing on a port says what it is for, so this goes by how GPU servers are built: the compute ports are of one kind,
the fastest of that kind, and about one for each GPU.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from preflight.facts import Absent, Fact, known
from preflight.facts.gpu import Nvml, Pci
from preflight.facts.network import Routing
from preflight.facts.rdma import SWITCH_PORT_GBPS, Rdma, RdmaDevice, RdmaPort

# The fabric. A job that loses all of these fails.
COMPUTE = "compute"
# May be the fabric, or an ordinary card that also offers RDMA, or never cabled. Its loss is a warning.
POSSIBLE = "possible"
# For storage or management, or unplugged, beside the fabric.
SIDE = "side"
# A cloud's Ethernet adapter, whose network carries no RDMA.
CLOUD = "cloud"
# Manages the NVSwitches of its own board, and leads to no other node.
SWITCH = "switch"

_INFINIBAND = "InfiniBand"
# Azure offers RDMA on InfiniBand alone. Its images call the Ethernet adapter mlx5_an0.
_CLOUD_NAMES = ("mlx5_an", "mana")
# Intel's cards offer RDMA as soon as the driver loads, whether or not anyone set the network up for it.
_ORDINARY_NAMES = ("irdma", "i40iw", "i40e", "ice")
# Ethernet is taken for a fabric from this much in all, in ports of at least the second rate.
_FABRIC_GBPS, _FABRIC_PORT_GBPS = 400, 100
# From this many GPUs on, a row of unplugged adapters is more than spare ports.
_SERVER_GPUS = 4
_SWITCH_FUNCTIONS = 4
_BLACKWELL = 10


class _Port(NamedTuple):
    device: RdmaDevice
    port: RdmaPort

    @property
    def name(self) -> str:
        return f"{self.device.name}:{self.port.number}"

    @property
    def slot(self) -> str:
        """The PCI address without the function, which the ports of one card share; empty if it is not known."""
        return self.device.pci_path.rpartition(".")[0]

    @property
    def card(self) -> str:
        return self.slot or self.device.name

    @property
    def rate(self) -> float:
        return self.port.gbps or 0

    @property
    def layer(self) -> str:
        return self.port.link_layer

    @property
    def has_link(self) -> bool:
        """Without one the rate means nothing: an unplugged 400 Gb/s port reads 10 or 40."""
        return self.port.state in ("ACTIVE", "INIT", "ARMED")

    def is_called(self, prefixes: tuple[str, ...]) -> bool:
        return self.device.name.startswith(prefixes) or self.device.driver.startswith(prefixes)


def is_efa(device: RdmaDevice) -> bool:
    return device.driver == "efa" or device.name.startswith("efa_")


def port_roles(rdma: Rdma | None, nvml: Fact[Nvml], pci: Fact[Pci], routing: Fact[Routing]) -> dict[str, str]:
    """The role of every InfiniBand, RoCE and EFA port, under `device:port`."""
    every = [_Port(device, port) for device in (rdma.devices if rdma else ()) for port in device.ports]
    roles = {each.name: COMPUTE for each in every if is_efa(each.device)}
    has_efa = bool(roles)
    ports = [each for each in every if each.name not in roles and each.layer in (_INFINIBAND, "Ethernet")]
    roles |= {each.name: CLOUD for each in ports if each.is_called(_CLOUD_NAMES)}
    roles |= {each.name: SWITCH for each in _switch_ports(ports, nvml)}
    ports = [each for each in ports if each.name not in roles]

    gpus = _gpu_count(nvml, pci)
    linked = [each for each in ports if each.has_link]
    best, is_fabric = _best(linked, gpus, known(routing))
    missed, is_all_down = _missed([each for each in ports if not each.has_link], linked, best, is_fabric, gpus)
    roles |= {each.name: SIDE for each in ports}
    if not is_all_down and (is_fabric or not has_efa):
        has_enough = sum(each.port.state == "ACTIVE" for each in best) >= max(gpus, 1)
        needed = [each for each in best if each.port.state == "ACTIVE" or not has_enough]
        roles |= {each.name: COMPUTE if is_fabric else POSSIBLE for each in needed}
    return roles | {each.name: COMPUTE if is_all_down else POSSIBLE for each in missed if not has_efa}


def are_spare(names: Iterable[str], rdma: Rdma | None, nvml: Fact[Nvml], pci: Fact[Pci]) -> bool:
    """Whether none of these ports, which were active once, is part of the fabric."""
    roles = port_roles(rdma, nvml, pci, Absent("routes play no part"))
    every = (_Port(device, port) for device in (rdma.devices if rdma else ()) for port in device.ports)
    ports = {each.name: each for each in every}
    working = _fastest([each for name, each in ports.items() if each.has_link and roles.get(name) == COMPUTE])
    gpus = _gpu_count(nvml, pci)
    is_whole = 0 < gpus <= len(working) and len(working) % gpus == 0
    is_roce = any(each.layer != _INFINIBAND for each in working)

    def is_spare(name: str) -> bool:
        port, role = ports.get(name), roles.get(name)
        if role in (COMPUTE, CLOUD, SWITCH) or (port and port.has_link):
            return role != COMPUTE
        # A port without a link no longer tells its rate, so it is judged by those that are left.
        return is_whole or (port is not None and port.layer != _INFINIBAND and not is_roce)

    return all(map(is_spare, names))


def _gpu_count(nvml: Fact[Nvml], pci: Fact[Pci]) -> int:
    """A job or a container sees only its share of the GPUs, and the bus shows them all."""
    return max(len(getattr(nvml, "gpus", ())), len(getattr(pci, "gpus", ())))


def _switch_ports(ports: Sequence[_Port], nvml: Fact[Nvml]) -> list[_Port]:
    """Only root can read the mark, so they are also known by their shape: on HGX B200 and B300, four on one card."""
    marked = {each.card for each in ports if each.device.manages_switches}
    slow = [each for each in ports if each.layer == _INFINIBAND and each.has_link and each.rate <= SWITCH_PORT_GBPS]
    sizes = Counter(each.slot for each in slow)
    is_blackwell = any(gpu.capability and gpu.capability[0] == _BLACKWELL for gpu in getattr(nvml, "gpus", ()))
    alike = [each for each in slow if is_blackwell and not marked and sizes[each.slot] == _SWITCH_FUNCTIONS]
    return alike or [each for each in ports if each.card in marked]


def _best(linked: Sequence[_Port], gpus: int, routing: Routing | None) -> tuple[list[_Port], bool]:
    """The ports that the GPUs will prefer, and whether they are surely a fabric."""
    infiniband = _leading([each for each in linked if each.layer == _INFINIBAND], gpus)
    ethernet = _leading([each for each in linked if each.layer != _INFINIBAND], gpus)
    is_roce = _is_roce_fabric(ethernet, routing)
    main, other = infiniband, ethernet
    if not infiniband or (is_roce and _width(ethernet, gpus) > _width(infiniband, gpus)):
        main, other = ethernet, infiniband
    has_enough = len(main) >= gpus and len(main) > len(other)
    rivals = [each for each in other if each.rate >= _top(main) and not has_enough]
    return main + rivals, bool(infiniband) or is_roce


def _top(ports: Iterable[_Port]) -> float:
    return max((each.rate for each in ports), default=0)


def _fastest(ports: Sequence[_Port]) -> list[_Port]:
    top = _top(ports)
    return [each for each in ports if each.rate == top]


def _width(ports: Sequence[_Port], gpus: int) -> float:
    return sum(sorted((each.rate for each in ports), reverse=True)[: max(gpus, _SERVER_GPUS)])


def _leading(ports: list[_Port], gpus: int) -> list[_Port]:
    """The fastest; and where the GPUs cannot share those evenly, the next ones, which are probably degraded."""
    fastest = _fastest(ports)
    if not (gpus and ports):
        return ports
    if len(fastest) > 1 and gpus % len(fastest) == 0 and len(ports) != gpus:
        return fastest
    least = sorted((each.rate for each in ports), reverse=True)[:gpus][-1]
    return [each for each in ports if each.rate >= least]


def _is_roce_fabric(ports: Sequence[_Port], routing: Routing | None) -> bool:
    if any(each.device.driver == "rxe" for each in ports):
        # Soft-RoCE exists only where someone made it.
        return True
    fast = [each for each in ports if each.rate >= _FABRIC_PORT_GBPS and not each.is_called(_ORDINARY_NAMES)]
    interfaces = {gid.interface for each in fast for gid in each.port.gids or () if gid.interface}
    # On a network of their own, half as much will do.
    is_apart = bool(interfaces and routing and interfaces.isdisjoint(routing.default_interfaces))
    return sum(each.rate for each in fast) >= _FABRIC_GBPS / (1 + is_apart)


def _missed(
    down: Sequence[_Port], linked: Sequence[_Port], best: Sequence[_Port], is_fabric: bool, gpus: int
) -> tuple[list[_Port], bool]:
    """The ports without a link that the GPUs may lack, and whether those are surely the whole fabric."""
    in_use = {each.card for each in linked}
    dark = [each for each in down if each.card not in in_use and each.port.state]
    fastest = _fastest(best)
    is_served = len(fastest) >= gpus or (len(fastest) >= _SERVER_GPUS and _top(best) > _FABRIC_PORT_GBPS)
    for layer, usual in ((_INFINIBAND, gpus // 2), ("Ethernet", gpus)) if gpus >= _SERVER_GPUS else ():
        row = [each for each in dark if each.layer == layer and not each.is_called(_ORDINARY_NAMES)]
        cards = len({each.card for each in row})
        if cards >= max(_SERVER_GPUS, usual) and cards > len(fastest) and not is_served:
            # A site may cable only one or two of a server's adapters.
            alike = [each for each in best if each.layer == _INFINIBAND or each.rate >= _FABRIC_GBPS]
            return row, not alike or _top(alike) < _top(row)
        if is_fabric and fastest[0].layer == layer and gpus / 2 < len(fastest) < gpus <= len(fastest) + cards:
            return row, False
    if is_fabric:
        return [], False
    return [each for each in dark if each.layer == _INFINIBAND or not linked], False
