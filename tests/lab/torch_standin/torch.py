# SPDX-License-Identifier: GPL-3.0-or-later
"""A stand-in for the few calls of torch that tests/hardware/program.py makes.

Its memory comes from the simulated CUDA or HIP library. A tensor's value is a single number, on which a layer of one
weight really descends.
"""

import contextlib
import ctypes
import os
import random
from types import SimpleNamespace

__version__ = "stand-in"


_hip = ctypes.CDLL("libamdhip64.so.6") if os.path.exists("/dev/kfd") else None
_cuda = ctypes.CDLL("libcuda.so.1") if os.path.exists("/dev/nvidiactl") and not _hip else None
version = SimpleNamespace(cuda=_cuda and "simulated", hip=_hip and "simulated")
manual_seed, no_grad = random.seed, contextlib.nullcontext


def _call(for_cuda, for_hip, *arguments):
    if _cuda:
        context = ctypes.c_void_p()
        code = _cuda.cuInit(0) or _cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
        code = code or _cuda.cuCtxSetCurrent(context) or getattr(_cuda, for_cuda)(*arguments)
    else:
        code = getattr(_hip, for_hip)(*arguments)
    if code:
        raise RuntimeError(f"{for_cuda if _cuda else for_hip} failed with error {code}")


def _results(for_cuda, for_hip, *values):
    _call(for_cuda, for_hip, *map(ctypes.byref, values))
    return [value.value for value in values]


cuda = SimpleNamespace(
    synchronize=lambda: _call("cuCtxSynchronize", "hipDeviceSynchronize"),
    device_count=lambda: _results("cuDeviceGetCount", "hipGetDeviceCount", ctypes.c_int())[0],
    mem_get_info=lambda: _results("cuMemGetInfo_v2", "hipMemGetInfo", ctypes.c_size_t(), ctypes.c_size_t()),
)


class Tensor:
    def __init__(self, value, backward=None):
        self.value, self.backward, self.grad = value, backward, 0

    def __getitem__(self, index):
        return self

    def item(self):
        return self.value

    def detach(self):
        return Tensor(self.value)

    def sub_(self, other, alpha):
        self.value -= alpha * other


def ones(count, device):
    _call("cuMemAlloc_v2", "hipMalloc", ctypes.byref(ctypes.c_uint64()), ctypes.c_size_t(4 * count))
    return Tensor(1.0)


def randn(*shape, device):
    return Tensor(random.uniform(0.9, 1.1))


class Linear:
    def __init__(self, inputs, outputs, device):
        self.weight = Tensor(random.random())

    def __call__(self, given):
        def backward(slope):
            self.weight.grad += slope * given.value

        return Tensor(self.weight.value * given.value, backward)

    def parameters(self):
        return [self.weight]

    def zero_grad(self):
        self.weight.grad = 0


def mse_loss(output, wanted):
    error = output.value - wanted.value
    return Tensor(error**2, lambda: output.backward(2 * error))


nn = SimpleNamespace(Linear=Linear, functional=SimpleNamespace(mse_loss=mse_loss))
