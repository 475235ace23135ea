"""What `gpushard repro` takes from a stored run, and what it refuses."""

import zipfile

import pytest

from gpushard.model.errors import InputError
from gpushard.model.records import RunStarted
from gpushard.model.settings import LitCommand, Settings
from gpushard.store import archive
from gpushard.tools.repro.replica import Places, local_test_paths, sift_arguments, sift_variables

_HEADER = '{"format":"gpushard-journal","version":1}\n'


def _record(arguments="", cwd="/ws", build_dir="build"):
    lit = LitCommand((), "lit", tuple(arguments.split()))
    return RunStarted(0, Settings(lit, cwd, build_dir), [], "ci", {}, {}, 1)


@pytest.fixture
def places(tmp_path):
    for path in ("desk/out/mlir/test", "desk/src/test", "elsewhere"):
        (tmp_path / path).mkdir(parents=True)
    (tmp_path / "desk/out/mlir/test/lit.site.cfg.py").touch()
    return Places(tmp_path / "desk/out", tmp_path / "desk", tmp_path / "desk/run")


@pytest.mark.parametrize(
    ("stored", "kept", "withheld"),
    [
        ("-sv -j 4 -j8 --filter x --max-f=1 -o f -of --xunit f", "", ""),
        ("-v --timeo 5 --xfail=a;b --vg", "-v --timeout=5 --xfail=a;b --vg", ""),
        ("-Da=1 -D b --param c=true", "--param=a=1 --param=b --param=c=true", ""),
        ("-Da=$(x) -Db=/x/y -Dc=sh", "", "--param=a=$(x) --param=b=/x/y --param=c=sh"),
        ("--pat d --vg-arg=x --config-prefix p", "", "--path=d --vg-arg=x --config-prefix=p"),
        ("@more --update-tests -vDa=b --new=1", "", "@more --update-tests -vDa=b --new=1"),
    ],
)
def test_only_listed_arguments_are_kept(places, stored, kept, withheld):
    sifted = sift_arguments(_record(stored), places)
    assert (sifted.kept, sifted.withheld, sifted.paths) == (kept.split(), withheld.split(), [])


def test_a_ninja_run_is_moved_into_this_build_tree(places):
    suite = "/ci/b/mlir/test"
    record = _record(f"-sv --param site={suite}/lit.site.cfg.py {suite}", suite, None)
    sifted = sift_arguments(record, places)
    assert sifted.kept == [f"--param=site={places.build}/mlir/test/lit.site.cfg.py"]
    assert local_test_paths(sifted.paths, record, places) == [f"{places.build}/mlir/test"]


@pytest.mark.parametrize(
    ("stored", "local"),
    [
        ("build/mlir/test", "out/mlir/test"),
        ("/ws/build/mlir/test/a.mlir", "out/mlir/test/a.mlir"),
        ("build/mlir/test/only/in/sources", "out/mlir/test/only/in/sources"),
        ("src/test", "src/test"),
    ],
)
def test_paths_follow_the_build_tree_and_the_current_directory(places, stored, local):
    assert local_test_paths([stored], _record(), places) == [str(places.cwd / local)]


@pytest.mark.parametrize(
    "stored", ["{tmp}/elsewhere", "build/../../..{tmp}/elsewhere", "link", "\0"]
)
def test_a_path_that_leads_elsewhere_is_refused(places, tmp_path, stored):
    (places.cwd / "link").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(InputError, match="--test-path"):
        local_test_paths([stored.format(tmp=tmp_path)], _record(), places)


def test_variables_of_the_other_machine_stay_there():
    harmless = {"HSA_XNACK": "1", "FILECHECK_OPTS": "-v --dump-input=fail", "LIT_XFAIL": "a b;c"}
    recorded = harmless | {"ROCM_PATH": "/x", "HIP_VISIBLE_DEVICES": "5", "LD_PRELOAD": "x"}
    recorded |= {"LIT_OPTS": "-a", "HSA_OVERRIDE_GFX_VERSION": "11.0.0", "AMD_LOG_LEVEL": "1"}
    taken, differences = sift_variables(recorded, {"AMD_LOG_LEVEL": "3"}, same_arch=False)
    assert taken == harmless
    assert [line.split()[0] for line in differences] == [
        "HSA_OVERRIDE_GFX_VERSION",
        "AMD_LOG_LEVEL",
    ]
    assert "HSA_OVERRIDE_GFX_VERSION" in sift_variables(recorded, {}, same_arch=True)[0]
    assert (
        sift_variables({"FILECHECK_OPTS": "-v --info-output-file=x"}, {}, same_arch=True)[0] == {}
    )


@pytest.mark.parametrize(
    ("member", "text", "message"),
    [
        ("readme", "", "holds no journal"),
        ("r/journal.jsonl", "hello\n", r"a\.zip/r/journal.jsonl is not a gpushard journal"),
        ("r/journal.jsonl", _HEADER, "before it had any tests"),
        ("r/journal.jsonl", _HEADER.replace("1", "99"), "upgrade"),
        ("r/journal.jsonl", _HEADER + '[0,{"type":"Tick"}]\n', "contradicts|damaged"),
        pytest.param("r/journal.jsonl", "\n" * (2 << 20), "over 1 MB", id="large"),
    ],
)
def test_a_bad_zip_gets_one_message(tmp_path, monkeypatch, member, text, message):
    monkeypatch.setattr(archive, "JOURNAL_LIMIT_MB", 1)
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as bundle:
        bundle.writestr(member, text)
    with pytest.raises(InputError, match=message):
        archive.read_run(tmp_path / "a.zip")


def test_a_login_page_or_a_wrong_path_gets_one_message(tmp_path):
    (tmp_path / "a.zip").write_text("<html>Sign in</html>")
    with pytest.raises(InputError, match="download it again"):
        archive.read_run(tmp_path / "a.zip")
    with pytest.raises(InputError, match="there is no"):
        archive.read_run(tmp_path / "b.zip")
