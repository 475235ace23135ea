"""`--slurm` under real Slurm, with two nodes on loopback. Each has three GPUs."""

import os
import socket
from contextlib import suppress

import psutil
import pytest

from gpushard.node.slurm import read_shares, step_environment
from tests.support.cluster import (
    assert_each_passed_once,
    incidents,
    shared_suite,
    variables_of,
    wait_until_busy,
)
from tests.support.daemons import in_namespace, require_daemons
from tests.support.pytest_project import Project, totals
from tests.support.runner import BIN
from tests.support.waiting import wait_until

_SLURM_CONF = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket=/run/munge.socket
StateSaveLocation=/run/state
SlurmdSpoolDir=/run/%n
SlurmctldPidFile=/run/controller.pid
SlurmdPidFile=/run/%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
TaskProlog={directory}/prolog
MpiDefault=none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
GresTypes=gpu
NodeName=n0 NodeHostname={host} NodeAddr=127.0.0.1 Port=17000 CPUs=4 Gres=gpu:3
NodeName=n1 NodeHostname={host} NodeAddr=127.0.0.1 Port=17001 CPUs=4 Gres=gpu:3
PartitionName=all Nodes=ALL Default=YES
"""

# Each node has its own processes, so that killing its slurmd is pulling its plug.
_START_SLURM = """
ip address add 127.0.0.2/8 dev lo  # Slurm resolves no address where 127.0.0.1 is the only one.
export SLURM_CONF=$PWD/slurm.conf
mkdir /run/state /run/n0 /run/n1
for number in 0 1 2; do mknod /run/gpu$number c 1 $((3 + 2 * number)); done
mungekey --create --keyfile=/run/munge.key
munged --force --key-file=/run/munge.key --socket=/run/munge.socket --pid-file=/run/munge.pid \\
  --seed-file=/run/munge.seed --log-file=$PWD/munge.log
slurmctld -D &> controller.log &
until ss -Hltn | grep -q :6817; do sleep 0.05; done
for node in n0 n1; do
  unshare --pid --fork --mount-proc --kill-child slurmd -D -N $node &> $node.log &
done
until [ "$(sinfo --noheader --format='%D %t')" = "2 idle" ]; do sleep 0.05; done
"""


@pytest.fixture
def nodes(make_node, tmp_path):
    require_daemons(tmp_path, "slurmctld", "slurmd", "slurm-client", "munge")
    nodes = [make_node(3), make_node(3)]
    host = socket.gethostname().partition(".")[0]
    (tmp_path / "slurm.conf").write_text(_SLURM_CONF.format(host=host, directory=tmp_path))
    (tmp_path / "gres.conf").write_text("Name=gpu File=/run/gpu[0-2] Flags=amd_gpu_env\n")
    cases = [
        f"n{number}) printf 'export %s\\n' {' '.join(variables_of(node))};;"
        for number, node in enumerate(nodes)
    ]
    prolog = tmp_path / "prolog"
    prolog.write_text("\n".join(["#!/bin/sh", "case $SLURMD_NODENAME in", *cases, "esac\n"]))
    os.chmod(prolog, 0o755)
    return nodes


def under_salloc(request, job='exec "$@"'):
    script = f"{_START_SLURM}salloc --no-kill {request} sh -c '{job}' sh \"$@\""
    return [*in_namespace(script), BIN / "gpushard"]


def below(running, *last_words):
    found = []
    for process in psutil.Process(running.process.pid).children(recursive=True):
        with suppress(psutil.Error):
            found += [process] * (process.cmdline()[-len(last_words) :] == list(last_words))
    return found


@pytest.mark.slow
def test_a_node_dies_midway(nodes, make_suite, gpushard, tmp_path):
    suite, gate = shared_suite(make_suite), tmp_path / "gate"
    labels = suite.add_many(4, prefix="early") + suite.add_many(8, f"%gpu --until {gate}")
    program = under_salloc("--nodes=2 --ntasks-per-node=2 --gpus-per-task=1")
    running = gpushard.start_run(
        suite, "--slurm", "--jobs-per-gpu", 1, program=program, env={"HIP_VISIBLE_DEVICES": "0"}
    )
    running.wait_for_line(r"\(4 of 12\)")
    wait_until_busy(*nodes, tests=2)
    next(p for p in below(running, "-N", "n1") if p.name() == "slurmd").kill()
    wait_until_busy(nodes[1], tests=0)
    gate.touch()
    run = running.wait()
    assert_each_passed_once(run, suite, labels)
    assert incidents(run) == [("node-lost", None)]
    assert [gpu["index"] for gpu in run.summary["gpus"]] == [0, 1, 0, 1]
    uses = [use for node in nodes for use in node.record().uses]
    assert sorted(use.label for use in uses if use.outcome == "ok") == labels
    assert sum(use.outcome == "killed" for use in uses) == 2


def test_uneven_nodes_and_a_supervisor_that_is_killed(nodes, make_suite, gpushard, tmp_path):
    suite = shared_suite(make_suite)
    suite.add_many(5, "%gpu --endless")
    job = 'SLURM_EXPORT_ENV=NONE SLURM_STDOUTMODE=none "$@"; until [ -e over ]; do sleep 0.1; done'
    program = under_salloc("--nodes=2 --gpus=5", job)
    running = gpushard.start_run("--slurm", "--jobs-per-gpu=1", suite, program=program)
    assert wait_until(lambda: sorted(len(node.record().running) for node in nodes) == [2, 3])
    assert all(
        "SLURM_CONF" in p.environ() and "PATH" in p.environ() for p in below(running, "agent")
    )
    assert below(running, "agent")
    next(p for p in below(running, str(suite.path)) if p.name() == "gpushard").kill()
    assert wait_until(lambda: not below(running, "agent"), 4), "the job goes on; its steps must not"
    assert not any(node.record().running for node in nodes)
    (tmp_path / "over").touch()
    running.wait()


@pytest.mark.slow
def test_pytest_cases_fill_the_allocation(nodes, gpushard, tmp_path):
    project = Project(tmp_path / "project", gpushard, nodes[0])
    project.cases("""
        @pytest.mark.parametrize("n", range(4))
        def test_a(n):
            open(os.environ["SLURMD_NODENAME"], "w").close()
            while not (os.path.exists("n0") and os.path.exists("n1")): time.sleep(0.05)
    """)
    program = under_salloc("--nodes=2 --gpus-per-node=1", 'cd project; exec "$@"')
    arguments = "pytest", "--slurm", "--jobs-per-gpu=1", f"--pytest={project.pytest}"
    run = gpushard.start(*arguments, program=program, env=project.variables).wait()
    assert run.status == 0 and totals(run.stdout) == {"passed": 4}, run


def test_reading_a_jobs_shares():
    details = """JobId=120 ArrayJobId=12 ArrayTaskId=0 JobName=other
     Nodes=other CPU_IDs=0 Mem=1 GRES=gpu:1(IDX:0)

JobId=12 ArrayJobId=12 ArrayTaskId=1 JobName=ours
   NumNodes=5 NumCPUs=8 NumTasks=2 CPUs/Task=1 ReqB:S:C:T=0:0:*:*
   JOB_GRES=gpu:19
     Nodes=a[01-02] CPU_IDs=0-3,8 Mem=1 GRES=gpu:mi300x:8(IDX:0-7)
     Nodes=b CPU_IDs=0 Mem=1 GRES=nic:4(IDX:0-3),gpu:7900:1(IDX:0),gpu:w7900:2(IDX:1,3)
     Nodes=c CPU_IDs=0 Mem=1 GRES=

JobId=13 ArrayJobId=12 ArrayTaskId=2 JobName=other
     Nodes=another CPU_IDs=0 Mem=1 GRES=gpu:1(IDX:0)
"""
    assert read_shares(details, "12") == {"a[01-02]": 8, "b": 3, "c": 0}


@pytest.mark.parametrize(
    ("resources", "gpus"),
    [
        ("gpu:2(IDX:5,7)", 2),
        ("gpu:3(IDX:0,2-3),shard:8(0/4,4/4)", 3),
        ("gpu:a100_1g.5gb:2(IDX:1,6)", 2),
        ("gpu:(null):2(IDX:4,6)", 2),
        ("gpu(CNT:2)", 2),
        ("gpu:mi210(CNT:4),gpu_mem(CNT:64)", 4),
        ("gres/gpu:4", 4),
        ("mps:100(IDX:3)", 0),
    ],
)
def test_gpus_are_counted_not_their_indices(resources, gpus):
    assert read_shares(f"JobId=1 \n  Nodes=a CPU_IDs=0,2 Mem=1 GRES={resources}\n", "1") == {
        "a": gpus
    }


def test_nothing_takes_the_agents_streams_away():
    names = "SRUN_INPUT SRUN_OUTPUT SRUN_ERROR SLURM_STDINMODE SLURM_STDERRMODE SLURM_LABELIO"
    assert step_environment(dict.fromkeys([*names.split(), "SLURM_JOB_ID"], "1")) == {
        "SLURM_JOB_ID": "1"
    }
