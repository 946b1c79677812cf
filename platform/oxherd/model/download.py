"""`--weights coco`: Megvii's released checkpoints, fetched once and verified."""

import hashlib
from pathlib import Path
from urllib.parse import urlsplit

import platformdirs
import requests

from oxherd.errors import OxherdError
from oxherd.storage import locations
from oxherd_models.sizes import SizeName

RELEASE_URL = "https://github.com/Megvii-BaseDetection/YOLOX/releases/download/0.1.1rc0"
TIMEOUT_SECONDS = (5, 20)  # to connect, and between bytes
ALTERNATIVES = (
    "Pass --weights FILE with a copy that you have, --weights none to train from scratch, or --weights-mirror URL."
)

# Megvii publishes no hashes. These are the ones that independent users of the files report.
SHA256: dict[SizeName, str] = {
    "nano": "cd28f55fbbc1829f99d9ac9b38a16d259a22889739c8728ea877610201feff7b",
    "tiny": "9de513de589ac98bb92d3bca53b5af7b9acfa9b0bacb831f7999d0f7afaee8f0",
    "s": "f55ded7181e1b0c13285c56e7790b8f0e8f8db590fe4edb37f0b7f345c913a30",
    "m": "60076992b32da82951c90cfa7bd6ab70eba9eda243e08b940a396f60ac2d19b6",
    "l": "1e6b7fa6240375370b2a8a8eab9066b3cdd43fd1d0bfa8d2027fd3a51def2917",
    "x": "5652330b6ae860043f091b8f550a60c10e1129f416edfdb65c259be6caf355cf",
}


def fetch_coco_weights(size: SizeName, mirror: str | None) -> Path:
    cached = platformdirs.user_cache_path("oxherd") / "weights" / f"yolox_{size}.pth"
    if cached.is_file() and hashlib.sha256(cached.read_bytes()).hexdigest() == SHA256[size]:
        return cached

    url = f"{(mirror or RELEASE_URL).rstrip('/')}/{cached.name}"
    source = f"{cached.name} from {urlsplit(url).hostname or url}"  # a mirror's URL may hold a password
    try:
        response = requests.get(url, timeout=TIMEOUT_SECONDS)
    except requests.RequestException as error:
        raise OxherdError(f"Could not download {source} ({type(error).__name__}). {ALTERNATIVES}") from None
    if not response.ok:
        raise OxherdError(f"Could not download {source} (HTTP {response.status_code}). {ALTERNATIVES}")
    if hashlib.sha256(response.content).hexdigest() != SHA256[size]:
        raise OxherdError(f"{source} does not have the released file's SHA-256, so it was not used. {ALTERNATIVES}")
    locations.write(cached, response.content)
    return cached
