"""`--slurm`: one `srun` for each node of the allocation that we are in."""

import re
import subprocess
from collections.abc import Mapping

from gpushard.model.errors import InfrastructureError, InputError

_STEP = (
    "srun",
    "--nodes=1",
    "--ntasks=1",
    "--whole",  # All the CPUs that the job has on the node, not one task's share,
    "--overlap",  # even where the shell that runs us is a step and holds them.
    "--cpu-bind=none",
    "--mpi=none",
    "--export=ALL",  # Or `sbatch --export=NONE` would strip the step's environment too.
)

# srun reads these as options. They describe the job's own tasks, and would give a step only a part
# of its node, or ask for more than one node has, or take the agent's streams away. The masks are
# those of the node that we are on.
_NOT_FOR_A_STEP = re.compile(
    r"(SLURM|SRUN)_(NTASKS.*|NPROCS|CPUS_PER_(TASK|GPU)|TRES_(PER_TASK|BIND)|[CG]PU_BIND.*"
    r"|GRES|GPUS|GPUS_PER_.*|DISTRIBUTION|EXACT|EXCLUSIVE|LABELIO"
    r"|STD(IN|OUT|ERR)MODE|INPUT|OUTPUT|ERROR|LABEL|EXPORT_ENV)"
    r"|(ROCR|HIP|CUDA)_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL"
)
_SHARE = re.compile(r"^\s+Nodes=(\S+) CPU_IDs=\S+(?:.* GRES=(\S*))?", re.MULTILINE)
# Such as gpu:2(IDX:5,7), gpu:TYPE:2(IDX:0-1) or, with no device files, gpu:TYPE(CNT:2).
_GPU_COUNT = re.compile(
    r"(?:^|,)(?:gres[:/])?gpu(?::[^:,()]+|:\(null\))??(?:[:=]|\(CNT:)(\d+)(?=[(),]|$)"
)
_SCONTROL_SECONDS = 60


def launchers(environ: Mapping[str, str]) -> tuple[tuple[str, ...], ...]:
    job = environ.get("SLURM_JOB_ID")
    if not job:
        raise InputError(
            "--slurm needs an allocation, and SLURM_JOB_ID is not set; "
            "run gpushard under sbatch or salloc"
        )
    shares = read_shares(_show("job", job, "--details"), job)
    if not shares:
        raise InputError(f"Slurm's job {job} holds no node; run gpushard under sbatch or salloc")
    # A step that names no GPUs takes over the job's request, such as one GPU a task. Every cluster
    # knows --gres, but Slurm 22.05 refuses it for more GPUs than the job has on some other node.
    option = "--gres=gpu:" if len(set(shares.values())) == 1 else "--gpus="
    return tuple(
        (*_STEP, *([f"{option}{gpus}"] if gpus else []), f"--nodelist={name}")
        for nodes, gpus in shares.items()
        for name in _show("hostnames", nodes).split()
    )


def read_shares(details: str, job: str) -> dict[str, int]:
    """From `scontrol show job --details`: each list of nodes, and the job's GPUs on each."""
    # The other tasks of an array are listed too.
    record = f"\n{details}".partition(f"\nJobId={job} ")[2].partition("\nJobId=")[0]
    return {
        nodes: sum(map(int, _GPU_COUNT.findall(resources)))
        for nodes, resources in _SHARE.findall(record)
    }


def step_environment(environ: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environ.items() if not _NOT_FOR_A_STEP.fullmatch(name)}


def _show(*words: str) -> str:
    command = ["scontrol", "show", *words]
    try:
        answer = subprocess.run(
            command, capture_output=True, errors="replace", timeout=_SCONTROL_SECONDS
        )
    except OSError as error:
        raise InputError(
            f"--slurm cannot start scontrol ({error.strerror}); put Slurm's commands on PATH"
        ) from None
    except subprocess.TimeoutExpired:
        raise InfrastructureError(f"Slurm did not answer in {_SCONTROL_SECONDS} s") from None
    if answer.returncode:
        raise InfrastructureError(
            f"`{' '.join(command)}` failed ({' '.join(answer.stderr.split())}); "
            "check that the job and Slurm's controller are running"
        )
    return answer.stdout
