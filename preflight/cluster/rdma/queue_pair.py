"""One end of a reliable connection, set up as NCCL sets up its own (its transport/net_ib/connect.cc)."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import mmap
import os
import socket
import time
from ctypes import addressof, byref
from typing import Any

from preflight.cluster.messages import Card
from preflight.cluster.rdma import verbs
from preflight.facts.rails import BLACK_HOLE, CORRUPTED, DROPPED, NO_ARP, NO_ROUTE, OK, WRONG_GID, NcclPort

# The large write is two packets of the largest MTU, and so fits a memlock limit of 64 KiB.
_SMALL_BYTES, LARGE_BYTES = 64, 8192
# Seven tries of 268 ms. A retry count of 7, which is NCCL's, has Soft-RoCE try for ever.
_TIMEOUT, _RETRIES = 16, 6
_BATCH = 32
_ACCESS = verbs.ACCESS_LOCAL_WRITE | verbs.ACCESS_REMOTE_WRITE | verbs.ACCESS_REMOTE_READ
_UNREACHED = {errno.ETIMEDOUT: NO_ARP, errno.ENETUNREACH: NO_ROUTE, errno.EHOSTUNREACH: NO_ROUTE}
_LONGEST_NAP_SECONDS = 0.02
_STALL_SECONDS = 5


class QueuePair:
    """Whatever goes wrong in its own calls raises OSError, and is no outcome."""

    def __init__(self, library: verbs.Library, context: int, port: NcclPort, size: int = LARGE_BYTES) -> None:
        """It registers twice `size` bytes, in a protection domain of its own, so that a peer can reach no others."""
        self._call, self._port, self._size = library.call, port, size
        self._operations, self._state = verbs.Context.from_address(context), verbs.PortAttr()
        # The first half is sent, and the second is the peer's to write to.
        self._pages = mmap.mmap(-1, 2 * size, mmap.MAP_PRIVATE)
        self._address = addressof(ctypes.c_char.from_buffer(self._pages))
        with contextlib.ExitStack() as undoing:

            def made(making: str, unmaking: str, *arguments: object) -> Any:
                handle = self._call(making, *arguments)
                undoing.callback(self._call, unmaking, handle)
                return handle

            self._call("query_port", context, port.number, byref(self._state))
            domain = made("alloc_pd", "dealloc_pd", context)
            self._region = verbs.Mr.from_address(made("reg_mr", "dereg_mr", domain, self._address, 2 * size, _ACCESS))
            self._queue = made("create_cq", "destroy_cq", context, 2 * _BATCH, None, None, 0)
            wanted = verbs.QpInitAttr(send_cq=self._queue, recv_cq=self._queue, qp_type=verbs.QPT_RC)
            wanted.max_send_wr = 2 * _BATCH
            wanted.max_recv_wr = wanted.max_send_sge = wanted.max_recv_sge = 1
            self._pair = made("create_qp", "destroy_qp", domain, byref(wanted))
            self._become(verbs.QPS_INIT, pkey_index=port.partition_index, port_num=port.number, qp_access_flags=_ACCESS)
            self.close = undoing.pop_all().close
        number, mtu = verbs.Qp.from_address(self._pair).qp_num, 128 << self._state.active_mtu
        self.card = Card(port.gid, self._state.lid, mtu, number, self._address + size, self._region.rkey)

    def _become(self, state: int, **attributes: object) -> None:
        self._call("modify_qp", self._pair, byref(verbs.QpAttr(qp_state=state, **attributes)), verbs.MASKS[state])

    def connect(self, peer: Card) -> str:
        """On RoCE this waits for ARP, for about a second at most."""
        self._peer = peer
        try:
            self._become(
                verbs.QPS_RTR,
                ah_attr=path_to(peer, self._port, bool(self._state.flags & verbs.QPF_GRH_REQUIRED)),
                path_mtu=(min(self.card.mtu, peer.mtu) >> 8).bit_length(),
                dest_qp_num=peer.number,
                max_dest_rd_atomic=1,
                min_rnr_timer=12,
            )
        except OSError as error:
            is_mixed = ("." in peer.gid) != ("." in self._port.gid)
            outcome = WRONG_GID if is_mixed and error.errno == errno.EINVAL else _UNREACHED.get(error.errno or 0)
            if not (outcome and self._port.is_roce):
                raise
            return outcome
        self._become(verbs.QPS_RTS, timeout=_TIMEOUT, retry_cnt=_RETRIES, max_rd_atomic=1)
        return OK

    def verify(self, seconds: float) -> str:
        """A small write, then a large one, which is read back. The peer must have connected too."""
        self._pages[:LARGE_BYTES] = pattern = os.urandom(LARGE_BYTES)
        for operation, length, outcome in (
            (verbs.WR_RDMA_WRITE, _SMALL_BYTES, DROPPED),
            (verbs.WR_RDMA_WRITE, LARGE_BYTES, BLACK_HOLE),
            (verbs.WR_RDMA_READ, LARGE_BYTES, BLACK_HOLE),
        ):
            if operation == verbs.WR_RDMA_READ:
                self._pages[:LARGE_BYTES] = bytes(LARGE_BYTES)
            self._post(self._requests(operation, length, 1))
            if not self._completes(seconds):
                return outcome
        return OK if self._pages[:LARGE_BYTES] == pattern else CORRUPTED

    def gigabits(self, seconds: float) -> float:
        """The rate of writes of `size` bytes, which both ends must have been made with; 0 if they do not arrive."""
        batch, started, batches = self._requests(verbs.WR_RDMA_WRITE, self._size, _BATCH), time.monotonic(), 0
        # A second batch is always waiting, so the adapter does not idle while Python posts the next.
        self._post(batch)
        is_running = True
        while is_running:
            if is_running := time.monotonic() - started < seconds:
                self._post(batch)
            if not self._completes(_STALL_SECONDS, longest_nap=0.0002):
                return 0
            batches += 1
        return 8 * batches * _BATCH * self._size / (time.monotonic() - started) / 1e9

    def _requests(self, operation: int, length: int, count: int) -> Any:
        """A chain of them, of which only the last reports that it is done."""
        self._piece = verbs.Sge(addr=self._address, length=length, lkey=self._region.lkey)
        one = verbs.SendWr(sg_list=addressof(self._piece), num_sge=1, opcode=operation)
        one.remote_addr, one.rkey = self._peer.address, self._peer.key
        chain = (verbs.SendWr * count)(*[one] * count)
        for at in range(1, count):
            chain[at - 1].next = addressof(chain[at])
        chain[-1].send_flags = verbs.SEND_SIGNALED
        return chain

    def _post(self, requests: Any) -> None:
        if number := self._operations.post_send(self._pair, requests, byref(ctypes.c_void_p())):
            raise OSError(f"ibv_post_send failed: {os.strerror(abs(number))}")

    def _completes(self, seconds: float, longest_nap: float = _LONGEST_NAP_SECONDS) -> bool:
        completion, nap = verbs.Wc(), 0.0001
        while not (count := self._operations.poll_cq(self._queue, 1, byref(completion))):
            if seconds <= 0:
                return False
            # Only the time that was asked for counts, so that a pause or a busy node uses up none.
            time.sleep(nap)
            seconds, nap = seconds - nap, min(2 * nap, longest_nap)
        if count < 0:
            raise OSError("ibv_poll_cq failed")
        if completion.status not in (verbs.WC_SUCCESS, verbs.WC_RETRY_EXC_ERR):
            raise OSError(f"a write ended with: {os.fsdecode(self._call('wc_status_str', completion.status))}")
        return bool(completion.status == verbs.WC_SUCCESS)


def path_to(peer: Card, port: NcclPort, needs_global_header: bool) -> Any:
    own, theirs = (socket.inet_pton(socket.AF_INET6, gid) for gid in (port.gid, peer.gid))
    path = verbs.AhAttr(sl=port.service_level, port_num=port.number)
    # On InfiniBand, bytes 6 and 7 of a GID are its subnet, and the two before them its LID as a router knows it.
    is_routed = own[6:8] != theirs[6:8]
    if port.is_roce:
        path.traffic_class = port.traffic_class
    else:
        path.dlid = (is_routed and int.from_bytes(theirs[4:6], "big")) or peer.lid
    if port.is_roce or is_routed or needs_global_header:
        path.is_global, path.dgid[:], path.sgid_index, path.hop_limit = 1, theirs, port.gid_index, 255
    return path
