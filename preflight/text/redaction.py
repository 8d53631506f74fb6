"""What a secret is, and where one stands in a text or a command.

Time is linear in the input. Patterns are compiled only when a text may hold a secret, which few do.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

HIDDEN = "***"
_SHORTEST_UNNAMED = 6

_HINTS = ("token", "secret", "pass", "pwd", "key", "cred", "auth", "jwt", "cookie", "sig", "_pat", "webhook", "bearer")
# Each is secret anywhere in a name, and at the end of a longer word, as in PGPASSWORD.
_STRONG = ("secret", "secrets", "password", "passwords", "passwd", "passphrase", "credential", "credentials", "apikey")
_AT_THE_END = ("auth", "authorization", "jwt", "cookie", "creds", "bearer", "webhook", "accesskey", "secretkey")
_KINDS_OF_KEY = """
    api access secret private auth license licence account encryption signing master client app admin service
    subscription session shared ssh aws wandb hf openai anthropic comet ngc""".split()
# A name that ends so tells where a secret is kept, or something about it.
_ABOUT = """
    file path dir stdin name id ids type len length size count limit budget ttl timeout url endpoint env sock
    enabled required policy mode""".split()
# A language model's tokens.
_KINDS_OF_TOKEN = """
    eos bos eod eot pad unk sep cls mask per next last first start end stop special image video audio max min num
    unexpected implicit""".split()

_NO_SECRET = (
    r"(?i:true|false|none|null|yes|no|on|off)|[0-9]{1,3}(\.[0-9]+)?|\**|…|\$[A-Z_][A-Z0-9_]*|\$\{\w+\}|\$\(.*|<[^<>]*>"
)
# What may stand between a name and its value: in a shell, JSON, YAML or Python, or Megatron's row of dots.
_ASSIGNS = r"""(?:\\{0,7}["'])?\]?[ \t]*(?:=|:(?!:))[ \t]*| \.{3,} """
# Kubernetes and the clouds list a variable as a name and a value.
_VALUE_KEY = r"""(?i)\\{0,7}["']?,?\s{0,40}\\{0,7}["']?value\\{0,7}["']?: ?"""
_FOLLOWS_OPTION = r"""(?:(?:\\{0,7}["'],?)?(?:[ \t]|\\?\r?\n)+|\\{0,7}["'],|\0)(?!["']?--|["']?-[a-zA-Z]\b)"""
_UNQUOTED = r"""(?:(?![,;&][\w.-]{1,64}=|&&|\\{1,7}["'])(?:\\ |[^\s\0"']|(?<=\w)["'](?=\w)))*"""
_SENTENCE = r"(?:[A-Za-z][a-z]{0,11}|[A-Z]{2,5})[,.]? [a-z]"
_SCHEME = r"(?i:bearer|basic|token|digest|negotiate) +"

# Each pattern's group is a secret. Beside it stands text without which it cannot match.
_SHAPES = (
    # A password may hold any sign, but an image's digest and a port followed by a path are none.
    ("@", r"""://[^\s\0/:]{0,256}:(?![0-9]+/)((?:(?!://)[^\s\0"]){1,2048})@(?!sha256:)"""),
    ("@", r"""(?i:https?)://([^\s\0/:"']{1,2048})@"""),
    ("@", r"""(?<![^\s\0="',])[\w.-]{1,64}:(?![:/])([^\s\0/"']{1,256})@(?!sha256:)[a-z0-9\[]"""),
    ("bearer ", r"\b[Bb]earer +(?=[a-z]{0,15}[A-Z0-9_]|[a-z]{16})([\w.~+/=-]{8,})"),
    # Most keys are a dictionary's, so only a long value with a digit in it tells.
    ("key", r"""(?i:key)["']?(?:[=\0]|: |(?<=[-_]key) )["']?(?=[A-Za-z+/]{0,40}[0-9])([A-Za-z0-9+/=]{16,})"""),
    ("signature=", r"Signature=([\w%+/=]{16,})"),
    ("hf_", r"(?<![A-Za-z0-9])(hf_[A-Za-z0-9]{20,})"),
    ("gh", r"(?<![A-Za-z0-9])(gh[pousr]_[A-Za-z0-9]{20,})"),
    ("pat", r"(?<![A-Za-z0-9])((?:github_pat_|glpat-|dckr_pat_)[\w-]{20,})"),
    ("sk-", r"(?<![\w-])(sk-(?:proj-|ant-|svcacct-|or-)[\w-]{20,}|sk-[A-Za-z0-9]{20,})"),
    ("api-", r"(?<![\w-])(nvapi-[\w-]{20,})"),
    ("wandb_v1_", r"(wandb_v1_\w{20,})"),
    ("xox", r"(?<![\w-])(xox[abeprs]-[\w-]{10,})"),
    ("akia", r"\b(AKIA[A-Z0-9]{16})\b"),
    ("asia", r"\b(ASIA[A-Z0-9]{16})\b"),
    ("aiza", r"\b(AIza[\w-]{35})"),
    ("ya29.", r"\b(ya29\.[\w.-]{20,})"),
    ("eyj", r"(?<![\w-])(eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)"),
    ("hooks.slack", r"hooks\.slack\.com/services/([\w/]+)"),
    ("private key-", r"PRIVATE KEY-----((?:[\w+/=\s]|\\n){20,})"),
    ("wandb", r"\bwandb[ \0]+login[ \0]+(?:--[a-z]+[ \0]+){0,3}([\w-]{20,})"),
    (
        "login",
        r"""(?:docker|podman|nerdctl|registry)[ \0]login[ \0](?:[^\n;|&]{0,200}?[ \0])?-p[ \0]["']?([^\s\0"']+)""",
    ),
    ("sshpass", r"""\bsshpass[ \0]-p[ \0]?["']?([^\s\0"']+)"""),
    ("curl", r"""\bcurl\b[^\n;|&]{0,200}?[ \0](?:-u|--user)[ \0][^\s\0:]{0,64}:([^\s\0"']+)"""),
)


class Secret(NamedTuple):
    """Stands at `words[word][start:end]`."""

    word: int
    start: int
    end: int
    # the variable or option that it was given for, without dashes; empty if its shape gave it away
    name: str


def is_secret_name(name: str) -> bool:
    """Whether a variable, an option or a key of this name holds a secret."""
    if not _has_hint(name):
        return False
    parts = re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z][a-z])", "_", name).lower())
    before, last = ["", *parts][-2:]
    if last in _ABOUT or name.startswith(("--no-", "--no_")):
        return parts[-3:] == ["access", "key", "id"] or parts[-2:] == ["webhook", "url"]
    # Capitals mark a variable. Among options, --sort_key and --token_dropout are the more usual.
    is_variable = name.removeprefix("-e").isupper() and len(parts) > 1
    for previous, part in zip(["", *parts], parts):
        is_token = part.endswith("token") and previous not in _KINDS_OF_TOKEN
        if part.endswith(_STRONG) or (is_token and (is_variable or part == last or last in ("value", "str"))):
            return True
        if part == "key" and (previous in _KINDS_OF_KEY or (is_variable and part == last)):
            return True
    if last in ("pass", "pwd", "pat"):
        return (
            is_variable
            or name in ("--pass", "PASS", "Pwd")
            or before in ("db", "user", "admin", "proxy", "smtp", "redis")
        )
    return (
        last in _AT_THE_END or name in ("--key", "sig") or parts[-2:] in (["amz", "signature"], ["goog", "signature"])
    )


def redact(text: str, variables: Mapping[str, str] | None = None) -> str:
    """The text with each secret replaced by three stars. Shorten a text after this, never before.

    For what another program wrote, `variables` are those that it saw: their secrets are hidden even without a name.
    """
    for secret in sorted(_secrets_of(variables), key=len, reverse=True) if variables else ():
        text = text.replace(secret, HIDDEN)
    pieces, position = [], 0
    for start, end, _ in _spans(text):
        pieces += [text[position:start], HIDDEN]
        position = end
    return "".join(pieces) + text[position:]


def redact_document(value: Any, key: str = "") -> Any:
    """A JSON value with its texts redacted, and the values of secret variables hidden."""
    if isinstance(value, dict):
        return {redact(name): redact_document(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [redact_document(item) for item in value]
    if isinstance(value, str):
        return HIDDEN if key.isupper() and is_secret_name(key) else redact(value)
    return value


def find_secrets(words: Sequence[str]) -> list[Secret]:
    """The secrets in a command's words, in order. None overlaps another, and a word may hold several."""
    found, word, offset = [], 0, 0
    # No argument can hold a NUL, and no secret reaches across one.
    joined = "\0".join(word.replace("\0", " ") for word in words)
    # A command that is one word is a line for a shell.
    for start, end, name in _spans(("\0" if len(words) > 1 else " ") + joined):
        while start > offset + len(words[word]):
            offset += len(words[word]) + 1
            word += 1
        found.append(Secret(word, start - offset - 1, end - offset - 1, name))
    return found


def _secrets_of(variables: Mapping[str, str]) -> Iterator[str]:
    for name, value in variables.items():
        secrets = [value] if is_secret_name(name) else [value[start:end] for start, end, _ in _spans(value)]
        # A shorter one would be found in harmless words.
        yield from (line for secret in secrets for line in secret.splitlines() if len(line) >= _SHORTEST_UNNAMED)


def _has_hint(text: str) -> bool:
    lowered = text.lower()
    return any(hint in lowered for hint in _HINTS)


def _spans(text: str) -> list[tuple[int, int, str]]:
    # Most texts of a report are a short word, or empty.
    if len(text) < 20 and (text.isalpha() or not text):
        return []
    lowered = text.lower()
    shaped = [found for hint, shape in _SHAPES if hint in lowered for found in re.finditer(shape, text)]
    spans = [*_named(text), *((*found.span(1), "") for found in shaped if not re.fullmatch(_NO_SECRET, found[1]))]
    merged: list[tuple[int, int, str]] = []
    for start, end, name in sorted(spans, key=lambda span: span[0]):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]), merged[-1][2])
        else:
            merged.append((start, end, name))
    return merged


def _named(text: str) -> Iterator[tuple[int, int, str]]:
    position = 0
    for name in re.finditer(r"-{0,2}\w[\w-]*(?:\.key\b)?", text) if _has_hint(text) else ():
        if name.start() < position or not is_secret_name(name[0]):
            continue
        link = _match(_ASSIGNS, text, name.end()) or _match(_VALUE_KEY, text, name.end())
        if not link and (name[0].startswith("-") or text.endswith(("setenv ", "ENV ", "('", '("'), 0, name.start())):
            link = _match(_FOLLOWS_OPTION, text, name.end())
        # After `NAME= ` comes the next word of a command, not a value.
        if not link or link == "= ":
            continue
        start, position = _value(text, name.start(), link, name.end() + len(link))
        is_prose = link == ": " and _match(_SENTENCE, text, name.end() + 2)
        if not (is_prose and start == name.end() + 2) and not re.fullmatch(_NO_SECRET, text[start:position]):
            yield start, position, re.sub("^(-e(?=[A-Z])|-+)", "", name[0])


def _value(text: str, name_at: int, link: str, start: int) -> tuple[int, int]:
    """Where the value that begins at `start` lies, without its quotes."""
    lead = text[max(name_at - 12, 0) : name_at].removesuffix("--env=")
    # A word or a quotation that is one assignment runs to its end, unless it is a line for a shell.
    is_whole = link == "=" and lead.endswith(("'", '"', "\0")) and not re.search(r"""-[a-z]*c[ \0]["']?\Z""", lead)
    opening = lead[-1] if is_whole else ""
    if "\0" in (link, opening):
        return start, start + len(_match(r"[^\0]*", text, start))
    start += len(_match(r"""[b$](?=["'])""", text, start))
    quote = _match(r"""\\{0,7}["']""", text, start)
    start += len(quote)
    start += len(_match(_SCHEME, text, start))
    if quote or opening:
        closing = re.escape(quote or opening)
        # A shell writes a quote inside single quotes as '"'"' or '\''.
        inside = rf"""(?:'"'"'|'\\''|(?!{closing})(?:\\[^\0\n]|[^\0\n]))*"""
        return start, start + len(_match(inside, text, start))
    return start, start + len(_match(_UNQUOTED, text, start).rstrip(",;)]}"))


def _match(pattern: str, text: str, position: int) -> str:
    found = re.compile(pattern).match(text, position)
    return found[0] if found else ""
