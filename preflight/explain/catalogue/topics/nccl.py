"""NCCL's own copy and settings, and nodes that differ in them."""

from preflight.explain.catalogue import clues
from preflight.explain.catalogue.entries import (
    ACROSS_NODES,
    Cause,
    Clue,
    certain,
    echo,
    error,
    likely,
    possible,
    symptom,
    warning,
    when,
)
from preflight.findings.fixes import AddCapability, SetVariable, UnsetVariable

CAUSES = (
    Cause(
        "nccl.library",
        "The job loads another NCCL than the one it was built for, or none.",
        "Reinstall the nvidia-nccl wheel that torch asks for, alone, and take other copies off LD_LIBRARY_PATH and "
        "LD_PRELOAD.",
        checks="nccl.library nccl.wheels",
    ),
    Cause(
        "nccl.network",
        "The network that NCCL_NET or NCCL_NET_PLUGIN asks for could not be started.",
        "Install the plugin and pass the devices that it needs, or unset the variable.",
        checks="nccl.network rdma.devices",
    ),
    Cause(
        "nccl.settings",
        "An NCCL setting, in the environment or in nccl.conf, has a value that cannot work.",
        "Unset the NCCL_* variables that the job does not need, and read /etc/nccl.conf and ~/.nccl.conf.",
        checks="nccl.values nccl.names nccl.config nccl.leftovers",
    ),
    Cause(
        "nccl.topology",
        "NCCL could not make sense of the topology, from /sys, NCCL_TOPO_FILE or NCCL_GRAPH_FILE.",
        "Mount the real /sys in the container, and use the topology file of this machine type or none.",
        "Unset NCCL_GRAPH_FILE, in /etc/nccl.conf too.",
        checks="nccl.topology",
    ),
    Cause(
        "nccl.cumem_host",
        "NCCL's cuMem host buffers do not work here: NUMA calls are blocked, or a NUMA node has no memory.",
        SetVariable("NCCL_CUMEM_HOST_ENABLE", "0"),
        AddCapability("SYS_NICE"),
        checks="limits.numa_calls gpu.numa",
    ),
    Cause(
        "nccl.host_identity",
        "NCCL takes different nodes for one, because they share NCCL_HOSTID, or a name and a boot id.",
        UnsetVariable("NCCL_HOSTID"),
        checks="nccl.values cluster.identity",
        command=ACROSS_NODES,
    ),
    Cause(
        "nccl.unspecified",
        "NCCL failed, and this log holds no known reason for it.",
        "Run again with NCCL_DEBUG=INFO, and pass the logs of every node.",
        command="preflight check -- LAUNCH…",
    ),
    Cause(
        "cluster.nccl_version",
        "The nodes run different versions of NCCL, which cannot talk to each other.",
        "Use one image or environment on every node.",
        checks="cluster.drift nccl.library",
        command=ACROSS_NODES,
    ),
    Cause(
        "cluster.software",
        "The nodes run different versions of Python, Ray or MPI.",
        "Use one image or environment on every node.",
        checks="cluster.drift",
        command=ACROSS_NODES,
    ),
    Cause(
        "cluster.transport",
        "The nodes did not choose the same network, so they hang or fail when they connect.",
        "Give every node the same RDMA devices, network plugin and NCCL_* settings.",
        checks="cluster.drift rdma.devices nccl.network",
        command=ACROSS_NODES,
    ),
    Cause(
        "cluster.adapters",
        "The nodes use different numbers or kinds of RDMA ports.",
        "Bring the missing ports up, or set NCCL_IB_HCA to the ports that every node has.",
        checks="cluster.drift rdma.ports rdma.selection",
        command=ACROSS_NODES,
    ),
    Cause(
        "cluster.settings",
        "The ranks disagree on an NCCL setting or on the topology.",
        "Give every node the same NCCL_* variables and nccl.conf.",
        checks="cluster.drift nccl.config",
        command=ACROSS_NODES,
    ),
)

_ALLOCATION_FAILED = Clue("NCCL WARN * {Cuda failure|shared memory segment}")
_NUMA_REFUSED = Clue("{get_mempolicy|set_mempolicy|mbind}: Operation not permitted")
_GRAPH_FILE = Clue("NCCL_GRAPH_FILE set")


def _unwound(transport: str) -> Clue:
    """NCCL prints each call that passes an error up, which shows the transport that it came from."""
    return Clue(f"NCCL INFO * transport/{transport}* -> {{1|2|3}}")


MESSAGES = (
    error(
        """
        undefined {symbol: |reference to }{|"|'|`}{nccl|pnccl}
        libnccl.so * {cannot open shared object file|undefined symbol}
        Failed to load NCCL library
        Failed to import NCCL library
        NCCL library is {too old|not backwards compatible}
        name 'ncclGetVersion' is not defined
        Invalid config blocking attribute value -2147483648
        """,
        likely("nccl.library"),
    ),
    error("{Mismatched NCCL version detected|NCCL version mismatch with remote peer}", certain("cluster.nccl_version")),
    error(
        """
        Error: network * not found
        Failed to initialize any NET plugin
        """,
        when(Clue("NET/IB : No device found"), likely("rdma.devices"), possible("nccl.network")),
        likely("nccl.network"),
        possible("rdma.devices"),
    ),
    error(
        """
        Invalid NCCL_COMM_ID
        Invalid value for environment variable: {NCCL|TORCH_NCCL}
        Unrecognized {element|prefix} token
        no algorithm/protocol * available
        Invalid config * attribute value
        Invalid NCCL_COMM_BLOCKING
        Could not force merge NICs
        {NCCL_WORK_FIFO_DEPTH=* is too small|All entries except the first must have a prefix|No valid * pair found}
        NCCL_NVLS_ENABLE has been set to
        """,
        likely("nccl.settings"),
    ),
    warning("NCCL INFO Invalid value * for NCCL_", possible("nccl.settings")),
    error(
        """
        {XML Parse :|XML Import |Error : XML parser|Could not open XML|Error : too many XML}
        Could not find {real path of|a path for pattern|NET with id|intermediate GPU|node of type}
        Could not find {gpu rank|local GPU with rank|NIC for rank}
        {Attribute * of node * not found|Failed to find reverse path}
        Error : {ring * does not|could not find CPU close to GPU}
        """,
        likely("nccl.topology"),
        unless="{falling back|Ignoring}",
    ),
    error(
        """
        {cuMemCreate|cuMemHostAlloc|ncclCuMemHostAlloc} * {failed|invalid argument}
        transport/shm.cc * Cuda failure
        include/alloc.h * Cuda failure {1 |}'invalid argument'
        """,
        when(_NUMA_REFUSED, likely("limits.numa_calls"), possible("nccl.cumem_host")),
        likely("nccl.cumem_host"),
        possible("limits.numa_calls"),
        unless="out of memory",
    ),
    # NCCL goes on with /dev/shm after this one.
    warning(
        "NCCL INFO cuMem host allocations do not appear to be working",
        when(_ALLOCATION_FAILED, possible("nccl.cumem_host")),
    ),
    error("Detected mixed local * device counts", likely("cluster.adapters")),
    # The types tell a connection of NCCL's TCP transport from one of its RDMA transport.
    error("socketFinalizeAccept* wrong type", likely("cluster.transport"), possible("cluster.nccl_version")),
    warning("{NCCL INFO|NCCL WARN} NET/IB * has a different number of devices", likely("cluster.adapters")),
    error(
        "{Message truncated : received|message truncated : receiving}",
        possible("cluster.settings"),
        possible("app.collective_mismatch"),
        possible("cluster.nccl_version"),
    ),
    error("{NCCL WARN|RCCL} * mismatch * across ranks", likely("cluster.settings")),
    error("{No transport found|has no transport for * peer}", possible("nccl.settings"), possible("cluster.transport")),
    echo(
        """
        nccl{System|Internal|UnhandledCuda}Error
        NCCL * {unhandled system error|unhandled cuda error}
        NCCL {error|failure} * {internal error|invalid usage|invalid argument}
        ncclInvalid{Usage|Argument}
        NCCL communicator was aborted
        {Failed to execute operation|Error encountered progressing operation}
        """,
        when(clues.UNREACHABLE_INTERFACE, possible("net.interface"), possible("nccl.unspecified")),
        when(_NUMA_REFUSED, possible("limits.numa_calls"), possible("nccl.unspecified")),
        when(_GRAPH_FILE, possible("nccl.topology"), possible("nccl.unspecified")),
        when(_unwound("net_ib"), possible("rdma.unspecified"), possible("rdma.gid")),
        when(_unwound("shm"), possible("shm.size"), possible("nccl.cumem_host")),
        when(_unwound("p2p"), possible("gpu.p2p"), possible("launch.gpu_binding")),
        when(_unwound("nvls"), possible("gpu.nvls"), possible("gpu.fabric")),
        possible("nccl.unspecified"),
        after_training=(likely("teardown.process_group"),),
    ),
    # NCCL's calls to share memory between GPUs are the ones that a healthy CUDA refuses.
    symptom(
        "Cuda failure * '{invalid argument|operation not supported|invalid resource handle|mapping of buffer}",
        possible("gpu.p2p"),
        possible("launch.gpu_binding"),
        possible("nccl.cumem_host"),
    ),
    symptom(
        "Cuda failure * '",
        possible("cuda.unspecified"),
        possible("gpu.p2p"),
        unless="initialization error",
    ),
    echo("NCCL INFO graph/{paths|topo|search|xml}.cc:* -> 3", possible("nccl.topology")),
)
