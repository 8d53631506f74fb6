"""Every option of the programs that start containers, by whether it takes a value."""

from __future__ import annotations

from preflight.containers.readers.flags import Table

_RUN_VALUED = """
    add-host annotation attach/a blkio-weight blkio-weight-device cap-add cap-drop cgroup-parent cgroupns cidfile
    cpu-period cpu-quota cpu-rt-period cpu-rt-runtime cpu-shares/c cpus cpuset-cpus cpuset-mems detach-keys device
    device-read-bps device-read-iops device-write-bps device-write-iops dns dns-option/dns-opt dns-search entrypoint
    env/e env-file expose gpus group-add health-cmd health-interval health-retries health-start-period health-timeout
    hostname/h ip ip6 ipc kernel-memory label/l label-file log-driver log-opt mac-address memory/m memory-reservation
    memory-swap memory-swappiness mount name network/net oom-score-adj pid pids-limit platform publish/p pull restart
    runtime security-opt shm-size stop-signal stop-timeout sysctl tmpfs ulimit user/u userns uts volume/v volumes-from
    workdir/w
"""
_RUN_SWITCHES = """
    detach/d help init interactive/i no-healthcheck oom-kill-disable privileged publish-all/P quiet/q read-only rm
    sig-proxy tty/t
"""
_DOCKER_VALUED = """
    cpu-count cpu-percent device-cgroup-rule domainname health-start-interval io-maxbandwidth io-maxiops isolation
    link link-local-ip network-alias/net-alias storage-opt volume-driver
"""
_PODMAN_VALUED = """
    arch authfile cert-dir cgroup-conf cgroups chrootdirs conmon-pidfile creds decryption-key device-cgroup-rule
    env-merge gidmap group-entry health-log-destination health-max-log-count health-max-log-size health-on-failure
    health-startup-cmd health-startup-interval health-startup-retries health-startup-success health-startup-timeout
    hosts-file hostuser image-volume init-ctr init-path link-local-ip network-alias os passwd-entry personality pidfile
    pod pod-id-file preserve-fd preserve-fds rdt-class requires retry retry-delay sdnotify seccomp-policy secret
    shm-size-systemd signature-policy subgidname subuidname systemd timeout tz uidmap umask unsetenv variant
"""
_PODMAN_SWITCHES = """
    disable-content-trust env-host http-proxy no-hostname no-hosts passwd read-only-tmpfs replace rmi rootfs tls-verify
    unsetenv-all
"""
_PODMAN_GLOBAL_VALUED = """
    cdi-spec-dir cgroup-manager cni-config-dir config conmon db-backend events-backend hooks-dir identity imagestore
    log-level module namespace network-cmd-path network-config-dir out registries-conf root runroot runtime
    runtime-flag ssh storage-driver storage-opt tls-ca tls-cert tls-key tmpdir url volumepath
"""
_PODMAN_GLOBAL_SWITCHES = "noout remote/r syslog transient-store"
_NERDCTL_VALUED = """
    cgroup-conf cosign-certificate-identity cosign-certificate-identity-regexp cosign-certificate-oidc-issuer
    cosign-certificate-oidc-issuer-regexp cosign-key domainname init-binary ipfs-address isolation pidfile rdt-class
    systemd umask verify
"""
_NERDCTL_GLOBAL_VALUED = """
    address/host/H bridge-ip cdi-spec-dirs cgroup-manager cni-netconfpath cni-path data-root global-dns global-dns-opts
    global-dns-search host-gateway-ip hosts-dir namespace/n snapshotter/storage-driver userns-remap
"""
_NERDCTL_GLOBAL_SWITCHES = "debug debug-full experimental insecure-registry kube-hide-dupe selinux-enabled"

# Ahead of `run`, and after it. Podman and nerdctl take their global options in both places.
ENGINE_TABLES = {
    "docker": (
        Table("docker", "config context/c host/H log-level/l tlscacert tlscert tlskey", "debug/D tls tlsverify"),
        Table("docker run", _RUN_VALUED + _DOCKER_VALUED, _RUN_SWITCHES + "disable-content-trust use-api-socket"),
    ),
    "podman": (
        Table("podman", _PODMAN_GLOBAL_VALUED + "connection/c", _PODMAN_GLOBAL_SWITCHES),
        Table(
            "podman run",
            _RUN_VALUED + _PODMAN_VALUED + _PODMAN_GLOBAL_VALUED,
            _RUN_SWITCHES + _PODMAN_SWITCHES + _PODMAN_GLOBAL_SWITCHES,
        ),
    ),
    "nerdctl": (
        Table("nerdctl", _NERDCTL_GLOBAL_VALUED + "address/a", _NERDCTL_GLOBAL_SWITCHES),
        Table(
            "nerdctl run",
            _RUN_VALUED + _NERDCTL_VALUED + _NERDCTL_GLOBAL_VALUED,
            _RUN_SWITCHES + "rootfs " + _NERDCTL_GLOBAL_SWITCHES,
        ),
    ),
}

APPTAINER = Table("apptainer", "config/c", "build-config debug/d nocolor quiet/q silent/s verbose/v")
APPTAINER_EXEC = Table(
    "apptainer exec",
    """
    add-caps app apply-cgroups authfile bind/B blkio-weight blkio-weight-device buildkit-host cdi-dirs containlibs
    cpu-shares cpus cpuset-cpus cpuset-mems cwd/pwd data device dmtcp-launch dmtcp-restart dns docker-host
    docker-password docker-username drop-caps env env-file fusemount home/H hostname memory memory-reservation
    memory-swap mount netns-path network network-args no-env no-mount overlay/o pem-path pids-limit runscript-timeout
    scratch/S security shell/s tmpdir workdir/W
    """,
    """
    allow-setuid boot cleanenv/e compat compat32 contain/c containall/C disable-cache docker-login fakeroot/f
    ignore-fakeroot-command ignore-subuid ignore-userns intel-hpu ipc/i keep-privs net/n no-eval no-home
    no-https/nohttps no-init no-nv no-pid no-privs no-rocm no-umask nv nvccli oci oom-kill-disable passphrase pid/p rocm
    sharens underlay unsquash userns/u uts writable/w writable-tmpfs
    keep-layers no-compat no-oci no-setgroups no-tmp-sandbox tmp-sandbox
    """,
)

SRUN = Table(
    "srun",
    """
    accel-bind account/A acctg-freq bb bbf bcast-exclude begin/b chdir/D cluster-constraint clusters/M comment
    constraint/C container container-id core-spec/S cores-per-socket cpu-bind/cpu_bind cpu-freq cpus-per-gpu
    cpus-per-task/c deadline delay-boot dependency/d distribution/m epilog error/e exclude/x export extra
    extra-node-info/B gid gpu-bind gpu-freq gpus/G gpus-per-node gpus-per-socket gpus-per-task gres gres-flags het-group
    hint input/i job-name/J jobid licenses/L mail-type mail-user mcs-label mem mem-bind/mem_bind mem-per-cpu mem-per-gpu
    mincpus mpi msg-timeout network nodefile/F nodelist/w nodes/N ntasks/n ntasks-per-core ntasks-per-gpu
    ntasks-per-node/tasks-per-node ntasks-per-socket open-mode output/o partition/p power prefer priority profile prolog
    qos/q relative/r reservation segment signal slurmd-debug sockets-per-node switches task-epilog task-prolog
    thread-spec threads/T threads-per-core time/t time-min tmp tres-bind tres-per-task uid wait/W wckey
    container-env container-image container-mounts container-name container-save container-unshare container-workdir
    """,
    """
    contiguous disable-status/X exact external-launcher hold/H label/l multi-prog no-allocate/Z overcommit/O overlap
    oversubscribe/s preserve-env/E quiet/Q quit-on-interrupt reboot spread-job stepmgr test-only unbuffered/u
    use-min-nodes verbose/v wait-for-children
    container-entrypoint container-entrypoint-log container-mount-home container-readonly container-remap-root
    container-writable no-container-entrypoint no-container-mount-home no-container-remap-root
    """,
    """
    bcast compress exclusive immediate/I kill-on-bad-exit/K nice no-kill/k oom-kill-step propagate pty resv-ports
    send-libs x11
    """,
    abbreviates=True,
)

SUDO = Table(
    "sudo",
    "chdir/D chroot/R close-from/C command-timeout/T group/g host/h prompt/p role/r type/t user/u",
    """
    askpass/A background/b bell/B keep-env/E login/i non-interactive/n preserve-groups/P reset-timestamp/k set-home/H
    shell/s stdin/S
    """,
    "preserve-env",
)
ENV = Table("env", "chdir/C unset/u", "ignore-environment/i")
