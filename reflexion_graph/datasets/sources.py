"""The data sets that have a name, where their makers publish them, and the cache that keeps them.

A file is downloaded once, checked, and renamed into place.
"""

import hashlib
import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from reflexion_graph._util.redaction import redact
from reflexion_graph.errors import InputError, Outage

_FORMAT = "datasets-v1"
_TIMEOUT = 30


@dataclass(frozen=True)
class Remote:
    name: str
    """The file's name in the cache, and on a mirror."""
    url: str
    sha256: str | None = None
    """The file's checksum. If it is not given here, the Hugging Face hub is asked for it."""


_RAW = "https://raw.githubusercontent.com"
_HUB = "https://huggingface.co/datasets"
_HUMANEVAL = f"{_RAW}/openai/human-eval/463c980b59e818ace59f6f9803cd92c749ceae61"
_HUMANEVAL_PLUS = f"{_RAW}/evalplus/humanevalplus_release/200defce9e3429d28ca215b6dd061c0f7f31c18b"
_MBPP_PLUS = f"{_RAW}/evalplus/mbppplus_release/64fc4195b858a17cdfdb3324f0baf37939144e14"
_BIGCODE = (
    f"{_RAW}/bigcode-project/bigcodebench-annotation/d8a1b7b418b5c73b32e6d9731e062f549818c8d9"
)
_MBPP = f"{_RAW}/google-research/google-research/f82046ba5aabbbb427dbfd38a254d26bff08b533/mbpp"
_REFLEXION = f"{_RAW}/noahshinn/reflexion/218cf0ef1df84b05ce379dd4a8e47f17766733a0/programming_runs"
_GSM8K = f"{_RAW}/openai/grade-school-math/3101c7d5072418e28b9008a6636bde82a006892c"
_OCTOPACK = (
    f"{_RAW}/bigcode-project/octopack/e17a8f6470264286bc6a52eb8263582083bf3bf6"
    "/evaluation/create/humaneval-x/data"
)
_PACK_SUMS = {
    "python": "b1376d72be4bd016a62ad043d9de3846edb8d63edf1222da802a31330c14c3a7",
    "js": "04c86c1fac5f33818d9187cba278ed1dfc66cc259372dd8342126aa580fb7569",
    "cpp": "891a390c1b9d2cb85dd8fbebcf1d88dbdd565734a6b2b3259f9ddb3fe95e33d7",
    "java": "a8d077d300bbdc2eda91e1a733deb2944678bce8fcc7eb272214626516768cc1",
    "go": "0ee2cdca46d70afb33d913a0d4b205624fe4ded2f28c2efdb241727221837993",
    "rust": "01ece28eaf490d7af037ce53095083dacfd38022cf5b82662ccb78024dc269a1",
}
_LIVE = (
    f"{_HUB}/livecodebench/code_generation_lite/resolve/0fe84c3912ea0c4d4a78037083943e8f0c4dd505"
)
_APPS = f"{_HUB}/codeparrot/apps/resolve/21e74ddf8de1a21436da12e3e653065c5213e9d1"
_TACO = f"{_HUB}/BAAI/TACO/resolve/d593ed0a2becbbc952230bb89be09189bf1056dc/ALL"
_CODEFORCES = f"{_HUB}/open-r1/codeforces/resolve/fbe3f6e903ee854eec2e69e9d96d0306cde59baf/data"
_HOTPOTQA = f"{_HUB}/hotpotqa/hotpot_qa/resolve/1908d6afbbead072334abe2965f91bd2709910ab"
_LIVE_SUMS = (
    "2bd02b38beb48e8c46b5b9987095d999ff38cd8efc255ea5d58974317c48f63f",
    "095df7c5daf15f882c51a9deb84085cff1e073495a5dbcf95015a564d485f3a3",
    "28ed26cc83363ce3f1fe2d5fad9f8393077beb1907b167a31bd3b32f80801b79",
    "d711138ddaebfcf5f8ec6a4283ee677298c0f5c5d374a235af92aaf0584510da",
    "7f77571c2a6df0c2a72a3277650309f67e01e0008e18117e624633df53f81214",
    "bb4c364f71921c4495a6ad15abe1a927350b720009f4933e2e71f8af0f6fd1f5",
)
MBPP_TEST_IDS = {str(number) for number in range(11, 511)}
"""MBPP is one file. These tasks are its test split, and the others are `mbpp-train`."""


def _one(url: str, sha256: str | None = None, name: str | None = None) -> list[Remote]:
    return [Remote(name or url.rpartition("/")[2], url, sha256)]


def _live(number: int) -> list[Remote]:
    url = f"{_LIVE}/test{number if number > 1 else ''}.jsonl"
    return _one(url, _LIVE_SUMS[number - 1], name=f"livecodebench-v{number}.jsonl")


_WHOLE_MBPP = _one(
    f"{_MBPP}/mbpp.jsonl", "ccf64ceae9c5403bf50a044cb6d505bfd2a2963ee58338ba268fd65beab92a9f"
)

SOURCES = {
    "humaneval": _one(
        f"{_HUMANEVAL}/data/HumanEval.jsonl.gz",
        "b796127e635a67f93fb35c04f4cb03cf06f38c8072ee7cee8833d7bee06979ef",
    ),
    "humaneval+": _one(
        f"{_HUMANEVAL_PLUS}/HumanEvalPlus.jsonl.gz",  # v0.1.10
        "272720b90ac375502c8ed23cd791c2a93dfb22a911641a494da74a426c09f101",
    ),
    **{
        f"humanevalpack-{language}": _one(
            f"{_OCTOPACK}/{language}/data/humanevalpack.jsonl",
            sha256,
            name=f"humanevalpack-{language}.jsonl",
        )
        for language, sha256 in _PACK_SUMS.items()
    },
    "mbpp": _WHOLE_MBPP,
    "mbpp-train": _WHOLE_MBPP,
    "mbpp-sanitized": _one(
        f"{_MBPP}/sanitized-mbpp.json",
        "ca95deaa9a01ef0a6f439f88bcf0dd3db3563d22f22aad6cae04ebb9a8d8c8e9",
    ),
    "mbpp-typed": _one(
        f"{_REFLEXION}/benchmarks/mbpp-py.jsonl",
        "b429c4433f38e3689b760c8093f549a995dd1fb2355c63926d5c700a197de057",
        name="mbpp-typed.jsonl",
    ),
    "mbpp+": _one(
        f"{_MBPP_PLUS}/MbppPlus.jsonl.gz",  # v0.2.0
        "af43697e8791c4c149bdfd6b489d8b5412507551ac20e28a439f650b8225db63",
    ),
    "bigcodebench": _one(
        f"{_BIGCODE}/hf_data/BigCodeBench.jsonl.gz",  # v0.1.0_hf
        "58142744edaf6036387f8761701f1b353432b0ed33f2edec1de8a59e7431ef7a",
    ),
    "livecodebench": _live(6),
    **{f"livecodebench-v{number}": _live(number) for number in range(1, 7)},
    "codeforces": _one(
        f"{_CODEFORCES}/test-00000-of-00001.parquet", name="codeforces-test.parquet"
    ),
    "apps": _one(
        f"{_APPS}/test.jsonl",
        "5b003a65ac40feb47dd5eaec267a767a6fc435bdcfa68ff715fe869f948e760c",
        name="apps-test.jsonl",
    ),
    "apps-train": _one(
        f"{_APPS}/train.jsonl",
        "45e82ef22ed8e7c0c04d881a21b923e9dd233157896b0b8d5b3493e887499cae",
        name="apps-train.jsonl",
    ),
    "taco": _one(f"{_TACO}/test-00000-of-00001.parquet", name="taco-test.parquet"),
    "taco-train": [
        Remote(f"taco-train-{n}.parquet", f"{_TACO}/train-{n:05}-of-00009.parquet")
        for n in range(9)
    ],
    # Its authors published the 40 tasks and their tests only within the log of a run.
    "leetcode-hard": _one(
        f"{_REFLEXION}/root/simple_leetcode_python3_gpt4_visible/"
        "leetcode-hard-py-40-uncontaminated_tests._simple_1_gpt-4_pass_at_k_1_py.jsonl",
        "7633ba4db8ab4e849f9db20188a8e29efb8a4d1cb18f0283188b4cc3ff5eb2ee",
        name="leetcode-hard-40.jsonl",
    ),
    "gsm8k": _one(
        f"{_GSM8K}/grade_school_math/data/test.jsonl",
        "3730d312f6e3440559ace48831e51066acaca737f6eabec99bccb9e4b3c39d14",
        name="gsm8k-test.jsonl",
    ),
    # This is the hub's copy, because the host on HotpotQA's home page is often down.
    "hotpotqa": _one(
        f"{_HOTPOTQA}/distractor/validation-00000-of-00001.parquet",
        "c20b638ca82b21d04fe12e14ff417ad05153d4d215a65de54497fca4e972f7c6",
        name="hotpotqa-distractor-dev.parquet",
    ),
    "alfworld": _one(
        "https://github.com/alfworld/alfworld/releases/download/0.4.2/json_2.1.3_tw-pddl.zip",
        "5df77ea759f2211a4106082839ddbbb790f1ba4e7d097ed732cf453f72aa36cf",
    ),
}


def known_name(name: str) -> str | None:
    """The key in `SOURCES`. Letter case, dashes and underscores are ignored, and `plus` is `+`."""

    def plain(text: str) -> str:
        return text.lower().replace("plus", "+").replace("-", "").replace("_", "")

    return next((known for known in SOURCES if plain(known) == plain(name)), None)


_PUBLIC = re.compile(
    r"human_?eval|mbpp|bigcodebench|livecodebench|leetcode|gsm8k|hotpot|alfworld|spider"
    r"|\b(?:apps|taco|codeforces)(?![a-z])",
    re.IGNORECASE,
)


def public_test_set(dataset: str, task_id: str) -> str | None:
    """The published test set that a task seems to be from, by its data set's name or its id."""
    if re.search(r"(?i)(?<![a-z])train", dataset):
        return None
    prefix = task_id.partition("/")[0] if "/" in task_id else ""
    if prefix in ("Python", "JavaScript", "CPP", "Java", "Go", "Rust"):
        return "HumanEvalPack"
    return next((name for name in (prefix, dataset) if _PUBLIC.search(name)), None)


def cache_folder() -> Path:
    folder = os.environ.get("REFLEXION_CACHE") or platformdirs.user_cache_dir("reflexion-graph")
    return Path(folder).expanduser().absolute() / _FORMAT


def digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def fetch(remote: Remote) -> Path:
    """The file's path in the cache. It is downloaded if it is missing or has the wrong checksum."""
    path = cache_folder() / remote.name
    try:
        if not path.is_file() or (remote.sha256 and digest_of(path) != remote.sha256):
            path.parent.mkdir(parents=True, exist_ok=True)
            _download(remote, path)
    except OSError as error:
        raise InputError(
            f"Cannot keep {remote.name} in {path.parent}: {error.strerror or error}. "
            "REFLEXION_CACHE sets that folder."
        ) from None
    return path


def _download(remote: Remote, path: Path) -> None:
    import pooch  # type: ignore[import-untyped]
    import requests

    mirror = os.environ.get("REFLEXION_DATA_MIRROR")
    if mirror and not mirror.lower().startswith(("http://", "https://")):
        raise InputError("REFLEXION_DATA_MIRROR must be an http or https address.")
    url = f"{mirror.rstrip('/')}/{remote.name}" if mirror else remote.url
    # A mirror's address may hold a password, so neither we nor pooch may print it.
    origin = "the mirror" if mirror else url
    pooch.get_logger().setLevel("WARNING")
    print(f"Downloading {remote.name} from {origin}", file=sys.stderr, flush=True)

    try:
        if not (sha256 := remote.sha256):
            response = requests.head(url, timeout=_TIMEOUT)
            response.raise_for_status()
            if not (sha256 := response.headers.get("X-Linked-ETag", "").strip('W/"')):
                raise ValueError("the server gives no checksum to confirm it by")
        downloader = pooch.HTTPDownloader(timeout=_TIMEOUT, chunk_size=2**20)
        pooch.retrieve(url, sha256, path.name, path.parent, downloader=downloader)
    except (requests.RequestException, ValueError) as error:
        status = getattr(getattr(error, "response", None), "status_code", None)
        cause = f"the server answered {status}" if status else redact(str(error)).rstrip(".")
        raise Outage(
            f"Cannot download {remote.name} from {origin}: {cause}. "
            f"Try again or, if you have the file, give its path, or put it at {path}."
        ) from None
