"""A CUDA card for a torch that has none. Its tensors are CPU tensors whose storage is on a list.

It refuses what CUDA refuses: mixed devices, `.numpy()`, and a CPU generator. It says nothing of CUDA's kernels,
autocast or NCCL, and it doesn't look inside a backward pass.
"""

import weakref
from types import SimpleNamespace

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CARD = torch.device("cuda", 0)
CROSSING = {"copy_", "_has_compatible_shallow_copy_type", "__set__"}  # these take tensors from both sides
INDEXING = {"__getitem__", "__setitem__"}  # and these take the host's indices for a tensor on the card
QUERIES = {
    "device_count": lambda: 1,
    "get_device_name": lambda device: "pretend card",
    "get_device_properties": lambda device: SimpleNamespace(total_memory=16 * 2**30),
    "is_bf16_supported": lambda including_emulation: False,
}


def tensors_in(values):
    return [value for value in tree_leaves(values) if isinstance(value, Tensor)]


def storage_of(tensor):
    with torch._C.DisableTorchFunction():
        return (tensor.values() if tensor.is_sparse_csr else tensor).untyped_storage()


class PretendCard(TorchFunctionMode):
    storages = weakref.WeakSet()  # shared, since cached operators outlive a test
    calls = 0

    def holds(self, tensor):
        return storage_of(tensor) in self.storages

    def placed(self, values):
        self.calls += 1
        self.storages.update(map(storage_of, tensors_in(values)))
        return values

    def moved(self, tensor, device, dtype=None):
        wanted = self.holds(tensor) if device is None else torch.device(device).type == "cuda"
        result = tensor.to(dtype or tensor.dtype, copy=wanted != self.holds(tensor))
        return self.placed(result) if wanted else result

    def __torch_function__(self, function, types, arguments=(), options=None):
        name, options = function.__name__, dict(options or {})
        if name == "_parse_to":
            return function(*arguments, **options)
        if name == "to" and isinstance(like := arguments[-1], Tensor) and len(arguments) == 2:
            return self.moved(arguments[0], CARD if self.holds(like) else "cpu", like.dtype)
        if name == "to" and (target := torch._C._nn._parse_to(*arguments[1:], **options))[0]:
            return self.moved(arguments[0], *target[:2])
        if name in ("cpu", "cuda"):
            return self.moved(arguments[0], name)
        tensors = tensors_in([arguments, options])
        on_card = [self.holds(tensor) for tensor in tensors]
        if (device := options.get("device")) is not None and torch.device(device).type != "meta":
            if options.get("generator") and torch.device(device).type == "cuda":
                raise RuntimeError(f"{name}: expected a CUDA generator")
            return self.moved(function(*arguments, **options | {"device": "cpu"}), device)
        if not any(on_card):
            return function(*arguments, **options)
        if name == "__get__" and function.__self__.__name__ == "device":
            return CARD
        if name in ("numpy", "__array__") or options.get("generator"):
            raise TypeError(f"{name}: the tensor is on the card")
        if name in CROSSING:
            return function(*arguments, **options)
        strays = [tensor for tensor, held in zip(tensors, on_card, strict=True) if tensor.ndim and not held]
        if strays and not (name in INDEXING and on_card[0] and not any(one.is_floating_point() for one in strays)):
            raise RuntimeError(f"{name}: expected all tensors to be on the same device")
        return self.placed(function(*arguments, **options))
