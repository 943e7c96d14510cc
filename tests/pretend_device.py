"""This device computes on the CPU but keeps a GPU's rules, with streams and CUDA graphs.

It refuses tensors of two devices in one operation, a generator of the other device, NumPy's access,
and any traffic with the host during a capture. A graph records operations and replays them on the
same memory, so whatever Python did during the capture does not happen again.

`install` changes torch for good, and with experimental calls. Give it a process of its own.
"""

import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import count

import torch
from torch.utils._mode_utils import no_dispatch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.backend_registration import (
    _DummyBackendModule,
    _setup_privateuseone_for_python_backend,
)

NAME = "pretend"
aten = torch.ops.aten
COPIES = {aten.copy_, aten._to_copy}
TAKE_HOST_INDICES = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
READS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


@dataclass
class Machine:
    streams: int = 32  # that torch hands out in turn
    stream: int = 0  # the current one; 0 is the default
    capture: "Graph | None" = None
    graphs: list[list] = field(default_factory=list)  # the operations of each that was begun
    workspaces: dict[int, object] = field(default_factory=dict)  # cuBLAS's, by stream
    seeds: set[int] = field(default_factory=set)  # of the device's generators
    operations: int = 0
    autotuned: set[int] = field(default_factory=set)  # batch sizes of convolutions
    untuned: set[int] = field(default_factory=set)


machine = Machine()


class DeviceTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, host):
        tensor = cls._make_wrapper_subclass(
            cls, host.shape, host.stride(), host.storage_offset(), dtype=host.dtype, device=device()
        )
        tensor.host = host
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return _dispatch(operation, args, kwargs or {})

    @property
    def data(self):
        return self.detach()

    @data.setter
    def data(self, other):
        torch.Tensor.data.__set__(self, other)
        self.host = other.host

    def tolist(self):
        return self.cpu().tolist()

    def __repr__(self):
        return f"DeviceTensor({self.host})"


class _Factories(TorchDispatchMode):
    """This mode sees operations that take no tensor of the device, such as `zeros(device=...)`."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        return _dispatch(operation, args, kwargs or {})


def device():
    return torch.device(NAME, 0)


def _dispatch(operation, args, kwargs):
    tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
    reads_device = any(isinstance(tensor, DeviceTensor) for tensor in tensors)
    target = kwargs.get("device")
    on_device = reads_device if target is None else target.type == NAME
    if (source := kwargs.get("generator")) and (
        source.initial_seed() in machine.seeds
    ) != on_device:
        raise RuntimeError(f"{operation}: the generator is on the other device")
    if not (reads_device or on_device):
        return operation(*args, **kwargs)
    _check(operation, args, tensors, on_device)
    machine.operations += 1
    if operation is aten.convolution_overrideable.default:
        operation = aten.convolution.default
    elif operation is aten.convolution_backward_overrideable.default:
        operation = aten.convolution_backward.default
        args = (*args[:3], args[0].shape[1:2], *args[3:])
    if operation is aten.convolution.default:
        sizes = machine.autotuned if torch.backends.cudnn.benchmark else machine.untuned
        sizes.add(len(args[0]))
    return _compute(operation, args, kwargs, tensors, on_device)


def _check(operation, args, tensors, on_device):
    on_host = [t for t in tensors if not isinstance(t, DeviceTensor)]
    arrays = [tensor for tensor in on_host if tensor.dim()]  # a scalar goes with the launch
    kind = operation.overloadpacket
    may_mix = kind in COPIES or (kind in TAKE_HOST_INDICES and isinstance(args[0], DeviceTensor))
    if arrays and len(on_host) < len(tensors) and not may_mix:
        raise RuntimeError(f"{operation}: tensors on two devices")
    crosses = arrays or not on_device or (on_host and kind in COPIES)
    if machine.capture and (crosses or READS.intersection(operation.tags)):
        machine.capture.is_spoilt = True
        raise RuntimeError(f"{operation} is not permitted during a capture")


def _compute(operation, args, kwargs, tensors, on_device):
    host_args, host_kwargs = tree_map(lambda each: getattr(each, "host", each), (args, kwargs))
    if "device" in kwargs:
        host_kwargs["device"] = torch.device("cpu")
    result = operation(*host_args, **host_kwargs)
    if torch.Tag.inplace_view in operation.tags:
        _reshape_like_host(args[0])
        return args[0]
    if machine.capture and not operation.is_view:
        machine.capture.operations.append((operation, host_args, host_kwargs, result))
    changed = {id(getattr(t, "host", t)): t for t in tensors if operation._schema.is_mutable}

    def wrap(each):
        if id(each) in changed:
            return changed[id(each)]
        return DeviceTensor(each) if on_device and isinstance(each, torch.Tensor) else each

    return tree_map(wrap, result)


def _reshape_like_host(tensor):
    with no_dispatch():
        torch.Tensor.data.__set__(tensor, DeviceTensor(tensor.host))


class Stream:
    _made = count()

    def __init__(self, number=None):
        self.number = 1 + next(self._made) % machine.streams if number is None else number

    def wait_stream(self, other):
        """All work here is done at once."""


@contextmanager
def _on_stream(stream):
    before, machine.stream = machine.stream, stream.number
    try:
        yield
    finally:
        machine.stream = before


class Graph:
    stream = None

    def begin(self):
        self.operations, self.is_spoilt, self.stream = [], False, machine.stream
        self._workspace = machine.workspaces.setdefault(self.stream, object())
        machine.capture = self
        machine.graphs.append(self.operations)

    def replay(self):
        if machine.workspaces.get(self.stream) is not self._workspace:
            raise RuntimeError("illegal memory access: the graph's workspace was freed")
        with torch.no_grad(), no_dispatch():
            for operation, args, kwargs, outputs in self.operations:
                results = operation(*args, **kwargs)
                for output, result in zip(tree_leaves(outputs), tree_leaves(results), strict=True):
                    if output is not result:
                        output.copy_(result)

    def reset(self):
        """Free the shared workspace, as in https://github.com/pytorch/pytorch/issues/193402."""
        machine.workspaces.pop(self.stream, None)
        self.stream = None

    __del__ = reset


class _Capture:
    """Like `torch.cuda.graph`, it stays on the capture's stream if the capture is spoilt."""

    def __init__(self, graph, stream, capture_error_mode):
        self._graph, self._stream = graph, stream

    def __enter__(self):
        self._before, machine.stream = machine.stream, self._stream.number
        self._graph.begin()

    def __exit__(self, *error):
        machine.capture = None
        if self._graph.is_spoilt:
            raise RuntimeError("operation failed due to a previous error during capture")
        machine.stream = self._before


class _Backend(_DummyBackendModule):
    def get_amp_supported_dtype(self):
        return [torch.bfloat16]


class _Generator(torch.Generator):
    """This draws as the CPU's does. Operations get a copy, so the seed tells whose it is."""

    def __new__(cls, device=None):
        generator = super().__new__(cls)
        generator.is_on_device = device is not None and torch.device(device).type == NAME
        return generator

    def __init__(self, device=None):
        pass

    def manual_seed(self, seed):
        (machine.seeds.add if self.is_on_device else machine.seeds.discard)(seed)
        return super().manual_seed(seed)


def _empty(size, stride, dtype=None, **options):
    return DeviceTensor(torch.empty_strided(size, stride, dtype=dtype))


def _upload(source, target, non_blocking=False):
    _check(aten.copy_.default, (target, source), [target, source], on_device=True)
    target.host.copy_(source)
    return target


def _in_bfloat16(operation, *args):
    with torch.autocast(NAME, enabled=False):
        return operation(*(a.bfloat16() if isinstance(a, torch.Tensor) else a for a in args))


def _lstm_cell(from_input, from_hidden, cell, input_bias, hidden_bias):
    """Torch has this operation only for GPUs."""
    gates = from_input + from_hidden + input_bias + hidden_bias
    entry, keep, news, exit_ = gates.chunk(4, 1)
    cell = keep.sigmoid() * cell + entry.sigmoid() * news.tanh()
    return exit_.sigmoid() * cell.tanh(), cell, gates


_libraries = []  # their kernels last as long as they do


def _register_kernels():
    _libraries[:] = kernels, everything = [torch.library.Library(n, "IMPL") for n in ("aten", "_")]
    # `torch.tensor` and indexing by a list go round dispatch modes.
    kernels.impl("empty_strided", _empty, "PrivateUse1")
    kernels.impl("_copy_from", _upload, "PrivateUse1")
    kernels.impl("_thnn_fused_lstm_cell", _lstm_cell, "AutogradPrivateUse1")
    # Of the operations in our networks, these are the ones that CUDA's autocast casts for.
    for operation in (aten.linear.default, aten.conv2d.default, aten.conv_transpose2d.input):
        kernels.impl(operation, partial(_in_bfloat16, operation), "AutocastPrivateUse1")
    everything.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")


def install():
    _setup_privateuseone_for_python_backend(NAME, _Backend())
    _register_kernels()
    torch.__future__.set_overwrite_module_params_on_conversion(True)
    run_thread = threading.Thread.run

    def run(thread):
        with active():
            run_thread(thread)

    torch.Generator, threading.Thread.run = _Generator, run
    torch.cuda.Stream, torch.cuda.CUDAGraph = Stream, Graph
    torch.cuda.stream, torch.cuda.graph = _on_stream, _Capture
    torch.cuda.current_stream = lambda: Stream(machine.stream)
    torch.cuda.synchronize = lambda: None


@contextmanager
def active():
    with _Factories(), torch.autograd.set_multithreading_enabled(False):
        yield
