"""The options of wrappers and launchers. Those whose meaning matters here share a name across programs."""

from preflight.syntax.options import ARGPARSE, WHOLE_NAMES, Table

# src/common/slurm_opt.c, and the options that pyxis adds
SRUN = Table(
    """
    accel-bind= account|A= acctg-freq= async bb= bbf= bcast? bcast-exclude= begin|b= chdir|D= cluster-constraint=
    clusters|cluster|M= comment= compress? consolidate-segments constraint|C= container= container-id= context=
    contiguous core-spec|S= cores-per-socket= cpu-bind|cpu_bind= cpu-freq= cpus-per-gpu= cpus-per-task|c= deadline=
    debugger-test delay-boot= dependency|d= disable-status|X distribution|m= epilog= error|e= exact exclude|x=
    exclusive? export= external-launcher? extra= extra-node-info|B= gid= gpu-bind= gpu-freq= gpus|G= gpus-per-node=
    gpus-per-socket= gpus-per-task= gres= gres-flags= help|h het-group|pack-group= hint= hold|H ignore-signals=
    immediate|I? input|i= interactive job-name|J= jobid= kill-on-bad-exit|K? label|l licenses|L= mail-type=
    mail-user= mcs-label= mem= mem-bind|mem_bind= mem-per-cpu= mem-per-gpu= mem-update= mincpus= mpi= msg-timeout=
    multi-prog network= nice? no-allocate|Z no-kill|k? nodefile|F= nodelist|w= nodes|N= ntasks|n= ntasks-per-core=
    ntasks-per-gpu= ntasks-per-node|tasks-per-node= ntasks-per-socket= ntasks-per-tres= oom-kill-step? open-mode=
    output|o= overcommit|O overlap? oversubscribe|s parsable partition|p= power= prefer= preserve-env|E priority=
    profile= prolog= propagate? pty? qos|q= quiet|Q quit-on-interrupt reboot relative|r= reservation= resources=
    resv-ports? runtime= segment= send-libs? signal= slurmd-debug= sockets-per-node= spread-job spread-segments
    stepmgr switches= task-epilog= task-prolog= test-only thread-spec= threads|T= threads-per-core= time|t=
    time-min= tmp= treewidth= tres-bind= tres-per-task= uid= unbuffered|u usage use-min-nodes verbose|v version|V
    wait|W= wait-for-children wckey= whole x11?
    container-env= container-image= container-mounts= container-name= container-save= container-workdir=
    container-entrypoint container-mount-home container-readonly container-remap-root container-writable
    container-entrypoint-log container-unshare= no-container-entrypoint no-container-mount-home no-container-remap-root
    """,
    program="srun",
)

# Open MPI's and Hydra's (MPICH, Intel MPI)
MPIRUN = Table(
    """
    ntasks|n|np|c= ntasks-per-node|N|npernode|ppn|perhost= host|H|hosts= map-by= rank-by= bind-to= chdir|wdir|wd=
    hostfile|machinefile|default-hostfile|f|rankfile|rf|app|configfile= tune|am= prefix= path= output-filename=
    x= env|genv== envlist|genvlist= envnone|genvnone envall|genvall mca|gmca|prtemca|pmixmca|omca==
    allow-run-as-root oversubscribe nooversubscribe nolocal pernode use-hwthread-cpus report-bindings display-map
    display-allocation tag-output timestamp-output merge-stderr-to-stdout prepend-rank|l verbose|v quiet|q
    """,
    WHOLE_NAMES,
)

ENV = Table("""
    ignore-environment|i unset|u= chdir|C= split-string|S= argv0|a= null|0 debug|v
    block-signal? default-signal? ignore-signal? list-signal-handling
""")
SUDO = Table("""
    preserve-env? E askpass|A background|b bell|B close-from|C= chdir|D= group|g= set-home|H host|h= login|i
    non-interactive|n preserve-groups|P prompt|p= chroot|R= role|r= stdin|S shell|s type|t= command-timeout|T= user|u=
    reset-timestamp|k
""")
NUMACTL = Table("""
    membind|m= interleave|i= weighted-interleave|w= preferred|p= preferred-many|P= localalloc|l
    cpunodebind|N= cpubind|c= physcpubind|C= all|a balancing|b
""")
EXEC = Table("a= c l")
SHELL = Table("c login|l i a o= O= rcfile|init-file= noprofile norc posix b e f h m n p r s t u v x B C E H P T")
PYTHON = Table("c= m= W= X= check-hash-based-pycs= b B d E i I O P q R s S u v x")

# Wrappers that leave the job as it is, and how many operands come before the command.
TRANSPARENT = {
    "command": (Table("p"), 0),
    "nohup": (Table(""), 0),
    "time": (Table("format|f= output|o= append|a portability|p verbose|v quiet|q"), 0),
    "timeout": (Table("signal|s= kill-after|k= foreground|f preserve-status|p verbose|v"), 1),
    "nice": (Table("adjustment|n= 0? 1? 2? 3? 4? 5? 6? 7? 8? 9?"), 0),
    "ionice": (Table("class|c= classdata|n= ignore|t"), 0),
    "stdbuf": (Table("input|i= output|o= error|e="), 0),
    "taskset": (Table("all-tasks|a cpu-list|c"), 1),
    "setsid": (Table("ctty|c fork|f wait|w"), 0),
    "tini": (Table("s g w v p= e="), 0),
    "dumb-init": (Table("single-child|c verbose|v rewrite|r="), 0),
}

_CONDA = Table("name|n= prefix|p= chdir|cwd= root-prefix|r= no-capture-output|live-stream|s verbose|v")
_UV = Table("""
    chdir|directory= project= python|p= with|w= extra= group= package= env-file= module|m
    no-sync frozen locked active isolated offline no-project no-dev all-extras quiet|q verbose|v
""")
# Wrappers that may change the job's variables or limits, and the subcommand that runs it.
PREPARING = {
    **dict.fromkeys(("conda", "mamba", "micromamba"), (_CONDA, "run")),
    "uv": (_UV, "run"),
    "pixi": (Table("environment|e= manifest-path= frozen locked"), "run"),
    **dict.fromkeys(("poetry", "pipenv", "pdm"), (Table("chdir|directory|C="), "run")),
    "nsys": (Table(""), "profile"),
    "prlimit": (Table("as|v? core|c? memlock|l? nofile|n? nproc|u? stack|s?"), ""),
}

TORCHRUN = Table(
    """
    nnodes= nproc-per-node= node-rank= master-addr= master-port= local-addr= rdzv-backend= rdzv-endpoint= rdzv-conf=
    rdzv-id= max-restarts= monitor-interval= start-method= role= log-dir= logs-specs= redirects|r= tee|t=
    numa-binding= event-log-handler= local-ranks-filter= duplicate-stdout-filters= duplicate-stderr-filters=
    signals-to-handle= shutdown-timeout= standalone module|m no-python run-path virtual-local-rank use-env
    """,
    ARGPARSE,
)
# Every switch is here, so any other option has a value.
ACCELERATE = Table(
    """
    num-processes= num-machines= machine-rank= main-process-ip= main-process-port= gpu-ids= config-file=
    rdzv-backend= rdzv-conf= deepspeed-multinode-launcher= mpirun-hostfile= mixed-precision= dynamo-backend= tee|t=
    quiet|q cpu multi-gpu tpu enable-cpu-affinity same-network debug module|m no-python use-deepspeed use-fsdp
    use-megatron-lm use-parallelism-config dynamo-use-fullgraph dynamo-use-dynamic dynamo-use-regional-compilation
    downcast-bf16 fp8-use-autocast-during-eval tpu-cluster no-tpu-cluster tpu-use-sudo
    """,
    ARGPARSE,
)
DEEPSPEED = Table(
    """
    hostfile|H= include|i= exclude|e= num-nodes= num-gpus|num-accelerators= node-rank= master-addr= master-port=
    min-elastic-nodes= max-elastic-nodes= launcher= launcher-args= enable-each-rank-log= autotuning= bind-core-list=
    ssh-port= venv-script= log-level= module no-python no-local-rank no-ssh no-ssh-check force-multi save-pid
    elastic-training bind-cores-to-rank quiet|q
    """,
    ARGPARSE,
)
