"""Advice that every node has the words for, so that one can pass it to another by name."""

from __future__ import annotations

from preflight.findings.fixes import Advice

SENTENCES = {
    "missing": "Look at the missing nodes' logs, or give them longer with --wait.",
    "unreached": "See that the master runs, and that its port is open to this node.",
    "lost": "Look at that node's log and its kernel log.",
    "under way": "End what listens there, or use another port.",
    "refused": "Give every node the same job, token and preflight.",
    "own rank": "Give each node its own rank, such as --node-rank=$SLURM_NODEID inside the task.",
    "own name": "Give each node, or each container, a host name of its own.",
    "same": "Make {} the same on every node.",
    "clock": "As root on that node: chronyc makestep",
    "mtu": "Raise the switches' MTU to the nodes', or on each node as root: ip link set {} mtu 1500",
    "intercepted": "Exempt the job from the proxy; for Istio, label the pods sidecar.istio.io/inject=false.",
    "no route": "Name an interface that the nodes share in NCCL_SOCKET_IFNAME and GLOO_SOCKET_IFNAME.",
    "open ports": "Let TCP on the ephemeral ports (net.ipv4.ip_local_port_range) pass between the job's nodes.",
    "resolve": "Make {} resolve to {} on every node.",
    "nccl log": "Run the job with NCCL_DEBUG=INFO, and give its log to `preflight explain`.",
    "links": "Check that node's links and their error counters.",
    "ask": "The report on {} gives the fix.",
    "firewall": "nft insert rule {} {} {} {} saddr {} tcp dport {} accept",
}


def stock_advice(name: str, *values: str) -> Advice:
    return Advice(SENTENCES[name].format(*values))
