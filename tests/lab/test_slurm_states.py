"""The health check on a node in each of Slurm's states, under the real slurmctld."""

import re

OURS = "preflight: gpu.expected: 0 of 8 GPUs"
SET_UP = r"""
mkdir $OUT/tmpfs; mount -t tmpfs -o size=16m none $OUT/tmpfs
printf '#!/bin/sh\nwhile [ -e %s/linger ]; do /bin/sleep 0.2; done\n' $OUT >epilog; chmod +x epilog
OVERRIDES= CONF="Epilog=$OUT/epilog
TmpFS=$OUT/tmpfs
SuspendProgram=/bin/true
ResumeProgram=/bin/true
SuspendTime=9999
SuspendTimeout=1
ResumeTimeout=600
NodeName=DEFAULT TmpDisk=8"
. $LAB/slurm.sh
printf '[expect]\ngpus = 8\n' >bad.toml; : >good.toml

health() { on n2 preflight slurm health --config $1.toml --state-dir ${STATE:-state} >>log 2>&1 || [ $? = 10 ]; }
mended() { for _ in 1 2 3; do health good; done; }
set_n2() { on n1 scontrol update nodename=n2 "$@"; }
shown() { on n1 scontrol show node n2; }
await() {
    local end=$((SECONDS + 120))
    until shown | grep -Eq " State=$1"; do [ $SECONDS -lt $end ] || { echo "never $1"; shown; exit 1; }; sleep 0.2; done
}
# Slurm takes a reboot for done if the last boot falls in the second of the request.
reboot_n2() { sleep 2; on n1 scontrol reboot "$@" n2; await .*REBOOT_ISSUED; }
see() { shown >$1.node; }
back() { set_n2 state=resume; await 'IDLE '; health good; }
occupy() { job=$(user sbatch --parsable -w n2 -c 2 -o /dev/null --wrap 'sleep 999'); await ALLOCATED; }
restart() {
    local old=$(cat $S/n2.pid)
    kill $old; while [ -e /proc/$old/fd/0 ]; do sleep 0.1; done
    # Slurm counts in whole seconds.
    sleep 2; on n2 slurmd -D "$@" >/dev/null 2>&1 &
}
"""


def staged(lab, script):
    lab.run(SET_UP + script, seconds=600)
    nodes = {file.stem: file.read_text() for file in lab.out.glob("*.node")}
    # A node is marked as not responding from its resume until its next ping.
    return {
        name: (
            re.search(r" State=(\S+)", shown)[1].replace("+NOT_RESPONDING", ""),
            "".join(re.findall(r"Reason=(.*) \[", shown)),
        )
        for name, shown in nodes.items()
    }


def test_anothers_reason_stays_and_other_flags_hinder_nothing(lab):
    assert staged(
        lab,
        f"""for state in drain down fail; do
            health bad; set_n2 state=$state reason=fans; health bad; mended; see $state; back
        done
        health bad; set_n2 state=drain reason='{OURS}, ticket 7'; mended; health good; see added_to; back
        set_n2 state=down reason='Not responding'; health bad; see silent; mended; await 'IDLE '
        set_n2 state=noresp; health bad; see late; mended; await 'IDLE '
        occupy; health bad; see busy; touch linger; on n1 scancel $job; await '.*COMPLETING'; mended; see completing
        health bad; see completing_bad; rm linger; await 'IDLE.DRAIN '; back
        on n1 scontrol create reservation=work start=now duration=60 users=root flags=maint nodes=n2; await .*MAINT
        health bad; see maintenance_bad; mended; see maintenance""",
    ) == {
        "drain": ("IDLE+DRAIN", "fans"),
        "down": ("DOWN+DRAIN", "fans"),
        "fail": ("IDLE+FAIL", "fans"),
        "added_to": ("IDLE+DRAIN", f"{OURS}, ticket 7"),
        "silent": ("DOWN+DRAIN", OURS),
        "late": ("IDLE+DRAIN", OURS),
        "busy": ("ALLOCATED+DRAIN", OURS),
        "completing": ("IDLE+COMPLETING", ""),
        "completing_bad": ("IDLE+COMPLETING+DRAIN", OURS),
        "maintenance_bad": ("IDLE+DRAIN+MAINTENANCE+RESERVED", OURS),
        "maintenance": ("IDLE+MAINTENANCE+RESERVED", ""),
    }


def test_reboots_registration_and_power_take_their_course(lab):
    assert staged(
        lab,
        """occupy; health bad; on n1 scontrol reboot n2; mended; see requested
        on n1 scancel $job; await .*REBOOT_ISSUED; health good; see issued
        restart -b; await 'IDLE.DRAIN '; reboot_n2
        restart -b; await 'IDLE.DRAIN '; see twice; mended; await 'IDLE '
        reboot_n2; health bad; restart -b; await IDLE; see booted_bad
        await 'IDLE.DRAIN '; restart -b; await DOWN; see by_hand; mended; await 'IDLE '
        health bad; reboot_n2 nextstate=down; restart -b; await 'DOWN '
        mended; see kept_down; back
        health bad; mount -o remount,size=1m tmpfs; restart; await .*INVALID_REG; mended; see invalid
        mount -o remount,size=16m tmpfs; restart; await 'IDLE.DRAIN '; health good; await 'IDLE '
        occupy; set_n2 state=power_down; health bad; mended; see power_down
        on n1 scancel $job; await .*POWERED_DOWN; health bad; mended; see powered_down
        set_n2 state=power_up; await .*POWERING_UP; health good; see powering_up
        restart -b; await 'IDLE.DRAIN '; health good; await 'IDLE '""",
    ) == {
        "requested": ("ALLOCATED+DRAIN+REBOOT_REQUESTED", OURS),
        "issued": ("DOWN+DRAIN+REBOOT_ISSUED", f"{OURS} : reboot issued"),
        "twice": ("IDLE+DRAIN", "reboot issued"),
        "booted_bad": ("IDLE+DRAIN", OURS),
        "by_hand": ("DOWN+DRAIN", OURS),
        "kept_down": ("DOWN", f"{OURS} : reboot issued : reboot complete"),
        "invalid": ("IDLE+DRAIN+INVALID_REG", OURS),
        "power_down": ("ALLOCATED+DRAIN+POWER_DOWN", OURS),
        "powered_down": ("IDLE+DRAIN+POWERED_DOWN", OURS),
        # Slurm erases the reason here, and keeps the drain.
        "powering_up": ("IDLE+DRAIN+POWERING_UP", ""),
    }


def test_a_node_is_drained_and_resumed_whatever_its_disk_does(lab):
    nodes = staged(
        lab,
        """health bad; rm -r state; mended; see lost
        mkdir full read_only; mount -t tmpfs -o size=4k none full; head -c 4096 /dev/zero >full/ballast
        mount -t tmpfs none read_only; echo '{' >read_only/n2.json; mount -o remount,ro read_only
        for STATE in full read_only; do
            health bad; see ${STATE}_bad; health good; health good; see ${STATE}_counting; health good; see $STATE
        done""",
    )
    assert nodes["lost"] == nodes["full"] == nodes["read_only"] == ("IDLE", "")
    assert nodes["full_bad"] == nodes["read_only_bad"] == ("IDLE+DRAIN", OURS)
    assert nodes["full_counting"] == nodes["read_only_counting"] == ("IDLE+DRAIN", f"{OURS} (clean runs: 2)")
