"""Options of the test run, and its closing line."""

from pathlib import Path

import pytest


def pytest_addoption(parser):
    parser.addoption("--build", default="build", help="the build directory")
    parser.addoption("--torch-python", help="the Python that runs the trainers")
    parser.addoption("--library", help="a libtorch_cpu.so to check in place of that Python's")
    parser.addoption("--cuda", default="", help="what tools/fetch-cuda has made")
    parser.addoption(
        "--kubernetes", default="", help="what `tools/environment kubernetes` has made"
    )
    parser.addoption("--glibc", default="", help="what `tools/environment glibc-2.34` has made")
    parser.addoption("--guest-root", help="what tools/guest-root has made")
    parser.addoption("--fuzz-seconds", type=int, default=0, help="for each target")
    parser.addoption("--gpu-traces", default="", help="a directory of traces from real GPUs")
    parser.addoption("--cupti-starts", type=int, default=3, help="for test_stress.py")
    parser.addoption("--injections", type=int, default=24, help="for test_stress.py")
    parser.addoption("--attaches", type=int, default=4, help="for test_mishaps.py")
    parser.addoption("--kills", type=int, default=8, help="for test_stress.py")


@pytest.fixture(scope="session")
def build(request):
    return Path(request.config.getoption("--build")).resolve()


def pytest_unconfigure(config):
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    if reporter:
        passed, failed, errors, skipped = (
            len(reporter.stats.get(key, [])) for key in ("passed", "failed", "error", "skipped")
        )
        print(f"{passed} passed, {failed + errors} failed, {skipped} skipped")
