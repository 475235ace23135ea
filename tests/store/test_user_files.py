"""History files and skip files read the same however they were saved."""

import json
import math

import pytest

from gpushard.core.estimates import Known, look_up
from gpushard.core.skipping import find_skipped
from gpushard.store.history_file import read_history_file
from gpushard.store.skip_file import read_skip_file
from tests.support.manifests import manifest_of

MANIFEST = manifest_of(["a.mlir", "dir/b c.mlir", "é.mlir"])
TIMES = "1.500000e+00 a.mlir\n-2.000000e+01 dir/b c.mlir\n3.000000e-01 é.mlir\n"
RESULTS = json.dumps(
    {
        "elapsed": 21.8,
        "tests": [
            {"code": "PASS", "elapsed": 1.5, "name": "suite :: a.mlir", "metrics": {"x": math.nan}},
            {"code": "FAIL", "elapsed": 20, "name": "suite :: dir/b c.mlir", "output": "\udc80"},
            {"code": "XFAIL", "elapsed": 0.3, "name": "suite :: é.mlir"},
            {"code": "UNRESOLVED", "elapsed": None, "name": "suite :: gone.mlir"},
        ],
    },
    indent=2,
)
SAVED = {
    "clean": str.encode,
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16-be": lambda text: f"\ufeff{text}".encode("utf-16-be"),
    "stray bytes": lambda text: text.encode() + b"\n\xff\xfe\x00\x1a",
    "blank lines": lambda text: f"\n{text}".replace("\n", " \n\n\t").encode(),
    "no last newline": lambda text: text.rstrip().encode(),
    "other case": lambda text: text.replace("mlir", "MLIR").replace("suite", "Suite").encode(),
}


@pytest.mark.parametrize("text", [TIMES, RESULTS], ids=["times", "results"])
@pytest.mark.parametrize("way", SAVED)
def test_a_history_file_as_people_save_it(tmp_path, way, text):
    (path := tmp_path / "history").write_bytes(SAVED[way](text))
    warnings = []
    known = look_up(MANIFEST, range(3), read_history_file(path, warnings.append))
    assert known == Known({0: 1.5, 1: 20, 2: 0.3}, {1})
    assert len(warnings) == (way == "stray bytes" and text is TIMES)


@pytest.mark.parametrize("way", SAVED)
def test_a_skip_file_as_people_save_it(tmp_path, way):
    text = "suite :: dir/b c.mlir  # hangs\n# suite :: a.mlir\né.mlir\n"
    (path := tmp_path / "skip").write_bytes(SAVED[way](text))
    skipped, _, unknown = find_skipped(MANIFEST, read_skip_file(path))
    assert (skipped, len(unknown)) == ({1, 2}, way == "stray bytes")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        ("", "holds no duration"),
        (RESULTS[:100], "is not whole JSON"),
        ('{"a":' * 100_000, "is not whole JSON"),
        ('{"version": 1, "verdict": "passed"}', "holds no duration"),
        ('{"name": "a", "elapsed": 1}', "holds no duration"),
        ('{"tests": [{"name": "a", "elapsed": Infinity}, 3]}', "holds no duration"),
        ("1e308 a.mlir\nnan b.mlir\n", "holds no duration"),
    ],
    ids=range(8),
)
def test_a_useless_history_file_is_one_warning(tmp_path, content, cause):
    path, warnings = tmp_path / "history", []
    if content is not None:
        path.write_text(content)
    assert read_history_file(path, warnings.append) == {}
    assert [cause in warning and str(path) in warning for warning in warnings] == [True]
