"""Each gets one message with the cause and the way out, and leaves nothing behind."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.support.runner import BIN

LATIN_1 = os.fsdecode(b"caf\xe9")
# Root may open anything, until it gives that right up.
UNPRIVILEGED = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] * (os.geteuid() == 0)


@pytest.fixture
def suite(make_node, make_suite):
    suite = make_suite(make_node(2))
    suite.add("a")
    return suite


def assert_refused(run, pattern, tmp_path):
    assert run.status == 2, run
    assert re.fullmatch(rf"\[gpushard\] error: .*{pattern}.*\n", run.stderr), run
    assert not list(tmp_path.rglob("journal.jsonl"))
    assert not list(tmp_path.rglob("gpushard-runs"))


@pytest.mark.parametrize(
    ("arguments", "pattern"),
    [
        ([], "no test directory build/mlir/test; name the build tree with --build-dir"),
        (["suite", "--build-dir", "gone"], "no build directory gone; correct --build-dir"),
        (["suite", "suite/typo"], "no test path suite/typo; check its spelling"),
        (["node-0"], "lit found no tests; name a directory"),
        (["suite", "--lit", "gone"], "no lit at gone; correct --lit"),
        (["suite", "--lit", "/bin/true"], "/bin/true is not lit's Python script; name the script"),
        (["suite", "--lit", "suite/a.test"], "does not start lit.*name a working llvm-lit"),
        (["suite", "--lit-args=--bogus"], "unrecognized arguments: --bogus.*check --lit-args"),
        (["suite", "--lit-args=--filter '"], "cannot split --lit-args.*check its quotes"),
        (["suite", "--gpu-tool", ""], "--gpu-tool is empty; give a program's name"),
        (["suite", "--run-dir", ""], "--run-dir is empty; name a directory"),
        (["suite", "--dry-run", "--resume", "gone"], "cannot read gone/journal.jsonl.*name a run"),
        (["suite", "--dry-run", "--skip-file", "gone"], "cannot read the skip file gone"),
        (["suite", "--gpus", "zero"], "--gpus takes indices"),
        (["suite", "--gpus", "0", "7"], "names GPU 7, but this process can open only GPUs 0, 1"),
        (["suite", "--run-dir", "suite/a.test/x"], "cannot write the run directory.*--run-dir"),
        (["suite", f"--lit-args=-Dx={LATIN_1}"], r"-Dx=caf\\xe9 is not UTF-8; rename"),
    ],
)
def test_a_bad_command_line(arguments, pattern, suite, gpushard, tmp_path):
    assert_refused(gpushard("run", *arguments, node=suite.node), pattern, tmp_path)
    assert not suite.node.record().uses


@pytest.mark.parametrize(
    ("config", "pattern"),
    [
        ("import hip", r"lit.cfg.py raised ModuleNotFoundError: No module named 'hip' \(at .*:1\)"),
        ("if True", r"lit.cfg.py raised SyntaxError: .*lit.cfg.py:1\); fix the config"),
        ("config.test_format = 7", "search for tests raised AttributeError: .*fix the config"),
        ("import sys; sys.exit(3)", "lit exited with status 3 before it ran a test"),
        ("import os; os._exit(0)", "exited with status 0 before it ran a test; fix"),
        ("import sys; sys.exit(0)", r"called sys.exit\(0\), so no test ran; set"),
    ],
)
def test_a_config_that_fails(config, pattern, suite, gpushard, tmp_path):
    suite.write("lit.cfg.py", config)
    assert_refused(gpushard("run", suite), pattern, tmp_path)


@pytest.mark.parametrize(
    ("config", "arguments", "cause"),
    [("lit_config.fatal('no arch')", "", "no arch"), ("", "--filter=zzz", "did not match any")],
)
def test_lits_own_refusal_is_shown_once(config, arguments, cause, suite, gpushard):
    suite.write("lit.local.cfg", config)
    run = gpushard.run(suite, f"--lit-args={arguments}")
    assert run.status == 2, run
    assert re.fullmatch(rf".*{cause}.*\n\[gpushard\] error: .*\n", run.stderr), run
    assert not run.run_dir.exists()


@pytest.mark.parametrize(
    ("program", "word", "pattern"),
    [
        (["gpushard-lit"], "--bogus", "No such option.*options of `gpushard run`"),
        (["gpushard-lit"], "--lit-args=-v", "--lit-args does not apply here; put lit's"),
        (["gpushard", "pytest"], "--gpu-tool=auto", "--gpu-tool is only for lit suites; leave"),
    ],
)
def test_a_bad_word_in_gpushard_opts(program, word, pattern, suite, gpushard, tmp_path):
    run = gpushard(*program[1:], suite, program=BIN / program[0], env={"GPUSHARD_OPTS": word})
    assert_refused(run, f"GPUSHARD_OPTS: {pattern}", tmp_path)


def test_our_options_in_the_wrong_place(suite, gpushard):
    run = gpushard("--gpus=0", suite, program=BIN / "gpushard-lit", node=suite.node)
    assert run.status == 2 and run.stderr.endswith(
        "--gpus is gpushard's; put it in GPUSHARD_OPTS\n"
    )
    run = gpushard("run", suite, "--dry-run", env={"GPUSHARD_OPTS": "--expect-gpus 9"})
    assert run.status == 0 and "does not read GPUSHARD_OPTS" in run.stderr, run


def test_options_that_pytest_refuses_and_that_look_like_ours(gpushard):
    words = "--gpu-tool=auto", "--job-per-gpu=2", "--failed-first", "--bogus"
    run = gpushard("pytest", f"--pytest={sys.executable} -m pytest", *words)
    assert run.status == 4, run
    assert re.findall(r"\[gpushard\] note: (.*)", run.stderr) == [
        "--gpu-tool is only for lit suites; leave it out",
        "for --job-per-gpu, did you mean gpushard's --jobs-per-gpu?",
    ]


@pytest.mark.parametrize(
    "command",
    [["repro"], ["history"], ["report"], ["merge", "--run-dir=out"], ["run", "suite", "--resume"]],
)
def test_an_archive_that_the_command_cannot_read(command, suite, gpushard, tmp_path):
    shutil.make_archive(tmp_path / "run", "gztar", suite.path)
    run = gpushard(*command, "run.tar.gz")
    assert run.status == 2 and "first unpack" in run.stderr, run


def test_a_filter_that_is_not_utf_8(suite, gpushard, tmp_path):
    run = gpushard("run", suite, env={"LIT_FILTER_OUT": LATIN_1})
    assert_refused(run, r"caf\\xe9 is not UTF-8", tmp_path)


def test_a_read_only_run_directory(suite, gpushard, tmp_path):
    (tmp_path / "locked").mkdir(0o555)
    run = gpushard("run", suite, "--run-dir=locked", program=[*UNPRIVILEGED, BIN / "gpushard"])
    assert_refused(run, "locked: Permission denied; name a writable one with --run-dir", tmp_path)


def test_no_permission_on_the_kfd_device(suite, gpushard):
    (suite.node.root / "dev/kfd").chmod(0)
    run = gpushard.run(suite, program=[*UNPRIVILEGED, BIN / "gpushard"])
    assert (run.status, run.stderr) == (75, ""), run
    assert re.match(r"\[gpushard\] infrastructure: .*/dev/kfd.*group", run.stdout.splitlines()[-1])
    assert not suite.node.record().uses


def test_expect_gpus_keeps_a_node_with_no_driver_from_going_green(make_suite, gpushard):
    suite = make_suite()
    suite.add("cpu", "true")
    run = gpushard.run(suite, "--expect-gpus", 1)
    assert run.status == 75, run
    assert run.stdout.splitlines()[-1].startswith("[gpushard] infrastructure: --expect-gpus 1")
    assert not run.result_lines


@pytest.mark.parametrize(
    ("arguments", "inherited", "cause"),
    [
        ("-ogone/out.json", "", "gone/out.json: No such file"),
        ("--xunit suite", "", "suite: Is a directory"),
        ("", "--resultdb-output=locked", "locked: Permission denied"),
        ("@more", "", "old/x: Not a directory"),
    ],
)
def test_a_report_path_is_refused_before_any_test(
    arguments, inherited, cause, suite, gpushard, tmp_path
):
    (tmp_path / "more").write_text(
        "--output=new\n--xunit-xml-output=old\n--time-trace-output=old/x"
    )
    (tmp_path / "old").write_text("kept")
    (tmp_path / "locked").touch(0o444)
    options = {"env": {"LIT_OPTS": inherited}, "program": [*UNPRIVILEGED, BIN / "gpushard"]}
    run = gpushard.run(suite, f"--lit-args={arguments}", **options)
    assert_refused(run, f"lit cannot write {cause}.*; give lit", tmp_path)
    assert not suite.node.record().uses and not run.run_dir.exists()
    assert (tmp_path / "old").read_text() == "kept" and not (tmp_path / "new").exists()


@pytest.mark.parametrize("make", ["mkdir out/junit.xml", "touch out/logs"])
def test_a_run_directory_with_something_in_a_reports_way(make, suite, gpushard, tmp_path):
    (tmp_path / "out").mkdir()
    subprocess.run(make.split(), cwd=tmp_path, check=True)
    assert_refused(gpushard.run(suite, "--run-dir", "out"), "is in the way", tmp_path)


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        ("tune --jobs-per-gpu 2", "is an option of `gpushard run`"),
        ("run --repeat 2", "is an option of `gpushard repro`"),
        ("run --max-time 2", "pass it as --lit-args="),
        ("run -j 2", "--total-jobs"),
    ],
)
def test_only_what_may_be_lits_option_is_sent_to_lit(words, advice, gpushard):
    refused = gpushard(*words.split())
    assert refused.status == 2 and advice in refused.stderr.splitlines()[-1], refused


def test_a_report_that_lit_can_no_longer_write_is_not_green(suite, gpushard, tmp_path):
    (tmp_path / "gone").mkdir()
    suite.add("a", f"rmdir {tmp_path}/gone")
    run = gpushard.run(suite, "--lit-args=-o gone/out.json")
    assert run.status == run.summary["exit_code"] == 2, run
    assert "lit cannot write gone/out.json: No such file or directory" in run.stderr
    assert run.verdicts == {"suite :: a.test": "PASS"}


@pytest.mark.parametrize("damage", [b"half\n\0\0\0\nnan a.test\n\xff\xfe 1\n", None])
def test_a_damaged_times_file_is_a_warning(damage, suite, gpushard):
    suite.add("b")
    times = suite.path / ".lit_test_times.txt"
    if damage is None:
        times.mkdir()
    else:
        times.write_bytes(b"\xef\xbb\xbf9.0 b.test \r\n\r\n" + damage)
    run = gpushard.run(suite, "--gpus", 0, "--jobs-per-gpu", 1)
    assert run.status == 0, run
    assert len(re.findall(r"\[gpushard\] warning: .*\.lit_test_times\.txt", run.stdout)) == 1
    if damage is not None:
        assert [use.label for use in suite.node.record().uses] == ["b", "a"]
        assert sorted(times.read_text().split()[1::2]) == ["a.test", "b.test"]


@pytest.mark.parametrize(
    "command", [["report"], ["merge", "--run-dir", "out"], ["run", "suite", "--resume"]]
)
def test_a_journal_that_lacks_a_line(command, suite, gpushard):
    journal = gpushard.run(suite, "--partition", "1/1").run_dir / "journal.jsonl"
    lines = journal.read_text().splitlines(keepends=True)
    journal.write_text(damaged := "".join(line for line in lines if "StartAttempt" not in line))
    run = gpushard(*command, journal.parent, node=suite.node)
    assert run.status == 2, run
    assert re.fullmatch(r"\[gpushard\] error: .*contradicts itself.*fetch it again.*\n", run.stderr)
    assert journal.read_text() == damaged


def test_a_probe_command_that_cannot_start_condemns_no_card(suite, gpushard):
    run = gpushard.run(suite, "--probe-command", "no-such-probe")
    assert run.status == 2, run
    assert re.search(r"cannot run the --probe-command \(.*no-such-probe", run.stderr), run
    assert not list(gpushard.state_dir.glob("cards*"))


def test_a_working_directory_that_is_gone(suite, gpushard, tmp_path):
    (tmp_path / "gone").mkdir()
    inside = ["sh", "-c", 'rmdir ../gone && exec "$@"', "sh", BIN / "gpushard"]
    run = gpushard("run", suite, program=inside, cwd=tmp_path / "gone")
    assert_refused(run, "the working directory no longer exists; cd", tmp_path)


def test_a_full_stdout_is_no_test_failure(suite, gpushard, tmp_path):
    with open("/dev/full", "w") as full:
        run = gpushard("gpus", "--json", node=suite.node, stdout=full)
    assert_refused(run, "No space left on device; check the disk", tmp_path)


def test_an_option_of_lit_is_sent_to_lit_args(suite, gpushard):
    run = gpushard("run", suite, "--filter", "a")
    assert run.status == 2
    assert "--lit-args='--filter ...'" in run.stderr


def test_a_run_directory_above_the_tests_hides_none_of_them(make_suite, gpushard):
    suite = make_suite(config="config.suffixes = ['.test', '.txt', '.json']")
    bad = suite.add("logs/bad", "false")
    for run_dir in (suite.path, suite.path.parent, suite.path.parent / "elsewhere"):
        run = gpushard.run(suite, "--run-dir", run_dir)
        assert run.verdicts == {bad: "FAIL"}, run


def test_max_failures_is_not_exceeded(make_node, make_suite, gpushard):
    suite = make_suite(make_node(1))
    suite.add_many(40, "false")
    run = gpushard.run(suite, "--lit-args=--max-failures=2")
    assert run.summary["counts"] == {"FAIL": 2}, run
