import hashlib
import pickle
import shutil
import tarfile
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from support import make_cifar

from riskrun.data import Cifar10
from riskrun.data.images import cifar10
from riskrun.errors import InputError


def pack(folder, archive):
    with tarfile.open(archive, "w:gz") as file:
        file.add(folder)
    shutil.rmtree(folder)


def assert_holds(data, pixels, labels):
    parts = data.splits.values()
    assert list(map(len, parts)) == [40, 8]
    np.testing.assert_array_equal(
        torch.cat([s.inputs.pixels for s in parts]).permute(0, 3, 1, 2), pixels
    )
    np.testing.assert_array_equal(torch.cat([s.targets for s in parts]), labels)


@pytest.mark.parametrize("binary", [False, True])
def test_the_official_files_unpacked_and_as_an_archive(binary):
    folder = Path("cifar-10-batches-bin" if binary else "cifar-10-batches-py")
    expected = make_cifar(folder, binary)
    for root in (".", folder):
        assert_holds(Cifar10(root=root).load(), *expected)
    pack(folder, archive := f"cifar-10-{'binary' if binary else 'python'}.tar.gz")
    for root in (".", archive):
        assert_holds(Cifar10(root=root).load(), *expected)


def test_class_folders_are_decoded_once(monkeypatch):
    for split in ("train", "test"):
        for k, name in enumerate(cifar10.CLASSES):
            Path("c", split, name).mkdir(parents=True)
            Image.new("RGB", (32, 32), (k, 0, 0)).save(Path("c", split, name, "0.png"))
    train = Cifar10(root="c").load().splits["train"]
    assert train.inputs.pixels[:, 0, 0, 0].tolist() == train.targets.tolist() == list(range(10))
    with monkeypatch.context() as patch:
        patch.delattr(cifar10, "decode_all")
        assert Cifar10(root="c").load().splits["train"].digest() == train.digest()
    Path("c/train/cat/0.png").write_bytes(b"damaged")
    with pytest.raises(InputError, match="cat/0.png"):
        Cifar10(root="c").load()


@pytest.mark.parametrize(("binary", "cut"), [(False, 100), (True, 100), (True, 3073)])
def test_a_truncated_batch_is_named(refused, binary, cut):
    make_cifar(Path("c"), binary)
    path = next(Path("c").glob("data_batch_3*"))
    path.write_bytes(path.read_bytes()[:-cut])
    assert f"{path.name} is truncated" in refused("train dataset=cifar10 dataset.root=c")


def test_missing_data(refused):
    assert "does not exist" in refused("train dataset=cifar10 dataset.root=c")
    make_cifar(Path("c"))
    Path("c/test_batch").unlink()
    assert "lacks test_batch" in refused("train dataset=cifar10 dataset.root=c")
    pack("c", archive := Path("cifar-10-python.tar.gz"))
    archive.write_bytes(archive.read_bytes()[:50_000])
    assert "truncated" in refused("train dataset=cifar10 dataset.root=.")


def test_a_pickle_cannot_run_code(refused):
    class Trap:
        def __reduce__(self):
            return open, ("sprung", "w")

    make_cifar(Path("c"))
    Path("c/data_batch_1").write_bytes(pickle.dumps(Trap()))
    assert "refers to" in refused("train dataset=cifar10 dataset.root=c")
    assert not Path("sprung").exists()


def test_download_with_a_checksum(tmp_path, monkeypatch, refused):
    expected = make_cifar(Path("cifar-10-batches-py"))
    pack("cifar-10-batches-py", "served.tgz")
    monkeypatch.setattr(SimpleHTTPRequestHandler, "log_message", lambda *_: None)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    ) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/served.tgz"
        for address, cause in ((url, "checksum is wrong"), (url + "x", "404")):
            message = refused(f"train dataset=cifar10 dataset.url={address}")
            assert cause in message and "set dataset.root" in message
        assert not list(Path(".cache").glob("cifar10/*"))
        monkeypatch.setattr(
            cifar10, "MD5", hashlib.md5(Path("served.tgz").read_bytes()).hexdigest()
        )
        assert_holds(Cifar10(url=url).load(), *expected)
        server.shutdown()
    assert_holds(Cifar10(url=url).load(), *expected)
