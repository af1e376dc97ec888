"""A gRPC server with one kernel, a cast to e4m3fn by row. docs/judge.md shows how to judge it."""

import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import fp8d_pb2 as pb
import fp8d_pb2_grpc
import grpc
import ml_dtypes
import numpy as np

FLOATS = {pb.DTYPE_F32: np.float32, pb.DTYPE_F16: np.float16, pb.DTYPE_BF16: ml_dtypes.bfloat16}
DTYPES = FLOATS | {pb.DTYPE_E4M3FN: ml_dtypes.float8_e4m3fn}


def kernel(x: Any, codes: Any, scale_inv: Any) -> None:
    amax = np.where(np.isfinite(x), np.abs(x), 0).max(axis=-1, keepdims=True)
    scale = np.minimum(448 / np.where(amax > 0, amax, 448), np.finfo("f4").max)
    codes[...], scale_inv[...] = x * scale, 1 / scale


class Server(fp8d_pb2_grpc.Fp8Servicer):
    def Run(self, batch: Any, context: Any) -> Any:
        op, *others = batch.operations
        lists = {it.role: it for it in op.lists if len(it.dtypes) == 1 and len(it.dims) == 2}
        roles = [pb.ROLE_X, pb.ROLE_OUT, pb.ROLE_SCALE_INV]
        is_by_row = (op.kind, op.tile_rows, op.tile_cols, op.options) == (pb.KIND_QUANTIZE, 1, 0, 0)
        is_known = all(role in lists and lists[role].dtypes[0] in DTYPES for role in roles)
        if others or len(op.lists) != 3 or not is_by_row or not is_known or op.epsilon:
            return pb.Result(error=pb.Error(status=pb.STATUS_UNSUPPORTED, message="only by row"))
        inputs, outputs = (np.reshape(it, (-1, 2)) for it in (batch.inputs, batch.outputs))
        memory, data = bytearray(max(inputs.sum(1).max(), outputs.sum(1).max())), batch.data
        for offset, size in inputs:
            memory[offset : offset + size], data = data[:size], data[size:]
        x, codes, scale_inv = (
            np.ndarray(it.dims, DTYPES[it.dtypes[0]], memory, sum(it.offsets))
            for it in map(lists.get, roles)
        )
        with np.errstate(all="ignore"):
            kernel(x.astype("f4"), codes, scale_inv)
        return pb.Result(data=b"".join(memory[offset : offset + size] for offset, size in outputs))


server = grpc.server(ThreadPoolExecutor(1))
fp8d_pb2_grpc.add_Fp8Servicer_to_server(Server(), server)
print(server.add_insecure_port(f"127.0.0.1:{sys.argv[1]}"), flush=True)
server.start()
server.wait_for_termination()
