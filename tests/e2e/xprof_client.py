"""xprof's own code: the call behind CAPTURE PROFILE, and the pages. It prints one line of JSON.

capture ADDRESS LOGDIR MILLISECONDS [OPTIONS [UID]]
pages FILE
"""

import json
import os
import sys

from xprof.convert import _pywrap_profiler_plugin, raw_to_tool_data


def capture(address, logdir, milliseconds, options="{}", uid=None):
    if uid:
        os.setresuid(*[int(uid)] * 3)
    levels = {"host_tracer_level": 2, "device_tracer_level": 1, "python_tracer_level": 0}
    try:
        arguments = address, logdir, "", True, int(milliseconds), 1, levels | json.loads(options)
        _pywrap_profiler_plugin.trace(*arguments)
    except Exception as error:
        return str(error)


def rows_of(table):
    names = [column["id"] for column in table.get("cols", [])]
    return [dict(zip(names, (cell["v"] for cell in row["c"]))) for row in table.get("rows", [])]


def pages(path):
    def page(name):
        data, _ = raw_to_tool_data.xspace_to_tool_data([path], name, {"trace_viewer_options": {}})
        return json.loads(data)

    overview = page("overview_page")
    return {
        "overview": {k: v for table in overview for k, v in (table.get("p") or {}).items()},
        "steps": rows_of(overview[1]),
        "messages": rows_of(overview[-1]),
        "kernels": rows_of(page("kernel_stats")),
        "events": [event for event in page("trace_viewer@")["traceEvents"] if event.get("name")],
    }


print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
