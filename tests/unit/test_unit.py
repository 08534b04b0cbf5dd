"""Runs the cmocka programs, which are built under ASan and UBSan."""

import subprocess
from pathlib import Path

import pytest


@pytest.mark.parametrize("name", sorted(p.stem for p in Path(__file__).parent.glob("test_*.c")))
def test_program(build, name):
    result = subprocess.run([build / "sanitized/tests/unit" / name], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
