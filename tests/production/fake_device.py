"""A stand-in for a GPU: it computes on the CPU, but refuses to mix with CPU tensors.

Its tensors report the device "meta". As with CUDA, a CPU tensor may join them only as a
scalar or as an index, and NumPy cannot read them. Its memory is limited. It has the
kernels that torch's own table lists for CUDA or for MPS, and refuses the types that they
refuse.
"""

import re
import weakref
from collections import Counter
from contextlib import contextmanager
from functools import cache
from importlib.resources import files
from types import SimpleNamespace
from unittest import mock

import torch
import yaml
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

PROFILES = ("CUDA", "MPS")
DEVICE, CPU, aten = torch.device("meta"), torch.device("cpu"), torch.ops.aten
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
_WAITING = {aten._local_scalar_dense, aten.nonzero, aten.equal, aten.masked_select}
_LAYOUTS = {torch.sparse_coo: "Sparse", torch.sparse_csr: "SparseCsr"}
_HALVES = (torch.bfloat16, torch.float16)


@cache
def _kernels():
    """Return each operator's dispatch keys, from the table that ships with torch."""
    text = (
        files("torchgen") / "packaged/ATen/native/native_functions.yaml"
    ).read_bytes()
    entries = yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    table = {entry["func"].partition("(")[0]: entry for entry in entries}

    def keys(entry):
        own = set(re.findall(r"\w+", " ".join(entry.get("dispatch", ()))))
        if "ufunc_inner_loop" in entry:
            own |= {"CPU", "CUDA"}
        if "structured_delegate" in entry:
            own |= keys(table[entry["structured_delegate"]])
        return own

    return {name: keys(entry) for name, entry in table.items()}


def _check_kernel(profile, func, tensors):
    """Refuse an operator that the real device does not have for these tensors."""
    layout = max((_LAYOUTS.get(t.layout, "") for t in tensors), default="")
    keys = _kernels().get(func.name().removeprefix("aten::"))
    if keys and not any(k == layout + profile or "Composite" in k for k in keys):
        raise NotImplementedError(f"{func} has no {layout}{profile} kernel.")
    # The table has no types. This kernel's source dispatches on float and double only.
    is_product = func.overloadpacket in (aten.mm, aten.addmm) and layout == "Sparse"
    if profile == "CUDA" and is_product and tensors[-1].dtype in _HALVES:
        raise NotImplementedError(
            f'"addmm_sparse_cuda" not implemented for {tensors[-1].dtype}'
        )


class _Memory:
    """The bytes that the tensors on the device hold."""

    def __init__(self, size):
        self.size, self.used, self._storages = size, 0, weakref.WeakSet()

    def take(self, tensor):
        if tensor.layout != torch.strided:
            return
        storage = tensor.untyped_storage()
        if storage not in self._storages:
            self._storages.add(storage)
            self.used += storage.nbytes()
            weakref.finalize(storage, self._free, storage.nbytes())
        if self.used > self.size:
            raise torch.OutOfMemoryError("The device is out of memory.")

    def _free(self, n_bytes):
        self.used -= n_bytes

    def module(self, profile):
        """Return what ``torch.cuda`` or ``torch.mps`` offers to ask about it."""
        if profile == "MPS":
            return SimpleNamespace(
                recommended_max_memory=lambda: self.size,
                current_allocated_memory=lambda: self.used,
            )
        return SimpleNamespace(
            mem_get_info=lambda device: (self.size - self.used, self.size),
            memory_reserved=lambda device: self.used,
            memory_allocated=lambda device: self.used,
        )


class Remote(torch.Tensor):
    """A tensor on the stand-in device."""

    @staticmethod
    def __new__(cls, inner):
        dense = inner.layout == torch.strided
        layout = {"strides": inner.stride()} if dense else {}
        self = cls._make_wrapper_subclass(
            cls, inner.shape, dtype=inner.dtype, device=DEVICE, **layout
        )
        self.inner = inner
        return self

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        raise RuntimeError("A tensor was left on the device.")

    def __repr__(self):
        return f"Remote({self.inner!r})"


class _Dispatch(TorchDispatchMode):
    def __init__(self, profile, traffic, memory):
        super().__init__()
        self.profile, self.traffic, self.memory = profile, traffic, memory

    def _place(self, tensor):
        if self.profile == "MPS" and tensor.dtype == torch.float64:
            raise TypeError("The MPS framework doesn't support float64.")
        self.memory.take(tensor)
        return Remote(tensor)

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs, op = dict(kwargs or {}), func.overloadpacket
        checked = (args[0], args[2:]) if op in _INDEXING else (args, kwargs)
        tensors = [t for t in tree_leaves(checked) if isinstance(t, torch.Tensor)]
        remote = any(isinstance(t, Remote) for t in tree_leaves((args, kwargs)))
        local = [t for t in tensors if not isinstance(t, Remote) and t.ndim]
        if remote and local and op is not aten.copy_:
            raise RuntimeError(f"{func} got tensors on two devices.")
        target = kwargs.get("device") or (DEVICE if remote else CPU)
        if op is aten.copy_:
            target = args[0].device
        if target == DEVICE and op in (aten._to_copy, aten.copy_):
            self.traffic["bytes sent"] += sum(_n_bytes(t) for t in local)
            self.traffic["sends"] += bool(local)
        # The size of what a mask selects is known only on the device.
        masked = op is aten.index and any(
            isinstance(t, Remote) and t.dtype == torch.bool for t in args[1]
        )
        self.traffic["waits"] += remote and (target == CPU or op in _WAITING or masked)
        if kwargs.get("device"):
            kwargs["device"] = CPU

        given = {
            id(t.inner): t for t in tree_leaves((args, kwargs)) if isinstance(t, Remote)
        }
        args, kwargs = tree_map_only(Remote, lambda t: t.inner, (args, kwargs))
        if remote or target == DEVICE:
            inner = [t for t in tree_leaves((args, kwargs)) if torch.is_tensor(t)]
            _check_kernel(self.profile, func, inner)
        if remote and op in (aten._embedding_bag, aten._embedding_bag_forward_only):
            longest = int(args[2].diff(append=args[2].new_tensor([len(args[1])])).max())
            self.traffic["longest bag"] = max(self.traffic["longest bag"], longest)
        self.traffic["kernels"] += remote
        result = func(*args, **kwargs)
        if target == CPU:
            return result
        in_place = func._schema.is_mutable
        return tree_map_only(
            torch.Tensor,
            lambda t: given[id(t)] if in_place and id(t) in given else self._place(t),
            result,
        )


def _n_bytes(tensor):
    return (tensor if tensor.layout == torch.strided else tensor._values()).nbytes


class _Functions(TorchFunctionMode):
    """What torch does without its dispatcher, or in a way of its own for "meta"."""

    def __init__(self):
        super().__init__()
        self._real_autocast, self._cast = torch.autocast, None

    def autocast(self, device_type, dtype=torch.bfloat16, enabled=True, **options):
        """Stand in for ``torch.autocast``; on the device it casts products only."""
        if device_type != DEVICE.type:
            return self._real_autocast(device_type, dtype, enabled, **options)
        return mock.patch.object(self, "_cast", dtype if enabled else None)

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        remote = any(isinstance(t, Remote) for t in tree_leaves(args))
        if remote and self._cast and func in (torch.nn.functional.linear, torch.addmm):
            args = tree_map_only(torch.Tensor, lambda t: t.to(self._cast), args)
        if remote and func is torch.Tensor.numpy and not kwargs.get("force"):
            raise TypeError("NumPy cannot read a tensor on the device.")
        if remote and func in (torch.Tensor.numpy, torch.Tensor.tolist):
            return func(args[0].detach().cpu(), **kwargs)
        if remote and func in (torch.sparse_csr_tensor, torch.sparse_coo_tensor):
            if not all(isinstance(t, Remote) for t in args if torch.is_tensor(t)):
                raise RuntimeError(f"{func} got tensors on two devices.")
            return Remote(
                func(*tree_map_only(Remote, lambda t: t.inner, args), **kwargs)
            )
        if remote and func is torch.Tensor.to_dense:
            return (
                func(args[0].inner).to(DEVICE)
                if args[0].inner.layout != torch.strided
                else args[0]
            )
        if func is torch.Tensor.new_tensor and remote:
            return func(args[0].inner, *args[1:], **kwargs).to(DEVICE)
        if func == torch.Tensor.is_meta.__get__:
            return False
        if remote and func == torch.Tensor.layout.__get__:
            return args[0].inner.layout
        is_new = func in (torch.tensor, torch.as_tensor) and not remote
        if is_new and kwargs.get("device") == DEVICE:
            return func(*args, **kwargs | {"device": CPU}).to(DEVICE)
        return func(*args, **kwargs)


@contextmanager
def fake_device(profile="CUDA", memory=2**34):
    """Make "meta" the machine's accelerator, and count the traffic to and from it."""
    traffic, stream = Counter(), mock.Mock(is_capturing=lambda: False)
    memory, functions = _Memory(memory), _Functions()
    single = (DEVICE.type,) if profile == "MPS" else ()
    with (
        mock.patch("torch.accelerator.current_accelerator", return_value=DEVICE),
        mock.patch("torch.accelerator.device_count", return_value=1),
        mock.patch("torch.accelerator.current_stream", return_value=stream),
        mock.patch("torch.optim.adam._device_dtype_check_for_fused"),
        mock.patch("torch.autocast", functions.autocast),
        mock.patch("torch.meta", memory.module(profile), create=True),
        mock.patch("sklearn_metro._tensors._SINGLE_PRECISION", single),
        functions,
        _Dispatch(profile, traffic, memory),
    ):
        yield traffic
