"""Whatever a record is made of, an exchange gives it back as pickle would."""

import collections
import pickle
import signal

from hypothesis import example, given
from hypothesis import strategies as st

import blockalloc as ba

EDGES = [0, 254, 255, 256, 65535, 65536, -1, 2**31 - 1, 2**31, -(2**31), -(2**31) - 1, 2**63 - 1, 2**63, -(2**63) - 1]
TEXTS = st.text(st.characters(exclude_categories=()), max_size=5)
SCALARS = st.one_of(st.none(), st.booleans(), st.sampled_from(EDGES), st.floats(), TEXTS, st.binary(max_size=5))
VALUES = st.recursive(
    SCALARS | st.lists(st.sampled_from(EDGES[:6])),
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(SCALARS, inner),
    max_leaves=12,
)


def through_an_exchange(record):
    (result,) = ba.items([0]).each(lambda _: record).shuffle().iter(workers=0)
    return result


@given(VALUES)
@example([["é" * n, "a" * n, b"b" * n, [1] * n, (None,) * n, dict.fromkeys(range(n))] for n in (254, 255, 256)])
@example([[1, True], [1, 1.0], [1, signal.SIGINT], bytearray(b"a"), collections.OrderedDict(a=1)])
def test_types_and_values(value):
    assert repr(through_an_exchange(value)) == repr(pickle.loads(pickle.dumps(value)))


def test_an_object_that_is_held_twice_stays_one():
    loop, text, others = [], "x" * 1000, [[n] for n in range(100)]
    loop.append(loop)
    assert (found := through_an_exchange(loop))[0] is found
    for record in ([text, text], [others[0], {"a": 1}, others[0]], [*others, others[-1], others[0]]):
        assert (found := through_an_exchange(record)) == record
        assert found[0] is found[-1]
