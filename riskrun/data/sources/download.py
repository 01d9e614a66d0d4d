"""Downloads that are kept only when their checksum is right."""

import hashlib
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from riskrun.errors import MissingData, first_line
from riskrun.files import atomic
from riskrun.progress import Progress, log


def download(url: str, md5: str, path: Path, advice: str) -> None:
    """Fetch ``url`` to ``path``. On failure, ``advice`` says how to supply the file instead."""
    log.info("Downloading %s to %s", url, path)
    checksum = hashlib.md5(usedforsecurity=False)
    try:
        with urlopen(url, timeout=30) as response, atomic(path) as file:
            size = int(response.headers.get("Content-Length", 0)) or None
            with Progress(path.name, size, "bytes") as progress:
                while block := response.read(1 << 18):
                    file.write(block)
                    checksum.update(block)
                    progress.advance(len(block))
            if checksum.hexdigest() != md5:
                raise ValueError("its checksum is wrong")
    except (OSError, ValueError, HTTPException) as error:
        raise MissingData(f"Could not download {url}: {first_line(error)}.\n{advice}") from None
