"""How NCCL will address each RDMA port that carries the job's traffic (its transport/net_ib/connect.cc)."""

from __future__ import annotations

from preflight.facts import Absent, Fact, Failed, known
from preflight.facts.network import Network
from preflight.facts.rails import NcclPort
from preflight.facts.rdma import Verbs
from preflight.facts.software import NetPlugin
from preflight.predict import gids
from preflight.predict.addresses import subnet
from preflight.predict.fabric import Fabric, Transport
from preflight.predict.nccl_settings import NcclVersion, Settings
from preflight.predict.port_roles import Hca
from preflight.predict.shape import Shape


def nccl_ports(
    shape: Shape,
    verbs: Verbs,
    fabric: Fabric,
    transport: Transport,
    settings: Settings,
    nccl_version: NcclVersion,
    net_plugin: Fact[NetPlugin],
    network: Fact[Network],
) -> Fact[tuple[NcclPort, ...]]:
    if shape.backend != "nccl" or transport.name in (None, "Socket"):
        return Absent("the job uses no RDMA between nodes")
    if fabric.efa and transport.name == "Libfabric":
        return Failed("EFA has no reliable connections to test")
    # HPC-X's plugin makes the same calls as NCCL, unless it is told to go through UCX.
    is_ucx = "ucx" in f"{settings.text('NCCL_NET')} {settings.text('NCCL_PLUGIN_P2P')}".lower()
    if transport.name != "IB" and (transport.name != "IBext" or is_ucx):
        return Failed("NCCL's network plugin chooses its own path")
    hcas = [hca for hca in fabric.carrying if hca in transport.hcas]
    if not hcas or any(hca.port.gids is None for hca in hcas):
        return Failed("the GID tables cannot be read" if hcas else "NCCL's ports are not those of a fabric")
    seen = known(network)
    subnets = {(each.interface, each.ip.partition("%")[0]): subnet(each) for each in (seen.addresses if seen else ())}
    unseen = "a network plugin may choose another path" if isinstance(net_plugin, Failed) else ""

    def described(hca: Hca) -> NcclPort:
        index, is_roce = gids.chosen_slot(hca.port, settings, nccl_version.number), hca.port.link_layer == "Ethernet"
        gid = gids.gid_at(hca.port, index)
        is_slower = any((hca.port.gbps or 0) < (other.port.gbps or 0) for other in hcas)
        port = NcclPort(
            hca.device.name,
            hca.port.number,
            is_roce,
            position=f"{hca.device.pci_path.rpartition('/')[2] or hca.device.name}:{hca.port.number}",
            gid_index=index,
            # InfiniBand finds its peer by LID, and so can do without.
            gid=gid.address if gid else "" if is_roce else "::",
            routable_index=gids.routable_slot(hca.port),
            interface=gid.interface if gid else "",
            traffic_class=max(0, settings.integer("NCCL_IB_TC", 0)) & 0xFF,
            service_level=max(0, settings.integer("NCCL_IB_SL", 0)) & 0xFF,
            partition_index=settings.integer("NCCL_IB_PKEY", 0) & 0xFFFF,
            doubt=fabric.spared([hca]) or ("NCCL may pass over this slower port" if is_slower else unseen),
            gigabits=round(hca.port.gbps or 0),
        )
        is_routable = is_roce and gid and not gids.is_link_local(gid)
        return port._replace(subnet=subnets.get((port.interface, port.ip), "")) if is_routable else port

    # A GPU takes the adapter that is nearest on the bus, whatever its name.
    return tuple(map(described, sorted(hcas, key=lambda hca: hca.device.pci_path.rpartition("/")[2])))
