"""The part of infiniband/verbs.h that a write needs. The lab holds each name and offset against the real header."""

from __future__ import annotations

import ctypes
import os
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p
from typing import Any

TRANSPORT_IB, QPT_RC, QPF_GRH_REQUIRED = 0, 2, 1
ACCESS_LOCAL_WRITE, ACCESS_REMOTE_WRITE, ACCESS_REMOTE_READ = 1, 2, 4
QPS_INIT, QPS_RTR, QPS_RTS = 1, 2, 3
WR_RDMA_WRITE, WR_RDMA_READ, SEND_SIGNALED = 0, 4, 2
WC_SUCCESS, WC_RETRY_EXC_ERR = 0, 12
# the attributes that each change of state must set
MASKS = {QPS_INIT: 0x39, QPS_RTR: 0x129181, QPS_RTS: 0x12E01}


def _struct(size: int, **fields: tuple[int, Any]) -> Any:
    """From the offset and type of each field that is used. `size` is 0 for one that only the library makes."""
    laid_out, end = [], 0
    for name, (offset, kind) in fields.items():
        laid_out += [(f"_before_{name}", c_uint8 * (offset - end)), (name, kind)]
        end = offset + ctypes.sizeof(kind)
    return type("Struct", (ctypes.Structure,), {"_fields_": [*laid_out, ("_rest", c_uint8 * max(0, size - end))]})


_PollCq = ctypes.CFUNCTYPE(c_int, c_void_p, c_int, c_void_p)
_PostSend = ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p, c_void_p)
Device = _struct(0, transport_type=(20, c_int))
# ibv_poll_cq and ibv_post_send are inline, and call these.
Context = _struct(0, poll_cq=(96, _PollCq), post_send=(208, _PostSend))
Mr = _struct(0, lkey=(36, c_uint32), rkey=(40, c_uint32))
Qp = _struct(0, qp_num=(52, c_uint32))
PortAttr = _struct(64, active_mtu=(8, c_int), lid=(34, c_uint16), flags=(47, c_uint8))
QpInitAttr = _struct(
    64,
    send_cq=(8, c_void_p),
    recv_cq=(16, c_void_p),
    max_send_wr=(32, c_uint32),
    max_recv_wr=(36, c_uint32),
    max_send_sge=(40, c_uint32),
    max_recv_sge=(44, c_uint32),
    qp_type=(52, c_int),
)
AhAttr = _struct(
    32,
    dgid=(0, c_uint8 * 16),
    sgid_index=(20, c_uint8),
    hop_limit=(21, c_uint8),
    traffic_class=(22, c_uint8),
    dlid=(24, c_uint16),
    sl=(26, c_uint8),
    is_global=(29, c_uint8),
    port_num=(30, c_uint8),
)
QpAttr = _struct(
    144,
    qp_state=(0, c_int),
    path_mtu=(8, c_int),
    dest_qp_num=(28, c_uint32),
    qp_access_flags=(32, c_uint32),
    ah_attr=(56, AhAttr),
    pkey_index=(120, c_uint16),
    max_rd_atomic=(126, c_uint8),
    max_dest_rd_atomic=(127, c_uint8),
    min_rnr_timer=(128, c_uint8),
    port_num=(129, c_uint8),
    timeout=(130, c_uint8),
    retry_cnt=(131, c_uint8),
)
Sge = _struct(16, addr=(0, c_uint64), length=(8, c_uint32), lkey=(12, c_uint32))
SendWr = _struct(
    128,
    next=(8, c_void_p),
    sg_list=(16, c_void_p),
    num_sge=(24, c_int),
    opcode=(28, c_int),
    send_flags=(32, c_uint32),
    remote_addr=(40, c_uint64),
    rkey=(48, c_uint32),
)
Wc = _struct(48, status=(8, c_int))

_SIGNATURES: dict[str, list[Any]] = {
    "get_device_list": [POINTER(c_void_p), c_void_p],
    "get_device_name": [c_char_p, c_void_p],
    "wc_status_str": [c_char_p, c_int],
    "open_device": [c_void_p, c_void_p],
    "alloc_pd": [c_void_p, c_void_p],
    "reg_mr": [c_void_p, c_void_p, c_void_p, c_size_t, c_int],
    "create_cq": [c_void_p, c_void_p, c_int, c_void_p, c_void_p, c_int],
    "create_qp": [c_void_p, c_void_p, c_void_p],
    "query_port": [c_int, c_void_p, c_uint8, c_void_p],
    "modify_qp": [c_int, c_void_p, c_void_p, c_int],
    **{name: [c_int, c_void_p] for name in ("destroy_qp", "destroy_cq", "dereg_mr", "dealloc_pd")},
}


class Library:
    def __init__(self, path: str) -> None:
        if ctypes.sizeof(c_void_p) != 8:
            raise OSError("preflight knows libibverbs only on 64-bit machines")
        self._library = ctypes.CDLL(path, use_errno=True)
        for name, (result, *arguments) in _SIGNATURES.items():
            function = getattr(self._library, f"ibv_{name}")
            function.restype, function.argtypes = result, arguments
        count = c_int()
        handles = self.call("get_device_list", ctypes.byref(count))[: count.value]
        self._devices = {os.fsdecode(self.call("get_device_name", each)): each for each in handles}

    def call(self, name: str, *arguments: object) -> Any:
        """Raises OSError where ibv_`name` fails, whether it says so with a null pointer or with an errno."""
        result = getattr(self._library, f"ibv_{name}")(*arguments)
        is_errno = _SIGNATURES[name][0] is c_int
        if bool(result) == is_errno:
            number = result if is_errno and result > 0 else ctypes.get_errno()
            raise OSError(number, f"ibv_{name} failed: {os.strerror(number)}")
        return result

    def open(self, name: str) -> int:
        if name not in self._devices:
            raise OSError("libibverbs does not list the adapter")
        if Device.from_address(self._devices[name]).transport_type != TRANSPORT_IB:
            raise OSError("the adapter speaks iWARP, or something else that is neither InfiniBand nor RoCE")
        return int(self.call("open_device", self._devices[name]))
