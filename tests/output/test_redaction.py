"""What counts as a secret, and what does not."""

import pytest

from preflight.text.redaction import find_secrets, redact

# Each text has § where the secret stands.
TEXTS = r"""
HF_TOKEN=§ torchrun train.py
+ export WANDB_API_KEY=§; python train.py
docker run -eHF_TOKEN=§ -e PGPASSWORD=§ --env=AWS_SECRET_ACCESS_KEY=§ image
srun --export=ALL,HF_TOKEN_2=§,NCCL_DEBUG=INFO python
train.py --hf_token § --lr 0.1 --api-key=§ --password '§' --wandb_key "§"
train.py model.hub_token=§ +logger.apiKey=§
bash -c "HF_TOKEN=§ torchrun train.py --token §"
Namespace(lr=0.1, hf_token='§', max_tokens=512)
Arguments(hub_token=§, seed=1)
Command '['python', 'train.py', '--hf_token', '§', '--lr', '1']' returned non-zero exit status 1.
["--hf_token","§","DB_PASS=§","A=b"]
{"accessToken": "§", "client_secret":"§"}
{"log":"{\"password\": \"§\"}\n"}
os.environ["HF_TOKEN"] = "§"
  hf_token ........................ §
password: §
{"name": "HF_TOKEN", "value": "§"} ('DB_PASSWORD', '§')
setenv HF_TOKEN §
train.py --use_auth_token § wandb.key=§ --hf_token=$'§' Server=db;Pwd=§;
pip install git+https://me:§@example.org/a.git https://§@example.org/b
redis://:§@cache:6379/0
https_proxy=me:§@proxy:3128
https://example.org/a?X-Amz-Signature=§&part=1&sig=§
curl -H "Authorization: Bearer §" -H 'X-Api-Key: §' -u me:§ example.org
{'Authorization': 'Basic §'}
docker login -u me -p § example.org
docker run -e DB_PW=§ -e SSHPASS=§ -e PGPASS=§ -e OPENAI_API_KEYS=§ -e HF_TOKENS=§ image
train.py --hf_token_write § --neptune_key § --gemini_key § --api_keys § --db_pw §
export HF_TOKEN=${HF_TOKEN:-§} A_TOKEN="${A:-${B:-§}}"; : ${WANDB_API_KEY:=§}
aws configure set aws_secret_access_key § && aws configure set region eu-west-1
echo § | docker login --password-stdin; echo -n "§" | helm registry login r; docker login r <<< §
mysql -u root -p§ db; mysqldump -p'§' db
| hf_token | § | and │ api_key   │ § │
WANDB_API_KEY => §
""".strip().split("\n")
HARMLESS = r"""
train.py --max_tokens 512 --tokenizer gpt2 --eos_token </s> --pad-token PAD --moe-token-dispatcher-type alltoall
TOKENIZERS_PARALLELISM=false NCCL_IB_PKEY=0x8001 PWD=/home/me SSH_AUTH_SOCK=/tmp/agent HF_TOKEN_PATH=/run/token
HF_TOKEN=$HF_TOKEN WANDB_API_KEY="${KEY}" HF_TOKEN= python --token "$(cat token)"
docker run -e HF_TOKEN -u 1000:1000 -p 80:80 ubuntu:22.04@sha256:0123 docker://ubuntu:22.04@sha256:0123
train.py --use_auth_token --sort_key length --token --verbose use_auth_token=True token=None
ssh://git@example.org/a.git http://example.org:8080/a@b me@example.org:path memcpy@GLIBC_2.14
srun -w login -p gpu
KeyError: 'lr'; signal: SIGKILL; 35.2 ms/token: 35.2; forward pass: 1234; key: 12345
Invalid token: it has expired
train.py --max_tokens 5 --placeholder_token cat-toy --initializer_token person --metric_key acc --num_keys 4096
MAX_NEW_TOKENS=4096 CACHE_BYPASS=always --metric_key eval_rouge1_fmeasure_mean --input_keys text
http://localhost:4873/@scope/a docker://registry:5000/a@sha256:0123 http://nexus:8081/a@1.2.3
mysql -u root -p db; cat file | docker login --password-stdin; echo "$PW" | docker login; set HF_TOKEN first
HF_TOKEN="${HF_TOKEN:?}" A_TOKEN=`cat file` hf_token='$HF_TOKEN'
""".strip().split("\n")


@pytest.mark.parametrize("text", TEXTS)
@pytest.mark.parametrize("secret", ["hunter2", "Zq9-x_7.Tt+w=="])
def test_a_secret_is_hidden_and_the_rest_kept(text, secret):
    hidden = text.replace("§", "***")
    assert redact(text.replace("§", secret)) == hidden
    assert redact(hidden) == hidden


@pytest.mark.parametrize("text", HARMLESS)
def test_what_only_looks_like_one_stays(text):
    assert redact(text) == text


@pytest.mark.parametrize(
    ("text", "hidden"),
    [
        ("--password 'two words' x", "--password '***' x"),
        ("-e 'PASSWORD=two words' x", "-e 'PASSWORD=***' x"),
        ("PASSWORD='it'\"'\"'s' x", "PASSWORD='***' x"),
        ('{"password": "a\\"b", "c": 1}', '{"password": "***", "c": 1}'),
        ("s3://id:a/b@c@bucket/x", "s3://id:***@bucket/x"),
        ("--s3-key 0123456789abcdef --text-key column_1", "--s3-key *** --text-key column_1"),
        ("DB_PASSWORD='$ECRET123' A_PASSWORD=$2b$12$abc", "DB_PASSWORD='***' A_PASSWORD=***"),
        ("http_proxy=http://me:123/ZQ4@proxy:3128", "http_proxy=http://me:***@proxy:3128"),
        ("hf_token\thunter2", "hf_token\t***"),
        (f"wandb login --host https://w.example {'0a' * 20}", "wandb login --host https://w.example ***"),
        ("--vendor_key k-1a2b3c4d-5e6f-7a8b9c0d", "--vendor_key ***"),
        ("token='cut off", "token='***"),
        *((f"as {start}{'aB3' * 12}.", "as ***.") for start in ("hf_", "ghp_", "glpat-", "sk-", "nvapi-")),
    ],
)
def test_awkward_values_and_known_shapes(text, hidden):
    assert redact(text) == hidden


@pytest.mark.parametrize(
    ("words", "secrets"),
    [
        (["-e", "HF_TOKEN=a b,C=d", "image", "--api-key", "it's", "x"], [("a b,C=d", "HF_TOKEN"), ("it's", "api-key")]),
        (["bash", "-lc", "HF_TOKEN=abc python t.py --token 'd e'"], [("abc", "HF_TOKEN"), ("d e", "token")]),
        (["HF_TOKEN=abc python t.py"], [("abc", "HF_TOKEN")]),
        (["", "--env=DB_PASS=a b", "", "URL=https://me:pw@host"], [("a b", "DB_PASS"), ("pw", "")]),
        (["-e", "HF_TOKEN", "image", "--token", "--max_tokens", "512", "HF_TOKEN=", "x", "--token"], []),
        (["-e", "DB_PASSWORD=$ECRET123", "-e", "A_TOKEN=$(x"], [("$ECRET123", "DB_PASSWORD"), ("$(x", "A_TOKEN")]),
        ([], []),
    ],
)
def test_secrets_among_words(words, secrets):
    assert [(words[each.word][each.start : each.end], each.name) for each in find_secrets(words)] == secrets


@pytest.mark.parametrize(
    "script",
    [
        "export HF_TOKEN=${HF_TOKEN:-§}; : ${WANDB_API_KEY:=§} ${A_TOKEN:?is not set}",
        'A_TOKEN=`cat tok` B_TOKEN=$(cat "a b") C_TOKEN="$(cat "$(ls)")" D_TOKEN=$my_tok run',
        'run --token ${TOK:-} --hf_token "$1" --api-key "${KEY:-"§"}" --password §$suffix',
        "HF_TOKEN=§;run --token §|tee log; (run --token §)>log",
        'docker login -p "$(cat pw)" && git clone https://me:${pw}@host/a && echo $pw | docker login',
    ],
)
def test_of_a_script_only_literals_are_secrets(script):
    word = script.replace("§", "hunter2")
    assert [word[each.start : each.end] for each in find_secrets(["bash", "-c", word])] == ["hunter2"] * script.count(
        "§"
    )


def test_a_script_has_no_references_in_single_quotes():
    assert find_secrets(["sh", "-c", "PASSWORD='$ecret' run"]) == [(2, 10, 16, "PASSWORD")]
