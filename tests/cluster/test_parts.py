import random
import shlex

import pytest

from preflight.cluster import pairing
from preflight.cluster.all_reduce import read_outcome
from preflight.cluster.place import MeetingPlace, find_place
from preflight.compare.differences import differences
from preflight.engine.judge import judge
from preflight.engine.resolver import Resolver
from preflight.facts.cluster import Picture
from preflight.job import JobFlags, apply_flags, hostlist, read_job
from preflight.predict.blame import apportion
from preflight.report.cluster import text_ending
from tests.kit import HEALTHY, node

STEP = {"SLURM_JOB_ID": "7", "SLURM_NNODES": "3", "SLURM_STEP_ID": "0", "SLURM_NODEID": "0", "SLURMD_NODENAME": "g09"}
STEP |= {"SLURM_STEP_NODELIST": "g[09-10],a1", "SLURM_STEP_TASKS_PER_NODE": "1(x3)"}
MPI = {"OMPI_COMM_WORLD_SIZE": "8", "OMPI_COMM_WORLD_LOCAL_SIZE": "4", "OMPI_COMM_WORLD_LOCAL_RANK": "1"}
MPI |= {"OMPI_COMM_WORLD_RANK": "5", "MASTER_ADDR": "n0", "MASTER_PORT": "5"}
TWO = "--nnodes 2 --master-addr n0"


def place(line, variables=None, launching=True, **flags):
    job, variables = read_job(shlex.split(line), variables or {}, lambda _: False)
    return find_place(apply_flags(job, JobFlags(**flags)), variables, launching)


@pytest.mark.parametrize(
    ("line", "variables", "reason"),
    [
        (f"srun torchrun {TWO} t.py", STEP, "in front of srun"),
        (f"mpirun torchrun {TWO} t.py", {}, "in front of mpirun"),
        ("deepspeed --num_nodes 2 --master_addr n0 t.py", {}, "in front of deepspeed"),
        ("torchrun --nnodes 2 --rdzv-backend etcd t.py", {}, "not on a port"),
        ("torchrun --nnodes 2:4 --rdzv-backend c10d --rdzv-endpoint n0 t.py", {}, "elastic"),
        ("python t.py", {"WORLD_SIZE": "2", "RANK": "0", "MASTER_ADDR": "n0", "MASTER_PORT": "5"}, "nothing shows"),
        ("./start", {"PET_NNODES": "2", "PET_MASTER_ADDR": "n0"}, "nothing shows"),
        (f"torchrun {TWO} t.py", STEP | {"SLURM_STEP_TASKS_PER_NODE": "2(x3)", "SLURM_NTASKS": "6"}, "more launchers"),
        ("python t.py", {"SLURM_NNODES": "2"}, "nothing shows"),
        (f"torchrun {TWO} t.py", {"SLURM_JOB_NUM_NODES": "2", "SLURMD_NODENAME": "n0"}, "a batch script"),
    ],
)
def test_run_does_not_wait_for_nodes_that_may_not_run_it(line, variables, reason):
    assert reason in place(line, variables)


def test_where_run_meets():
    assert place(f"torchrun {TWO} t.py") == MeetingPlace("n0", 29500, 2, True, {})
    assert place("torchrun --nnodes 2 --rdzv-backend c10d --rdzv-endpoint n0 t.py").hosts is None
    assert place("./start", nnodes=(2, 2), master_addr="n0").endpoint == "n0:29500"
    assert place("./a.out", MPI).siblings[:2] == (1, 4)


def test_a_slurm_step_needs_no_endpoint():
    first, next_step = place("python t.py", STEP), place("python t.py", STEP | {"SLURM_STEP_ID": "1"})
    assert (first.host, first.hosts, first.names, first.slurm_job) == ("g09", True, ("g09", "g10", "a1"), "7")
    assert first.port != next_step.port


def test_host_lists():
    assert hostlist.expand("r[0-1]_b[08-09],x,n[3,1]") == ["r0_b08", "r0_b09", "r1_b08", "r1_b09", "x", "n3", "n1"]
    assert hostlist.compress(["n7", "n3", "n10", "n9", "n8", "x", "g01"]) == "g01,n[3,7-10],x"
    assert len(hostlist.expand("n[0-999999999999]")) == 65536
    chance = random.Random(4)
    for _ in range(300):
        names = {f"{chance.choice('ab')}{chance.randrange(120):0{chance.randrange(1, 4)}}" for _ in range(40)} | {"a"}
        assert sorted(hostlist.expand(hostlist.compress(names))) == sorted(names)


@pytest.mark.parametrize("nodes", [33, 64, 1024])
def test_a_bounded_number_of_peers_tells_a_bad_node_from_a_bad_pair(nodes):
    first = pairing.first_round(nodes)
    assert len(first) == pairing.PEERS * nodes

    def blamed(is_blocked):
        tested = first | pairing.follow_ups(nodes, filter(is_blocked, first))
        assert all(source != target for source, target in tested)
        return apportion(tested, set(filter(is_blocked, tested))).nodes

    assert blamed(lambda edge: edge[1] == 17) == blamed(lambda edge: edge[0] == 17) == {17}
    assert blamed(lambda edge: edge == (4, 5)) == {4, 5}


@pytest.mark.parametrize("nodes", [3, 4, 7])
def test_each_node_is_paired_with_both_neighbours_one_at_a_time(nodes):
    rounds = [[node for pair in pairs for node in pair] for pairs in pairing.neighbour_rounds(nodes)]
    assert all(len(each) == len(set(each)) for each in rounds)
    assert sorted(node for each in rounds for node in each) == sorted([*range(nodes)] * 2)


def test_nccls_log_gives_the_transport_and_the_first_error():
    assert read_outcome("h:1 NCCL INFO Using network IB\npreflight gigabits 310.5\n", True)[:3] == ("", "IB", 310.5)
    assert read_outcome("h:1 NCCL WARN Call failed\nRuntimeError: later\n", True).error == "NCCL WARN Call failed"


def test_a_picture_without_names_is_not_drawn():
    report = judge(HEALTHY)
    assert text_ending(report, Picture(2, (), (" F", ". ")), draws=True) == ""


@pytest.mark.parametrize(("machine", "matters"), [({}, True), ({"boot_id": "other"}, False)])
def test_an_interface_name_matters_on_one_machine_and_not_between_nodes(machine, matters):
    second = node({"NCCL_SOCKET_IFNAME": "eth", "NCCL_ALGO": "Ring"}, machine=machine)
    found = {each.fact: each.matters for each in differences({"a": Resolver(node()), "b": Resolver(second)})}
    assert found == {"nccl.NCCL_SOCKET_IFNAME": matters, "nccl.NCCL_ALGO": True}


def test_mpiruns_hosts_are_the_meetings_nodes():
    flags = {"nnodes": (2, 2), "master_addr": "a"}
    assert place("mpirun -H a:4,b:4 python t.py", launching=False, **flags).listed == ("a", "b")
