"""What a damaged cache held is computed again."""

import numpy as np
import pytest

from riskrun.training.caches import FeatureCache


@pytest.mark.parametrize(
    ("whole", "damaged"),
    [
        (b"(300, 40), }", b"(300, 40,  }"),  # NumPy lets the tokeniser's own error through
        (b"'<f4'", b"'<f2'"),  # half as many bytes are read, and give other numbers
        (b"'<f4'", b"',f4'"),
        (b"PK\x01\x02-\x03-\x00\x00\x00\x00", b"PK\x01\x02-\x03-\x00\x00\x00\x63"),
    ],
)
def test_features_with_a_damaged_header_count_as_missing(whole, damaged):
    cache, hashes = FeatureCache("key"), np.arange(300, dtype=np.uint64)
    features, found = np.ones((300, 40), np.float32), np.zeros((300, 40), np.float32)
    with cache.working_on(hashes):
        cache.add(hashes, features)
    assert not len(cache.fill(hashes, found)) and (found == features).all()
    (path,) = cache.folder.glob("*.npz")
    path.write_bytes(path.read_bytes().replace(whole, damaged))
    assert len(cache.fill(hashes, found)) == 300
