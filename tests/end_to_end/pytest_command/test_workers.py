"""Which worker runs which case, and on which GPU."""

from collections import Counter, defaultdict

import pytest

NOTES = """
    import os, pytest

    def note(what):
        with open("notes", "a") as file:
            print(what, os.getpid(), file=file)

    @pytest.fixture(scope="session", autouse=True)
    def once():
        note("session")
        yield
        note("teardown")

    @pytest.fixture(scope="module")
    def shared(request):
        import time
        time.sleep(0.5)
        note(request.module.__name__)

    @pytest.fixture
    def noted(request):
        note(request.node.name)
"""


def notes(project):
    found = defaultdict(list)
    for what, pid in map(str.split, (project.path / "notes").read_text().splitlines()):
        found[what].append(pid)
    (project.path / "notes").unlink()
    return found


def test_one_file_fills_every_gpu_on_warm_workers(make_project):
    project = make_project(2)
    project.write("conftest.py", NOTES, "a")
    project.cases(
        "@pytest.mark.parametrize('n', range(12))\ndef test_a(gpu, n): gpu('--node-barrier', 4)"
    )
    project.run(jobs=2)
    record, found = project.node.record(), notes(project)
    assert [record.peak_users(gpu) for gpu in (0, 1)] == [2, 2] and len(record.uses) == 12
    assert len(set(found["session"])) == 4 and sorted(found["teardown"]) == sorted(found["session"])


@pytest.mark.slow
def test_a_modules_fixture_is_built_once_also_with_a_history(make_project):
    project = make_project()
    project.write("conftest.py", NOTES)
    for name in "abcd":
        project.cases(
            "@pytest.mark.parametrize('n', range(9))\ndef test(shared, n): pass", f"test_{name}.py"
        )
    for _ in range(2):
        project.run(jobs=2)
        assert [len(pids) for what, pids in notes(project).items() if "test_" in what] == [1] * 4


@pytest.mark.slow
def test_a_group_stays_on_one_worker_without_xdist(make_project):
    project = make_project()
    project.write("conftest.py", NOTES)
    for name in "ab":
        project.cases(
            f"""
            @pytest.mark.xdist_group("database")
            @pytest.mark.parametrize("n", range(3))
            def test_{name}(noted, worker_id, n): time.sleep(0.1)
            def test_free(): pass
            """,
            f"test_{name}.py",
        )
    project.run("--strict-markers", jobs=3)
    found = {what: pids for what, pids in notes(project).items() if "[" in what}
    assert list(found) == [f"test_{name}[{n}]" for name in "ab" for n in range(3)]
    assert len({pid for pids in found.values() for pid in pids}) == 1


@pytest.mark.slow
def test_a_conftest_cannot_move_cases_to_another_card(make_project):
    project = make_project(4)
    project.write(
        "conftest.py",
        """
        import os
        def pin():
            number = os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:]
            for name in ("HIP", "CUDA", "ROCR"):
                os.environ[f"{name}_VISIBLE_DEVICES"] = number
        pin()
        @pytest.fixture(autouse=True)
        def again(): pin()
        """,
        "a",
    )
    project.cases("""
        @pytest.mark.parametrize("n", range(4))
        def test_a(gpu, n):
            gpu("--node-barrier", 2)
            os.environ["HIP_VISIBLE_DEVICES"] = "0"
            assert os.environ["HIP_VISIBLE_DEVICES"] == "0"
    """)
    run = project.run("--gpus", "2,3")
    assert Counter(use.gpu for use in project.node.record().uses).keys() == {2, 3}
    assert run.stdout.count("warning: the suite sets HIP_VISIBLE_DEVICES") == 1


@pytest.mark.parametrize(("gpus", "jobs"), [(0, 2), (2, 1)])
def test_workers_that_collect_different_cases_are_an_error(make_project, gpus, jobs):
    project = make_project(gpus)
    project.cases(
        "@pytest.mark.parametrize('w', [0, os.environ['PYTEST_XDIST_WORKER']])\ndef test_a(w): pass"
    )
    run = project.run(jobs=jobs, expect=2)
    assert "test_a[gw0]" in run.stderr and "test_a[gw1]" in run.stderr, run


def test_a_crash_during_collection_is_shown(make_project):
    project = make_project()
    project.cases("os.write(2, b'last words\\n'); os._exit(7)")
    run = project.run(expect=2)
    assert "last words" in run.stderr and "status 7" in run.stderr, run
