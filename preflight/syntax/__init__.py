"""Words, options, shell strings and YAML, apart from what they mean. A value from a file keeps its place there."""
