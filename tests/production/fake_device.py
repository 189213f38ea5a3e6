"""A stand-in for a GPU: it computes on the CPU, but refuses to mix with CPU tensors.

Its tensors report the device "meta". As with CUDA, a CPU tensor may join them only as a
scalar or as an index, and NumPy cannot read them.
"""

from collections import Counter
from contextlib import contextmanager
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

DEVICE, CPU, aten = torch.device("meta"), torch.device("cpu"), torch.ops.aten
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
_WAITING = {aten._local_scalar_dense, aten.nonzero, aten.equal}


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
    def __init__(self, traffic):
        super().__init__()
        self.traffic = traffic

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
        self.traffic["waits"] += remote and (target == CPU or op in _WAITING)
        if kwargs.get("device"):
            kwargs["device"] = CPU

        given = {
            id(t.inner): t for t in tree_leaves((args, kwargs)) if isinstance(t, Remote)
        }
        args, kwargs = tree_map_only(Remote, lambda t: t.inner, (args, kwargs))
        result = func(*args, **kwargs)
        if target == CPU:
            return result
        in_place = func._schema.is_mutable
        return tree_map_only(
            torch.Tensor,
            lambda t: given[id(t)] if in_place and id(t) in given else Remote(t),
            result,
        )


def _n_bytes(tensor):
    return (tensor if tensor.layout == torch.strided else tensor._values()).nbytes


class _Functions(TorchFunctionMode):
    """What torch does without its dispatcher, or in a way of its own for "meta"."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        remote = any(isinstance(t, Remote) for t in tree_leaves(args))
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
def fake_device():
    """Make "meta" the machine's accelerator, and count the traffic to and from it."""
    traffic, stream = Counter(), mock.Mock(is_capturing=lambda: False)
    with (
        mock.patch("torch.accelerator.current_accelerator", return_value=DEVICE),
        mock.patch("torch.accelerator.device_count", return_value=1),
        mock.patch("torch.accelerator.current_stream", return_value=stream),
        mock.patch("torch.optim.adam._device_dtype_check_for_fused"),
        _Functions(),
        _Dispatch(traffic),
    ):
        yield traffic
