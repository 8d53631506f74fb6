"""The fixes that a check gives before a job, and `explain` gives after it."""

from __future__ import annotations

from preflight.findings.fixes import Advice, LaunchFlag

REBOOT = Advice("Drain and reboot the node.", "reboot")
REPLACE_GPU = Advice("Drain the node and have the GPU replaced.", "replacement")
CHECK_LINK = Advice("Reseat or replace the port's cable and transceiver.", "replacement")
SWITCH_OFF_ACS = Advice("Switch off ACS and IOMMU translation, and reboot.", "reboot")
PASS_THROUGH_IOMMU = Advice("Add iommu=pt to the kernel's command line, and reboot.", "reboot")

INSTALL_DRIVER = Advice("Install the NVIDIA driver, blacklist nouveau, and reboot.", "reboot")
UPGRADE_DRIVER = Advice("Upgrade the driver, and reboot.", "reboot")
UPGRADE_DRIVER_OR_OLDER_IMAGE = Advice("Upgrade the host's driver, or use an image with an older CUDA.")
RELOAD_DRIVER = Advice("Reboot the node, so that the kernel module matches the upgraded libraries.", "reboot")
REBOOT_IF_UPGRADED = Advice("Reboot if the driver was upgraded; else remove the stray libcuda.", "reboot")
REMOVE_DRIVER_FROM_IMAGE = Advice("Remove the driver's libraries from the image.")
REMOVE_STUBS = Advice("Take stub folders off LD_LIBRARY_PATH, and let the runtime mount the driver's library.")
LOAD_PEERMEM = Advice("On the host, as root: modprobe nvidia-peermem")

RESTART_FABRIC_MANAGER = Advice(
    "Its version must match the driver's. On the host, as root: systemctl restart nvidia-fabricmanager", "reset"
)
RESTART_IMEX = Advice("On the host, as root: systemctl restart nvidia-imex", "reset")
RESTART_MPS = Advice("Restart MPS as the job's user: echo quit | nvidia-cuda-mps-control; nvidia-cuda-mps-control -d")
WITHOUT_MPS = Advice("To run without MPS, set CUDA_MPS_PIPE_DIRECTORY to an empty folder.")
RESTART_CONTAINER = Advice("Start the container again; a `systemctl daemon-reload` on the host can take its GPUs away.")
FREE_GPUS = Advice("Find the process with `nvidia-smi` on the host and end it, or use other GPUs.")

UPGRADE_RUNTIME = Advice("Upgrade the container runtime: Docker 20.10.10 or later, with a current runc and libseccomp.")
INSTALL_VERBS = (Advice("apt-get install libibverbs1 ibverbs-providers"), Advice("dnf install libibverbs"))
INSTALL_COMPILER = (Advice("apt-get install gcc g++"), Advice("dnf install gcc gcc-c++"))
INSTALL_CUDA_TORCH = Advice(
    "In the job's environment: uv pip install --torch-backend=auto --reinstall-package torch torch"
)
MOUNT_SHM = Advice("mkdir -p /dev/shm && mount -t tmpfs -o mode=1777 shm /dev/shm")
RENAME_NODE = Advice("Give the node a name with a letter in it.")

ONE_TASK_PER_NODE = LaunchFlag("--ntasks-per-node", "1", "srun")
UNBIND_GPUS = (LaunchFlag("--gpu-bind", "none", "srun"), Advice("Ask with --gpus-per-node, not --gpus-per-task."))
DESTROY_PROCESS_GROUP = Advice("Call torch.distributed.destroy_process_group() before the script ends.")


def reset_gpus(ids: str = "") -> Advice:
    return Advice(f"As root, with the GPUs idle: nvidia-smi --gpu-reset{_only(ids)}", "reset")


def switch_off_mig(ids: str = "") -> Advice:
    return Advice(f"As root, with the GPUs idle: nvidia-smi{_only(ids)} -mig 0", "reset")


def default_compute_mode(ids: str = "") -> Advice:
    return Advice(f"As root: nvidia-smi{_only(ids)} -c DEFAULT")


def _only(ids: str) -> str:
    """Without -i, nvidia-smi acts on every GPU."""
    return f" -i {ids}" if ids else ""
