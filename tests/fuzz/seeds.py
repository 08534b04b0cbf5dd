"""Sound inputs for each target to start from. A function has its target's name."""

import functools
import gzip
import json
import struct

from made_up import launch, span, step


def elf(build):
    places = ["fixtures/*.so", "standin/libcudart-standin.so", "standin/torch/libtorch_cpu.so"]
    return [path.read_bytes() for place in places for path in build.glob(f"tests/{place}")]


def schemas(_):
    symbols = [
        "_ZN2at4_ops15sum_dim_IntList4callERKNS_6TensorEN3c1016OptionalArrayRefIlEEbSt8optional"
        "INS5_10ScalarTypeEE",
        "_ZN2at4_ops3cat4callERKN3c108IListRefINS_6TensorEEEl",
        "_ZN2at4_ops7uniform4callERKNS_6TensorEddN3c108ArrayRefINS5_6ScalarEEESt5arrayIbLm3EE",
    ]
    strings = (
        "aten::sum.dim_IntList(Tensor self) -> Tensor\0sspsum.out(Tensor(a!) out) -> Tensor(a!)"
    )
    return [f"sum_dim_IntList\0{symbol}\0{strings}\0".encode() for symbol in symbols]


# As VERSIONS in user/target/python.c has them, and the table that 3.13 has of its own.
FIELDS = "interpreters threads next id frame previous code position locals owner file name lines"
FIELDS = [*FIELDS.split(), "first_line", "instructions", "ascii_header"]
LAYOUTS = {
    9: (32, 8, 8, 176, 24, 24, 32, 104, 360, 0, 104, 112, 120, 40, 0, 48),
    10: (32, 8, 8, 176, 24, 24, 32, 96, 352, 0, 104, 112, 120, 40, 0, 48),
    11: (40, 16, 8, 152, 56, 48, 32, 56, 72, 69, 112, 128, 136, 72, 184, 48),
    12: (40, 72, 8, 136, 56, 8, 0, 56, 72, 70, 112, 128, 136, 68, 192, 40),
    13: (768, 72, 8, 136, 56, 8, 0, 56, 72, 70, 112, 128, 136, 68, 192, 40),
}
TABLE = (40, 72, 168, 192, 184, 232, 240, 248, 256, 264, 280, 296, 304, 312, 344, 560)


def interpreter(minor):
    at, memory = dict(zip(FIELDS, LAYOUTS[minor])), bytearray(4096)
    runtime, state, thread, cframe, inner, outer, code = 64, 1024, 1152, 1408, 1536, 1920, 2304
    name, file, lines, names, number, types = 2560, 2688, 2816, 2944, 3072, 3200

    def put(address, *values):
        struct.pack_into(f"{len(values)}Q", memory, address, *values)

    def make(address, kind, size):
        own_type = types + 64 * ["str", "tuple", "int"].index(kind)
        put(address + 8, own_type, size)
        put(own_type + 24, own_type + 32, int.from_bytes(kind.encode(), "little"))

    put(8, minor << 16)
    for place, value in zip(TABLE, LAYOUTS[minor]) if minor >= 13 else ():
        put(runtime + place, value)
    put(runtime + at["interpreters"], state)
    put(state + at["threads"], thread)
    put(thread + at["id"], types)
    put(thread + at["frame"], cframe if minor in (11, 12) else inner)
    put(cframe, inner, inner)
    put(inner + at["previous"], outer)
    for frame in inner, outer:
        put(frame + at["code"], code)
        put(frame + at["position"], 6 + (code + at["instructions"]) * bool(at["owner"]))
        put(frame + at["locals"], number)
    put(code + 8, 16)
    for field, address in ("name", name), ("file", file), ("lines", lines):
        put(code + at[field], address)
    put(code + at["file"] - (32 if minor < 11 else 16), names)
    for address, text in (name, b"step"), (file, b"nn/modules/module.py"):
        make(address, "str", len(text))
        put(address + 32, 0b1100100)
        memory[address + at["ascii_header"] : address + at["ascii_header"] + len(text)] = text
    put(lines + 16, 8, 0, 0x0203F0000268E880)
    make(names, "tuple", 1)
    put(names + 24, name)
    make(number, "int", 8 if minor >= 12 else 1)
    return memory


def python(_):
    return [interpreter(minor) for minor in LAYOUTS]


def padded(text):
    return text + bytes(-len(text) % 8)


def chunks(_):
    def record(kind, time, thing, name=b"", inputs=b"", flags=0):
        rest = padded(name) + inputs
        return struct.pack("HBBIQQ", 24 + len(rest), kind, flags, len(name), time, thing) + rest

    def thread(start):
        node = b"autograd::engine::evaluate_function: MmBackward0"
        matrix = struct.pack("BBHIq2q2q", 1, 6, 0, 2, 6, 2, 3, 3, 1)
        records = [(2, 1, b"gloo:all_reduce", b"", 8), (0, 2, b"aten::mm", matrix * 2), (4, 5)]
        records += [(1, 2), (3, 1), (0, 3, node), (5, 5), (0, 4, b"MmBackward0"), (1, 4), (1, 3)]
        return b"".join(
            record(kind, start + 100 * number, *rest)
            for number, (kind, *rest) in enumerate(records)
        )

    return [thread(10) + thread(60)]


def gpu_ring(_):
    def record(kind, body):
        return struct.pack("HH", 4 + len(body), kind) + body

    def event(kind, rest):
        return record(kind, struct.pack("=IQQQ", 1, 100 + 500 * kind, 400 + 500 * kind, 7) + rest)

    details = struct.pack("4I2Q7IHBB", 0, 1, 7, 0, 0, 64, 2, 1, 1, 64, 1, 1, 16, 32, 1, 3)
    device = struct.pack(
        "=IQQ12I", 0, 7, 1 << 30, 8, 0, 108, 32, 64, 32, *[1 << 16] * 2, 1024, 99, 99, 0
    )
    records = [record(6, struct.pack("=IQ", 16, 7) + b"cudaLaunchKernel"), record(7, device)]
    records += [record(8, struct.pack("3I", 1, 0, 0)), record(9, struct.pack("=I3Q", 0, 1, 1, 1))]
    records += [event(kind, struct.pack("II", 1, 211)) for kind in (0, 1)]
    records += [event(kind, details) for kind in (2, 3, 4, 5)]
    return [b"".join(records) + record(9, struct.pack("=I3Q", 1, *[2_000_000] * 3))]


def trace(_):
    shapes = {"Input Dims": [[2, 3], [3, 4]], "Input type": ["float"] * 2, "Sequence number": 1}
    memory = {"Device Type": 0, "Addr": 8, "Bytes": 64, "Total Allocated": 64}
    events = [step(1, 0, 500), step(2, 500, 500), *launch(10, 200, 50), *launch(510, 700, 50)]
    events += [
        span(
            "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", 1, 5, "user_annotation"
        ),
        span("train.py(3): main", 300, 100, "python_function"),
        span("nn.Module: Linear_0", 305, 50, "python_function"),
        span("aten::mm", 310, 10, **shapes),
        span("autograd::engine::evaluate_function: MmBackward0", 410, 10, **shapes),
        span("gloo:all_reduce", 430, 10, "user_annotation", tid=8, **{"Collective number": 3}),
        {"ph": "B", "cat": "cpu_op", "name": "aten::neg", "pid": 7, "tid": 7, "ts": 441},
        {"ph": "E", "pid": 7, "tid": 7, "ts": 445},
        span("gemm", 446, 2, "xpu_kernel", device=0),
        span("Optimizer.step#SGD.step", 450, 20, "user_annotation"),
        span("runnable", 460, 9, "thread_state"),
        {"ph": "i", "name": "[memory]", "pid": 7, "tid": 7, "ts": 311, "args": memory},
        {"ph": "M", "name": "thread_name", "pid": 7, "tid": 7, "args": {"name": "\u00e9\n"}},
        {"ph": "s", "cat": "ac2g", "name": "ac2g", "id": 1, "pid": 7, "tid": 7, "ts": 60},
        {"ph": "f", "cat": "ac2g", "name": "ac2g", "id": 1, "pid": 0, "tid": 3, "ts": 200},
    ]
    top = {"distributedInfo": {"rank": 1, "world_size": 2}, "baseTimeNanoseconds": 5}
    top |= {"profbpf": {"format": 1, "lost_events": 1, "partial": True, "warnings": ["a"]}}
    top |= {"deviceProperties": [{"id": 0, "name": "A100", "numSms": 108}]}
    whole = json.dumps(top | {"traceEvents": events}, separators=(",", ":")).encode()
    return [whole, gzip.compress(whole, mtime=0), json.dumps(events[:3]).encode()]


def config(_):
    ours = {"active": 5, "with_stack": True, "ranks": [0, 1], "duration": None, "to": "chrome"}
    ours |= {
        "name": "{env:A:b}-{step}",
        "step": "label:x",
        "max_window": "1M",
        "step-timeout": "2s",
    }
    mmcv = {"type": "ProfilerHook", "by_epoch": False, "profile_iters": 3, "activities": ["cpu"]}
    mmcv |= {"schedule": {"wait": 1, "warmup": 1, "active": 1}}
    mmcv |= {"on_trace_ready": {"type": "log_trace", "sort_by": "cpu_time_total"}}
    return [json.dumps(one).encode(form) for one in (ours, mmcv) for form in ("utf-8", "utf-16")]


def request(_):
    return [bytes.fromhex("08e807 2208 1002 2801 4864 4001 3204 6d696e65 4801 0d00000000")]


def seccomp(_):
    allow, kill = 0x7FFF0000, 0x80000000
    program = [(0x20, 0, 0, 0), (0x15, 0, 4, 1), (0x20, 0, 0, 16), (0x54, 0, 0, 1), (0x15, 0, 1, 1)]
    program += [(6, 0, 0, allow), (6, 0, 0, kill)]
    return [b"".join(struct.pack("HBBI", *instruction) for instruction in program)]


def symbols(_):
    dynamic, table, entries, names, variable, array, text = range(0x100, 0x800, 0x100)
    name_hash = functools.reduce(
        lambda total, byte: (total * 33 + byte) % 2**32, b"__environ", 5381
    )
    parts = {
        0: struct.pack("4s28xQ16xH6x", b"\x7fELF", 64, 2),
        64: struct.pack("I52xI12xQ16xQ8x", 1, 2, dynamic, 64),
        dynamic: struct.pack("6Q", 0x6FFFFEF5, table, 6, entries, 5, names),
        table: struct.pack("6I", 1, 1, 0, 0, 1, name_hash | 1),
        entries + 24: struct.pack("I2xHQQ", 1, 1, variable, 8),
        names: b"\0__environ",
        variable: struct.pack("Q", array),
        array: struct.pack("2Q", text, text + 7),
        text: b"RANK=3\0A=b",
    }
    image = bytearray(0x900)
    for address, part in parts.items():
        image[address : address + len(part)] = part
    return [bytes(image)]
