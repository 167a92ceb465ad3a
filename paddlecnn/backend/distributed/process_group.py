"""The processes that train one model together. Each is a rank, and rank 0 leads."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from paddlecnn.backend.distributed.store import HOST, LostContact, Rank
from paddlecnn.backend.runtime import cuda_libraries, installation
from paddlecnn.backend.runtime.devices import gpu_index
from paddlecnn.backend.runtime.gpu_errors import explained
from paddlecnn.backend.runtime.replicas import parts
from paddlecnn.backend.runtime.session import Program, Session
from paddlecnn.backend.runtime.startup import Variable, paddle
from paddlecnn.backend.runtime.versions import PADDLE_3, all_reduce
from paddlecnn.errors import PaddleCNNError

GLOO, NCCL = 0, 1
"""The rings: CPUs talk over gloo, and GPUs over NCCL."""


class ProcessGroup:
    """Every rank must make the same calls in the same order. A group of one sends nothing."""

    def __init__(self, rank: Rank | None = None, place: str = "cpu") -> None:
        self.rank, self.size = (rank.index, rank.size) if rank else (0, 1)
        self.leads = self.rank == 0
        self._ring = GLOO if place == "cpu" else NCCL
        self._programs: dict[str, tuple[Program, Variable]] = {}
        if rank and rank.size > 1:
            self._host = Session()
            self._join(rank, place)

    def part(self, count: int) -> slice:
        """This rank's rows, of so many."""
        return parts(count, self.size)[self.rank]

    def add_up(self, x: Variable) -> Variable:
        """The sum over the ranks, as an op of the program that is being built."""
        return all_reduce(x, self._ring) if self.size > 1 else x

    def sum(self, array: NDArray[Any]) -> NDArray[Any]:
        """The sum over the ranks, now. It goes from host to host, so no GPU has to catch up."""
        if self.size == 1:
            return array
        if (dtype := str(array.dtype)) not in self._programs:
            with self._host.building() as program:
                total = all_reduce(paddle.static.data("x", [-1], dtype), GLOO)
            self._programs[dtype] = program, total
        program, total = self._programs[dtype]
        with self.in_contact():
            return self._host.run(program, {"x": array.ravel()}, [total])[0].reshape(array.shape)

    def any(self, condition: bool) -> bool:
        return bool(self.sum(np.array([condition], np.float64))[0])

    def from_leader(self, message: bytes) -> bytes:
        """Rank 0's message, on every rank."""
        mine = np.frombuffer(message if self.leads else b"", np.uint8)
        length = int(self.sum(np.array([len(mine)], np.float64))[0])
        return self.sum(np.pad(mine, (0, length - len(mine)))).tobytes()

    @contextmanager
    def in_contact(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:  # All that Paddle passes on from gloo is "std::exception".
            if self.size == 1:
                raise
            raise LostContact(f"Rank {self.rank} lost contact with another ({error}).") from None

    def _join(self, rank: Rank, place: str) -> None:
        # These are the steps of `init_parallel_env`, which cannot be given a store.
        core, size = paddle.base.core, self.size
        if rank.port is None:
            store = core.create_or_get_global_tcp_store()
        else:
            store = core.TCPStore(HOST, rank.port, False, size)
        core.CommContextManager.create_gloo_comm_context(store, str(GLOO), self.rank, size)
        if self.any(place == "cpu") and self.any(place != "cpu"):
            raise PaddleCNNError("Some ranks have a GPU and some have none. Give --place cpu.")
        if place == "cpu":
            return
        if not PADDLE_3 and not cuda_libraries.has_nccl():
            remedy = installation.inspect().nccl_remedy()
            raise PaddleCNNError(f"Training on several cards needs NVIDIA's NCCL library. {remedy}")
        with explained(place):
            core.CommContextManager.set_device_id(gpu_index(place))
            core.CommContextManager.create_nccl_comm_context(store, str(NCCL), self.rank, size)
