"""What torch itself says: ask_torch.py QUESTION, with JSON in and out."""

import inspect
import json
import sys
from pathlib import Path

import torch
from torch.autograd.profiler_util import EventList, FunctionEvent


def schedules(cases):
    letters = {"NONE": ".", "WARMUP": "w", "RECORD": "r", "RECORD_AND_SAVE": "S"}

    def actions(skip_first_wait, **case):
        if skip_first_wait:
            if "skip_first_wait" not in inspect.signature(torch.profiler.schedule).parameters:
                return None
            case["skip_first_wait"] = skip_first_wait
        schedule = torch.profiler.schedule(**case)
        return "".join(letters[schedule(step).name] for step in range(40))

    return [actions(**case) for case in cases]


def tables(request):
    events = EventList(
        FunctionEvent(
            id=index,
            name="ProfilerStep*" if name.startswith("ProfilerStep#") else name,
            thread=tid,
            start_us=begin,
            end_us=end,
            stack=[],
        )
        for index, (tid, begin, end, name) in enumerate(request["spans"])
    )
    events._build_tree()
    return [events.key_averages().table(**options) for options in request["options"]]


def operators(_):
    return sorted(torch._C._dispatch_get_all_op_names())


def version(_):
    return [int(part) for part in torch.__version__.split(".")[:2]]


def library(_):
    with open("/proc/self/maps") as maps:
        return next(line.split()[-1] for line in maps if "libtorch_cpu.so" in line)


def interpreter(_):
    maps = Path("/proc/self/maps").read_text().split()
    shared = [word for word in maps if "/libpython3" in word]
    return {"minor": sys.version_info.minor, "file": [*shared, sys.executable][0]}


json.dump(globals()[sys.argv[1]](json.load(sys.stdin)), sys.stdout)
