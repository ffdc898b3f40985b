"""What the ranks of a group say to each other."""

import contextlib
import hashlib
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from jitattn._errors import Error, InvalidArgument

_calls: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()  # Of each group.


class Ranks:
    """A rank that fails goes on passing tensors, and tells the others at the next `share`."""

    def __init__(self, group: Any) -> None:
        if not (dist.is_available() and dist.is_initialized()):
            raise Error("there is no process group; call torch.distributed.init_process_group")
        self.group = dist.group.WORLD if group is None else group
        self.rank: int = dist.get_rank(self.group)
        if self.rank < 0:
            raise InvalidArgument("this process is not in group")
        self.count: int = dist.get_world_size(self.group)
        pairs = str(dist.get_backend_config(self.group)).split(",")
        self._backends = dict(pair.split(":") for pair in pairs)
        self._failure: Exception | None = None

    @contextlib.contextmanager
    def deferring_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._failure = self._failure or error

    def share(self, facts: dict[str, Any]) -> list[dict[str, Any]]:
        """Every rank's facts, or an error on every rank if one has failed.

        The first message always has one size, so ranks that are at different calls still meet.
        """
        failure, self._failure = self._failure, None
        own = facts, failure and (isinstance(failure, InvalidArgument), str(failure))
        device = "cpu" if "cpu" in self._backends else torch.accelerator.current_accelerator()
        words = list(hashlib.blake2b(repr(own).encode(), digest_size=16).digest())
        digest = torch.tensor(words, dtype=torch.uint8, device=device)
        digests = [torch.empty_like(digest) for _ in range(self.count)]
        dist.all_gather(digests, digest, self.group)
        everyones: list[Any] = [own] * self.count
        if (torch.stack(digests) != digest).any():
            dist.all_gather_object(everyones, own, self.group)
        if failure:
            raise failure
        for rank, (_, failed) in enumerate(everyones):
            if failed:
                raise (InvalidArgument if failed[0] else Error)(f"on rank {rank}, {failed[1]}")
        return [each for each, _ in everyones]

    def require_agreement(self, facts: dict[str, Any]) -> None:
        first, *others = self.share(facts)
        for rank, other in enumerate(others, 1):
            for name in first | other:
                if repr(first.get(name)) != repr(other.get(name)):
                    raise InvalidArgument(
                        f"the ranks disagree on {name}: rank 0 has {first.get(name)}, "
                        f"and rank {rank} has {other.get(name)}"
                    )

    def count_call(self) -> int:
        """Only a call that all have agreed on is counted, so the counts stay equal after errors."""
        _calls[self.group] = number = _calls.get(self.group, 0) + 1
        return number

    def pass_on(
        self, tensors: Sequence[Tensor], first_tag: int, hops: int = 1
    ) -> Callable[[], list[Tensor]]:
        """Starts to send `tensors` round the ring. The result waits for those that come here."""
        if hops % self.count == 0:
            return lambda: list(tensors)
        device = tensors[0].device
        kinds = [(x.dtype, x.shape) for x in tensors]
        # Gloo sends only from the host, and not every back end knows every dtype.
        wire = "cpu" if self._backends.get(device.type, "gloo") == "gloo" else device
        sent = [x.contiguous().view(-1).view(torch.uint8).to(wire) for x in tensors]
        received = [torch.empty_like(x) for x in sent]
        operations = [
            dist.P2POp(
                action, x, dist.get_global_rank(self.group, peer % self.count), self.group, tag
            )
            for action, buffers, peer in (
                (dist.isend, sent, self.rank + hops),
                (dist.irecv, received, self.rank - hops),
            )
            for tag, x in enumerate(buffers, first_tag)
        ]
        transfers = dist.batch_isend_irecv(operations)

        def wait() -> list[Tensor]:
            while transfers:
                transfers.pop().wait()
            # Whoever still holds this function then holds no memory.
            sent.clear()
            return [received.pop(0).to(device).view(dtype).view(shape) for dtype, shape in kinds]

        return wait
