"""What the launch checks say of a manifest or a Compose file as a whole."""

from __future__ import annotations

from preflight.facts.container import ContainerSpec
from preflight.findings import Finding, fail, warn
from preflight.findings.fixes import Advice

# By check, the fields of `Workload` with what comes of each.
OF_THE_COMMAND = {"unexpanded": "a variable in the command will not be filled in"}
OF_THE_RANKS = {
    "too_few_nodes": "the job will wait for nodes that never start",
    "too_many_nodes": "more nodes will start than the job has places for",
    "shared_rank": "several nodes have the same rank, so the job will never gather",
    "separate_nodes": "each node will run a job of its own",
    "too_few_slots": 'mpirun will not start: "There are not enough slots available"',
    "idle_workers": "some workers will get no rank",
}
OF_THE_GPUS = {"idle_gpus": "some of the GPUs will get no rank"}
OF_THE_MASTER = {
    "loopback_master": "each node will look for the master on itself, and hang",
    "lost_master": "the nodes will not find the master",
}


def of_the_workload(spec: ContainerSpec | None, summaries: dict[str, str]) -> Finding | None:
    """The first certain one, or else the first. The file's reader has weighed what the script may change."""
    findings = []
    for name, summary in summaries.items():
        if spec and (flaw := getattr(spec.workload, name)):
            make = warn if name.startswith("idle") else fail
            findings.append(make(summary, flaw.observed, fixes=[Advice(flaw.fix)]).unless(flaw.doubt))
    worst = min(findings, key=lambda finding: finding.status != "fail", default=None)
    return worst and worst._replace(stands_alone=True)
