"""The name to install for a name that is imported."""

from __future__ import annotations

import re

# where the two differ by more than case and punctuation
_DISTRIBUTIONS = {
    "Bio": "biopython",
    "OpenSSL": "pyopenssl",
    "PIL": "pillow",
    "absl": "absl-py",
    "attr": "attrs",
    "bs4": "beautifulsoup4",
    "cpuinfo": "py-cpuinfo",
    "cv2": "opencv-python",
    "dateutil": "python-dateutil",
    "distutils": "setuptools",
    "dotenv": "python-dotenv",
    "faiss": "faiss-cpu",
    "git": "gitpython",
    "hydra": "hydra-core",
    "jwt": "pyjwt",
    "megatron": "megatron-core",
    "open_clip": "open-clip-torch",
    "pkg_resources": "setuptools",
    "pynvml": "nvidia-ml-py",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "swift": "ms-swift",
    "tree": "dm-tree",
    "yaml": "pyyaml",
    "zmq": "pyzmq",
}


def normal(name: str) -> str:
    return name.lower().replace("_", "-").replace(".", "-")


def distribution_of(top: str) -> str:
    return _DISTRIBUTIONS.get(top) or normal(top)


def required_name(requirement: str) -> str:
    return normal(re.split(r"[^\w.-]", requirement, maxsplit=1)[0])
