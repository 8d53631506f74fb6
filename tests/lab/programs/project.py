"""Writes the snapshots that preflight projects for each NAME.line and NAME.inspect in this folder."""

import os
from pathlib import Path

from preflight.containers.readers.engine_defaults import read_engine_defaults
from preflight.containers.readers.files import read_files
from preflight.containers.readers.line import read_line
from preflight.containers.review import Reviewer
from preflight.engine.catalog import all_checks
from preflight.engine.snapshots import dump_snapshot, load_snapshot
from preflight.probes.root import Root

host = load_snapshot("host.json")
for file in [*Path().glob("*.line"), *Path().glob("*.inspect")]:
    is_line = file.suffix == ".line"
    config = read_line([file.read_text()], os.environ).config if is_line else read_files([str(file)], {})[0]
    reviewer = Reviewer(host, all_checks(), defaults=read_engine_defaults(config.runtime, Root()))
    Path(f"{file}.json").write_text(dump_snapshot(reviewer.project(config).snapshot))
