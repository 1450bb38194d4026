import hashlib
import hmac
import pickle

import numpy as np

from helpers.datasets import make_interaction_log, make_test_split
from hyperbole.protocols.random_streams import SecretSeed, draw_random_bits

LEAVE_ONE_OUT = {"name": "leave-one-out", "negatives": 9}


def test_the_stream_is_splitmix64(monkeypatch):
    monkeypatch.setattr("hyperbole.protocols.random_streams.derive_stream_seed", lambda *_: 0)
    assert draw_random_bits(np.array([1, 2]), 0, "").tolist() == [0xE220A8397B1DCDAF >> 1, 0x6E789E6AA1B965F4 >> 1]


def test_keyed_draws_are_blake2b_and_survive_pickling():
    seed = pickle.loads(pickle.dumps(SecretSeed.from_secret(7, b"secret")))
    stream_key = hmac.digest(b"secret", b"7/test", "sha256")
    digest = hashlib.blake2b((2**32 + 5).to_bytes(8, "little"), key=stream_key, digest_size=8).digest()
    assert draw_random_bits(np.array([3, 2**32 + 5]), seed, "test")[1] == int.from_bytes(digest, "little") >> 1


def test_every_draw_depends_on_the_secret():
    def make_secret_split(protocol, secret):
        return make_test_split(make_interaction_log(), protocol, SecretSeed.from_secret(0, secret))

    first, second = (make_secret_split(LEAVE_ONE_OUT, secret).test.queries[0] for secret in (b"a", b"b"))
    public = make_test_split(make_interaction_log(), LEAVE_ONE_OUT).test.queries[0]
    for other in (second, public):
        assert np.array_equal(first.relevant.pairs, other.relevant.pairs)
        assert (first.negatives == other.negatives).mean() < 0.1
    first, second = (make_secret_split("ratio", secret).test.queries[0] for secret in (b"a", b"b"))
    assert np.isin(first.relevant.pairs, second.relevant.pairs).mean() < 0.5
