"""The files that preflight reads and writes on the way to a job: on a mount that is really dead, and another user's."""

# A FUSE mount whose server never answers.
DEAD = "mkdir dead; exec 7<>/dev/fuse; mount -i -t fuse -o fd=7,rootmode=40000,user_id=0,group_id=0 dead dead"
USES = {
    **{
        option: f"preflight run --{option} dead/file"
        for option in ("output", "config", "checks-dir", "baseline", "host")
    },
    "python": "preflight run --python dead/bin/python",
    "variables": "env HOME=$OUT/dead TMPDIR=$OUT/dead PYTHONPATH=$OUT/dead NCCL_CONF_FILE=dead/conf preflight run",
}


def test_a_dead_mount_costs_a_deadline_and_the_job_starts(lab):
    runs = "".join(f"record {name} timeout 60 {words} --timeout 2 -- echo started &\n" for name, words in USES.items())
    lab.run(f"{DEAD}\n{runs}wait")
    for name in USES:
        assert lab.output(name).startswith("started\n")
        assert "answer" in lab.output(name), name


def test_a_report_keeps_the_owner_rights_and_other_names_of_its_file(lab):
    shown = lab.run(
        """echo old | tee theirs linked shared >/dev/null
        chown 1234:4321 theirs; chmod 640 theirs; ln linked twin; chmod 666 shared
        preflight check -o theirs || true; preflight check -o linked || true
        setpriv --reuid 1234 --regid 1234 --clear-groups preflight check -o shared || true
        cmp linked twin; stat -c '%u:%g %a' theirs shared; grep -c passed theirs twin shared"""
    )
    assert shown.split() == ["1234:4321", "640", "0:0", "666", "theirs:1", "twin:1", "shared:1"]
