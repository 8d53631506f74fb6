import csv

import pytest

from preflight.facts.software import ConfigFile, NcclFiles, NcclTargets, NetPlugin, UcxFiles, Wheels
from tests.checks.cases import case, table
from tests.kit import HEALTHY, NO_GPUS, NONE, node, results, shared

MPI = {"launcher": "mpi"}
ONLY_UCX = {"OMPI_MCA_pml": "ucx"}


def nccl_conf(*lines):
    return {"nccl_files": NcclFiles(system=ConfigFile("/etc/nccl.conf", lines))}


def ucx_conf(*lines):
    return {"ucx_files": UcxFiles((ConfigFile("/etc/ucx/ucx.conf", lines),))}


CASES = [
    case(
        "nccl.library",
        "warn",
        "older",
        "out of LD_PRELOAD",
        nccl_library={"version": (2, 18, 3), "found_by": "LD_PRELOAD"},
    ),
    case("nccl.library", "pass", "newer", nccl_library={"version": (2, 30, 7)}),
    case(
        "nccl.wheels",
        "warn",
        "colliding",
        "uninstall -y nvidia-nccl-cu11",
        wheels=Wheels({"nvidia-nccl-cu11": "2.19.3", "nvidia-nccl-cu12": "2.27.5"}),
    ),
    case("nccl.network", "fail", "IB forced", "unset NCCL_NET", env={"NCCL_NET": "IB"}, rdma=NONE),
    case("nccl.network", "warn", "plugin not found", env={"NCCL_NET_PLUGIN": "ofi"}),
    case("nccl.network", "pass", "no plugin wanted", env={"NCCL_NET_PLUGIN": "none"}),
    case("nccl.network", "pass", "HPC-X comes first", "IBext", net_plugin=NetPlugin("/p.so", "hpcx")),
    case("nccl.names", "warn", "a letter", "export NCCL_SOCKET_IFNAME=eth0", env={"NCCL_SOCKET_IFRAME": "eth0"}),
    case("nccl.names", "warn", "prefix", "NCCL_NET_GDR_LEVEL", env={"CCL_NET_GDR_LEVEL": "PHB"}),
    case("nccl.names", "warn", "case", "NCCL_DEBUG", env={"nccl_debug": "INFO"}),
    case("nccl.names", "warn", "in a file", "/etc/nccl.conf:1", **nccl_conf("NCCL_IB_DISABLED=1")),
    case(
        "nccl.names",
        "pass",
        "others' names",
        env={"NCCL_VERSION": "2", "NCCL_FASTRAK_IFNAME": "e", "CCL_LOG_LEVEL": "i"},
    ),
    case(
        "nccl.names",
        "pass",
        "the library's own",
        env={"NCCL_IB_HCB": "1"},
        nccl_library={"variables": ("NCCL_IB_HCB",)},
    ),
    case("nccl.values", "warn", "true", "export NCCL_P2P_DISABLE=1", env={"NCCL_P2P_DISABLE": "true"}),
    case("nccl.values", "warn", "suffix", "NCCL_BUFFSIZE=4194304", env={"NCCL_BUFFSIZE": "4M"}),
    case("nccl.values", "warn", "octal", "is read as 8", env={"NCCL_IB_TIMEOUT": "010"}),
    case("nccl.values", "warn", "level", "NCCL_DEBUG=INFO", env={"NCCL_DEBUG": "1"}),
    case("nccl.values", "warn", "family", "=AF_INET", env={"NCCL_SOCKET_FAMILY": "IPv4"}),
    case("nccl.values", "fail", "algorithm", "NCCL_ALGO=Ring", env={"NCCL_ALGO": "Rnig"}),
    case("nccl.values", "fail", "torch's boolean", "WAIT=1", env={"TORCH_NCCL_BLOCKING_WAIT": "on"}),
    case(
        "nccl.values",
        "pass",
        "as meant",
        env={
            "NCCL_IB_DISABLE": "false",
            "NCCL_IB_TC": "0x68",
            "NCCL_DEBUG": "info",
            "NCCL_ALGO": "ring;allreduce:^tree",
            "TORCH_NCCL_BLOCKING_WAIT": "True",
        },
    ),
    case("nccl.config", "warn", "export", "as NCCL_DEBUG=INFO", **nccl_conf("export NCCL_DEBUG=INFO")),
    case("nccl.config", "warn", "spaces", **nccl_conf("NCCL_DEBUG = INFO")),
    case("nccl.config", "warn", "quotes", **nccl_conf('NCCL_DEBUG="INFO"')),
    case("nccl.config", "warn", "comment", **nccl_conf("NCCL_DEBUG=INFO # loud")),
    case("nccl.config", "warn", "byte-order mark", **nccl_conf("\ufeffNCCL_DEBUG=INFO")),
    case("nccl.config", "warn", "CR LF", **nccl_conf("NCCL_DEBUG=INFO\r")),
    case("nccl.config", "warn", "twice", "nccl.conf:2 is ignored", **nccl_conf("NCCL_DEBUG=INFO", "NCCL_DEBUG=WARN")),
    case("nccl.config", "warn", "missing file", env={"NCCL_CONF_FILE": "/none"}),
    case(
        "nccl.config", "pass", "CR LF from 2.30", nccl_library={"version": (2, 30, 3)}, **nccl_conf("NCCL_DEBUG=INFO\r")
    ),
    case("nccl.config", "pass", "comment after a number", **nccl_conf("NCCL_IB_TIMEOUT=22 # long")),
    case("nccl.renamed", "warn", "old name", "export TORCH_NCCL_BLOCKING_WAIT=1", env={"NCCL_BLOCKING_WAIT": "1"}),
    case("nccl.renamed", "pass", "old torch", env={"NCCL_BLOCKING_WAIT": "1"}, torch={"version": "2.1.2"}),
    case("nccl.topology", "warn", "missing", env={"NCCL_TOPO_FILE": "/t"}, nccl_targets=NcclTargets({"/t": False}, {})),
    case("nccl.topology", "pass", "present", env={"NCCL_TOPO_FILE": "/t"}, nccl_targets=NcclTargets({"/t": True}, {})),
    case("nccl.leftovers", "warn", "P2P", "unset NCCL_P2P_DISABLE", env={"NCCL_P2P_DISABLE": "1"}),
    case("nccl.leftovers", "warn", "tree only", env={"NCCL_ALGO": "Tree"}),
    case(
        "nccl.leftovers",
        "pass",
        "tuning",
        env={"NCCL_DEBUG": "INFO", "NCCL_PROTO": "^LL128", "NCCL_ALGO": "allreduce:tree"},
    ),
    case("nccl.host_settings", "warn", "lost", "export NCCL_IB_TC=106", host=node(**nccl_conf("NCCL_IB_TC=106"))),
    case("nccl.host_settings", "pass", "logging only", host=node({"NCCL_DEBUG": "INFO"})),
    case("ucx.names", "warn", "plural", "UCX_NET_DEVICES", env={"UCX_NET_DEVICE": "eth0"}),
    case("ucx.names", "warn", "no such parent", "UCX_MM_HUGETLB_MODE", env={"UCX_HUGETLB_MODE": "n"}),
    case("ucx.values", "fail", "false", "UCX_MEMTYPE_CACHE=n", env={"UCX_MEMTYPE_CACHE": "false", **ONLY_UCX}, job=MPI),
    case("ucx.values", "warn", "alloc", env={"UCX_ALLOC": "mmap,heap"}),
    case("ucx.values", "warn", "export", **ucx_conf("export UCX_TLS=tcp")),
    case("ucx.values", "pass", "as saved on Windows", **ucx_conf("\ufeffUCX_MEMTYPE_CACHE = n\r")),
    case("ucx.transports", "fail", "local only", env={"UCX_TLS": "sm,self", **ONLY_UCX}, job=MPI),
    case("ucx.transports", "warn", "MPI has other ways", "without UCX", env={"UCX_TLS": "sm,self"}, job=MPI),
    case("ucx.transports", "pass", "MPI only starts the job", env={"UCX_TLS": "tcp,self,sm"}, job=MPI),
    case(
        "ucx.transports", "pass", "nccl-tests", env={"UCX_TLS": "rc"}, job={**MPI, "entry_script": "/t/all_reduce_perf"}
    ),
    case("ucx.transports", "warn", "half of cuda", "cuda_copy", env={"UCX_TLS": "tcp,cuda_ipc"}, job=MPI),
    case(
        "nccl.network",
        "warn",
        "one rank",
        env={"NCCL_NET": "IB"},
        rdma=NONE,
        job={"nnodes": 1, "node_rank": 0, "nproc_per_node": "1"},
    ),
    case("ucx.transports", "warn", "not an MPI job", env={"UCX_TLS": "sm,self"}),
    case("ucx.transports", "warn", "typo", "UCX_TLS=rc,cuda", env={"UCX_TLS": "rc,cdua"}),
    case("ucx.transports", "warn", "no cuda", "UCX_TLS=rc,sm,cuda", **ucx_conf("UCX_TLS=rc,sm")),
    case("ucx.transports", "pass", "CPU job", env={"UCX_TLS": "tcp"}, **NO_GPUS),
    case(
        "ucx.transports",
        "skip",
        "another processor's section",
        **ucx_conf("[Grace]", "CPU model=Grace", "UCX_TLS=self"),
    ),
    case(
        "ucx.devices",
        "fail",
        "no port",
        "UCX_NET_DEVICES=mlx5_0:1",
        env={"UCX_NET_DEVICES": "mlx5_0", **ONLY_UCX},
        job=MPI,
    ),
    case("ucx.devices", "warn", "one missing", env={"UCX_NET_DEVICES": "eth0,eth9", **ONLY_UCX}, job=MPI),
    case("ucx.devices", "pass", "range from 1.22", env={"UCX_NET_DEVICES": "mlx5_[0-1]"}, ucx={"version": (1, 22, 0)}),
    case("ucx.host_settings", "warn", "lost", host=node({"UCX_IB_GID_INDEX": "3"})),
    case("ucx.host_settings", "pass", "none", host=HEALTHY),
    case("nccl.config", "warn", "CR alone", "with LF line ends", **nccl_conf("NCCL_IB_TC=1\r…")),
    case("nccl.library", "pass", "an image's label", "2.27.5", env={"NCCL_VERSION": "2.18.1"}),
    case("ucx.devices", "warn", "quoted", "export UCX_NET_DEVICES=eth0", env={"UCX_NET_DEVICES": '"eth0"'}),
]
test_case = table(CASES)


@pytest.mark.parametrize("library", ["nccl", "ucx"])
def test_no_real_name_is_taken_for_a_slip(library):
    with shared(f"facts/{library}-variables.tsv").open() as file:
        names = sorted({row["name"] for row in csv.DictReader(file, delimiter="\t")})
    for start in range(0, len(names), 150):
        result = results(node(dict.fromkeys(names[start : start + 150], "")))[f"{library}.names"]
        assert result.status == "pass", result.observed
