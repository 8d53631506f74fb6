"""Connects n1_1 and n2_1 in one process, measures the rate, and then aims one byte past the peer's pages."""

import json

from preflight.cluster.rdma.queue_pair import QueuePair
from preflight.cluster.rdma.verbs import Library
from preflight.facts.rails import NcclPort

library = Library("libibverbs.so.1")
ports = [NcclPort(f"n{node}_1", 1, True, "", 1, f"::ffff:10.1.0.{node}") for node in (1, 2)]
contexts = [library.open(port.device) for port in ports]


def connected(shift):
    one, other = (QueuePair(library, context, port) for context, port in zip(contexts, ports))
    assert one.connect(other.card._replace(address=other.card.address + shift)) == other.connect(one.card) == "ok"
    return one, other


def received():
    with open("/sys/class/net/e21/statistics/rx_bytes") as counter:
        return int(counter.read())


pair, before = connected(0), received()
seen = {"gigabits": pair[0].gigabits(0.5), "bytes": received() - before}
pair = connected(1)
try:
    seen["beyond"] = pair[0].verify(2)
except OSError as error:
    seen["beyond"] = str(error)
print(json.dumps(seen))
