import time

from hypothesis import given, settings
from hypothesis import strategies as st

from mcpfleet.gateway.pipeline.tickets import InputRequestId, RequestState
from mcpfleet.gateway.seal import Seal

SEAL = Seal(bytes(32))


@settings(derandomize=True, deadline=None)
@given(st.text(), st.text(), st.text(), st.integers(0, 30))
def test_state_opens_only_whole_in_time_and_for_its_holder_and_purpose(key, holder, noise, position):
    state = InputRequestId(time.time() + 60, "replica", key)
    text = SEAL.close(state, holder)
    assert SEAL.open(InputRequestId, text, holder) == state

    changed = text[:position] + ("A" if text[position] != "A" else "B") + text[position + 1 :]
    assert SEAL.open(InputRequestId, changed, holder) is None
    assert SEAL.open(InputRequestId, noise, holder) is None
    assert SEAL.open(InputRequestId, text, holder + "x") is None
    assert SEAL.open(RequestState, text, holder) is None
    assert Seal(b"k" * 32).open(InputRequestId, text, holder) is None
    assert (
        SEAL.open(InputRequestId, SEAL.close(InputRequestId(time.time() - 1, "", key), holder), holder)
        is None
    )
