"""The sizes among a program's arguments: Megatron's, torchtitan's, Lightning's, vLLM's and SGLang's."""

from __future__ import annotations

import os.path
import re
from collections.abc import Iterator, Mapping, Sequence

from preflight.facts.launch import Number, Sizes
from preflight.facts.location import location_of
from preflight.job.command import Command
from preflight.job.values import positive
from preflight.syntax.words import UNKNOWN, part_of

# Each of preflight's names, with the arguments that set it. Their dashes are written as underscores.
_MEGATRON = {
    **{kind: rf"(model\.)?{kind}_model_parallel_size" for kind in ("tensor", "pipeline", "expert")},
    "context": r"(model\.)?context_parallel_size",
    "expert tensor": r"(model\.)?expert_tensor_parallel_size",
    "batch": r"(model\.)?global_batch_size",
    "micro": r"(model\.)?micro_batch_size",
    "heads": r"(model\.)?num_attention_heads",
}
_TORCHTITAN = {
    **{kind: rf"(parallelism|training)\.{kind}_parallel_degree" for kind in ("tensor", "pipeline", "context")},
    **{kind: rf"(parallelism|training)\.data_parallel_{kind}_degree" for kind in ("replicate", "shard")},
}
_LIGHTNING = {"devices": r"trainer\.devices", "nodes": r"trainer\.num_nodes"}
_LIKE_LIGHTNING = {"devices": "devices", "nodes": "num_nodes"}
_SERVER = {
    "tensor": "tensor_parallel_size|tp_size|tp",
    "pipeline": "pipeline_parallel_size|pp_size|pp",
    "data": "data_parallel_size|dp_size|dp",
    "local data": "data_parallel_size_local|dpl",
    "nodes": "nnodes|n",
}
_SERVERS = {"vLLM": r"vllm(/entrypoints/.*)?", "SGLang": r"sglang(/launch_server\.py)?"}
# With any of these, vLLM starts only some of the replicas on this node.
_REPLICAS_ELSEWHERE = r"data_parallel_(?!size$)\w+|dp[a-z]|headless"
_OTHER_DIVISIONS = r"parallel_size$|weight_shards|decrease_batch|yaml_cfg|mp_args|config_(name|path)"
_TAKES_A_VALUE = r"(path|dir|file|name|save|load|id|model|addr|port|rank|project|size|prefix|key|token|host|config)$"


class Arguments:
    """The last value of each `--flag value`, `--flag=value` and `key=value`."""

    def __init__(self, words: Sequence[str]) -> None:
        self.values: dict[str, str] = {}
        self._keys: dict[str, str] = {}
        # whether a word that only the shell knows stands where a flag could, or surely where one does
        self.may_hide_flags = self.hides_flags = False
        awaiting = ""
        for word, following in zip(words, (*words[1:], "")):
            if word.startswith(UNKNOWN):
                self.may_hide_flags |= not re.search(_TAKES_A_VALUE, awaiting)
                self.hides_flags |= not awaiting
            key, has_value, value = word.partition("=")
            awaiting = ""
            if re.fullmatch(r"[-+]{0,2}[a-z][\w.-]{0,79}", key) and (has_value or key.startswith("-")):
                name = key.lstrip("+-").replace("-", "_")
                self.values[name] = part_of(word, value) if has_value else "" if following[:2] == "--" else following
                self._keys[name], awaiting = key + (has_value or " "), "" if has_value else name

    def matching(self, pattern: str) -> list[str]:
        return [name for name in self.values if re.fullmatch(pattern, name)]

    def sizes(self, library: str, patterns: Mapping[str, str]) -> Sizes:
        given = {size: names[-1] for size, pattern in patterns.items() if (names := self.matching(pattern))}
        numbers = {
            size: Number(self._keys[name], value, location_of(self.values[name]))
            for size, name in given.items()
            if (value := positive(self.values[name]))
        }
        doubt = "a word that only the shell knows may change the sizes" * self.may_hide_flags
        return Sizes(library, numbers, doubt, len(numbers) == len(given) and not self.hides_flags)


def read(command: Command, arguments: Arguments, words: Sequence[str]) -> Iterator[tuple[str, Sizes]]:
    """`words` are the whole line's."""
    if not command.launcher and (server := _server(command, arguments, words)):
        yield "server", server
        return
    if arguments.matching(rf"{_MEGATRON['tensor']}|{_MEGATRON['pipeline']}|num_attention_heads"):
        sizes = arguments.sizes("Megatron", _MEGATRON)
        known = arguments.matching("|".join(_MEGATRON.values()) + r"|.*virtual_pipeline.*")
        has_others = any(re.search(_OTHER_DIVISIONS, name) for name in arguments.values.keys() - known)
        # NeMo takes from its YAML what the line leaves out.
        has_others = has_others or any("." in name for name in known)
        yield "model", sizes._replace(is_whole=sizes.is_whole and not has_others)
    elif (sizes := arguments.sizes("torchtitan", _TORCHTITAN)).numbers:
        yield "model", sizes._replace(is_whole=False)
    if command.variables.get("SLURM_JOB_NAME") in ("bash", "interactive") and not command.launcher:
        # Lightning then ignores Slurm.
        return
    if (sizes := arguments.sizes("Lightning", _LIGHTNING)).numbers:
        yield "trainer", sizes
    elif (sizes := arguments.sizes("Lightning", _LIKE_LIGHTNING)).numbers and arguments.matching("devices|strategy"):
        yield "trainer", sizes._replace(doubt="the script may not hand these to Lightning")


def _server(command: Command, arguments: Arguments, words: Sequence[str]) -> Sizes | None:
    program = command.program or ""
    names = (program, os.path.basename(program))
    library = next((name for name, pattern in _SERVERS.items() for each in names if re.fullmatch(pattern, each)), "")
    # The arguments alone, for the entrypoint of vLLM's image.
    is_bare = not (command.python or library) and (program.startswith("-") or not command.spread)
    if is_bare and arguments.matching("tensor_parallel_size") and (program.startswith("-") or "/" in program[1:]):
        library = "vLLM"
    # Ray may bring GPUs from any machine.
    has_ray = "RAY_ADDRESS" in command.variables or any(re.search(r"(?<![a-z])ray(?![a-z])", word) for word in words)
    if not library or has_ray or arguments.values.get("distributed_executor_backend", "mp") != "mp":
        return None
    sizes = arguments.sizes(library, _SERVER)
    if arguments.matching(_SERVER["nodes"]) and "nodes" not in sizes.numbers:
        return None
    # Under DP attention, SGLang's replicas share the tensor-parallel GPUs.
    is_apart = arguments.matching(f"enable_dp_attention|{_REPLICAS_ELSEWHERE}")
    numbers = {name: number for name, number in sizes.numbers.items() if name != "data" or not is_apart}
    doubt = "the image's entrypoint may not be vLLM" * (is_bare and not program.startswith("-"))
    return sizes._replace(numbers=numbers, doubt=sizes.doubt or doubt)
