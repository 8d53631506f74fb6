- id: preflight-lint
  name: preflight lint
  description: Find the mistakes in batch scripts, manifests and launchers' config files. Nothing in them is executed.
  entry: preflight lint
  language: python
  files: '(?i)\.(sh|bash|sbatch|slurm|slrm|sub|job|batch|sl|ya?ml)$|(^|/)(ds[_.-]|deepspeed|zero).*\.json$'
  # A chart's templates are not YAML until Helm has rendered them.
  exclude: '(^|/)templates/'
  # A Job and its Service may stand in two files.
  require_serial: true
