"""Loops that yield whose virtual table torch's CPU allocator has, or None if no agent wraps it."""

import ctypes
import platform
import threading

import torch
from agents import until_a_fork
from loops import plain


def c10():
    return ctypes.CDLL("libc10.so")


def table_pointer():
    get = c10()._ZN3c1022GetDefaultCPUAllocatorEv
    get.restype = ctypes.POINTER(ctypes.c_uint64)
    return get()


def table_owner():
    if platform.machine() != "x86_64" or torch.__version__ < "2.3":
        return None
    table = ctypes.c_char.in_dll(c10(), "_ZTVN3c1019DefaultCPUAllocatorE")
    return "torch" if table_pointer()[0] == ctypes.addressof(table) + 16 else "other"


def allocating():
    """A block may be freed on another thread, or at once, and so have its address used again."""
    for _ in plain():
        made = []
        thread = threading.Thread(target=lambda made=made: made.append(torch.empty(1234)))
        thread.start()
        thread.join()
        made.clear()
        torch.empty(0)
        for _ in range(500):
            torch.UntypedStorage(77)
        try:
            torch.empty(1 << 60, dtype=torch.int8)
        except RuntimeError:
            yield table_owner()


def allocating_in_a_child():
    loop = allocating()
    yield from until_a_fork(loop)
    yield from loop


def allocating_under_a_foreign_table():
    """As another release's agent would leave it."""
    pointer = table_pointer()
    copy = ctypes.create_string_buffer(ctypes.string_at(pointer[0] - 16, 128))
    pointer[0] = ctypes.addressof(copy) + 16
    yield from allocating()


def allocating_on_threads():
    """TorchScript runs without the GIL, so these threads interrupt each other anywhere."""
    source = "def run(a: Tensor):\n  for _ in range(3000):\n    a = a.clone() * 0\n  return a\n"
    unit = torch.jit.CompilationUnit(source)

    def work(size):
        with torch.jit.optimized_execution(False):
            unit.run(torch.ones(size))

    for _ in plain():
        threads = [threading.Thread(target=work, args=(size,)) for size in range(17, 21)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        yield table_owner()
