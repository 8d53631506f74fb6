"""Every option of the programs that start containers."""

from preflight.syntax.options import PFLAG, Table

_RUN = """
    add-host= annotation= attach|a= blkio-weight= blkio-weight-device= cap-add= cap-drop= cgroup-parent= cgroupns=
    cidfile= cpu-period= cpu-quota= cpu-rt-period= cpu-rt-runtime= cpu-shares|c= cpus= cpuset-cpus= cpuset-mems=
    detach|d detach-keys= device= device-read-bps= device-read-iops= device-write-bps= device-write-iops= dns=
    dns-option|dns-opt= dns-search= entrypoint= env|e= env-file= expose= gpus= group-add= health-cmd= health-interval=
    health-retries= health-start-period= health-timeout= help hostname|h= init interactive|i ip= ip6= ipc=
    kernel-memory= label|l= label-file= log-driver= log-opt= mac-address= memory|m= memory-reservation= memory-swap=
    memory-swappiness= mount= name= network|net= no-healthcheck oom-kill-disable oom-score-adj= pid= pids-limit=
    platform= privileged publish|p= publish-all|P pull= quiet|q read-only restart= rm runtime= security-opt= shm-size=
    sig-proxy stop-signal= stop-timeout= sysctl= tmpfs= tty|t ulimit= user|u= userns= uts= volume|v= volumes-from=
    workdir|w=
"""
_DOCKER = """
    cpu-count= cpu-percent= device-cgroup-rule= disable-content-trust domainname= health-start-interval=
    io-maxbandwidth= io-maxiops= isolation= link= link-local-ip= network-alias|net-alias= storage-opt= use-api-socket
    volume-driver=
"""
_DOCKER_GLOBAL = "config= context|c= debug|D host|H= log-level|l= tls tlscacert= tlscert= tlskey= tlsverify"
_PODMAN = """
    arch= authfile= cert-dir= cgroup-conf= cgroups= chrootdirs= conmon-pidfile= creds= decryption-key=
    device-cgroup-rule= disable-content-trust env-host env-merge= gidmap= group-entry= health-log-destination=
    health-max-log-count= health-max-log-size= health-on-failure= health-startup-cmd= health-startup-interval=
    health-startup-retries= health-startup-success= health-startup-timeout= hosts-file= hostuser= http-proxy
    image-volume= init-ctr= init-path= link-local-ip= network-alias= no-hostname no-hosts os= passwd passwd-entry=
    personality= pidfile= pod= pod-id-file= preserve-fd= preserve-fds= rdt-class= read-only-tmpfs replace requires=
    retry= retry-delay= rmi rootfs sdnotify= seccomp-policy= secret= shm-size-systemd= signature-policy= subgidname=
    subuidname= systemd= timeout= tls-verify tz= uidmap= umask= unsetenv= unsetenv-all variant=
"""
_PODMAN_GLOBAL = """
    cdi-spec-dir= cgroup-manager= cni-config-dir= config= conmon= db-backend= events-backend= hooks-dir= identity=
    imagestore= log-level= module= namespace= network-cmd-path= network-config-dir= noout out= registries-conf= remote|r
    root= runroot= runtime= runtime-flag= ssh= storage-driver= storage-opt= syslog tls-ca= tls-cert= tls-key= tmpdir=
    transient-store url= volumepath=
"""
_NERDCTL = """
    cgroup-conf= cosign-certificate-identity= cosign-certificate-identity-regexp= cosign-certificate-oidc-issuer=
    cosign-certificate-oidc-issuer-regexp= cosign-key= domainname= init-binary= ipfs-address= isolation= pidfile=
    rdt-class= rootfs systemd= umask= verify=
"""
_NERDCTL_GLOBAL = """
    address|host|H= bridge-ip= cdi-spec-dirs= cgroup-manager= cni-netconfpath= cni-path= data-root= debug debug-full
    experimental global-dns= global-dns-opts= global-dns-search= host-gateway-ip= hosts-dir= insecure-registry
    kube-hide-dupe namespace|n= selinux-enabled snapshotter|storage-driver= userns-remap=
"""
_APPTAINER_EXEC = """
    add-caps= allow-setuid app= apply-cgroups= authfile= bind|B= blkio-weight= blkio-weight-device= boot buildkit-host=
    cdi-dirs= cleanenv|e compat compat32 contain|c containall|C containlibs= cpu-shares= cpus= cpuset-cpus= cpuset-mems=
    cwd|pwd= data= device= disable-cache dmtcp-launch= dmtcp-restart= dns= docker-host= docker-login docker-password=
    docker-username= drop-caps= env= env-file= fakeroot|f fusemount= home|H= hostname= ignore-fakeroot-command
    ignore-subuid ignore-userns intel-hpu ipc|i keep-layers keep-privs memory= memory-reservation= memory-swap= mount=
    net|n netns-path= network= network-args= no-compat no-env= no-eval no-home no-https|nohttps no-init no-mount= no-nv
    no-oci no-pid no-privs no-rocm no-setgroups no-tmp-sandbox no-umask nv nvccli oci oom-kill-disable overlay|o=
    passphrase pem-path= pid|p pids-limit= rocm runscript-timeout= scratch|S= security= sharens shell|s= tmp-sandbox
    tmpdir= underlay unsquash userns|u uts workdir|W= writable|w writable-tmpfs
"""

# Ahead of `run`, and after it. Podman and nerdctl take their global options in both places.
ENGINE_TABLES = {
    engine: (Table(ahead, PFLAG, engine), Table(_RUN + after, PFLAG, f"{engine} run"))
    for engine, ahead, after in (
        ("docker", _DOCKER_GLOBAL, _DOCKER),
        ("podman", _PODMAN_GLOBAL + "connection|c=", _PODMAN + _PODMAN_GLOBAL),
        ("nerdctl", _NERDCTL_GLOBAL + "address|a=", _NERDCTL + _NERDCTL_GLOBAL),
    )
}
APPTAINER = Table("build-config config|c= debug|d nocolor quiet|q silent|s verbose|v", PFLAG, "apptainer")
APPTAINER_EXEC = Table(_APPTAINER_EXEC, PFLAG, "apptainer exec")
