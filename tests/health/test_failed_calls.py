from mcpfleet.fleet.supervisor.failed_calls import RUN_COUNTS_FOR, SUCCESS_COUNTS_FOR, FailedCalls
from mcpfleet.protocol.errors import JsonRpcError

NO_SESSION = JsonRpcError(-32001, "")


def test_a_lone_callers_run_is_reported_in_time_but_never_ends_anothers_session():
    now = 0
    calls = FailedCalls(lambda: now)
    calls.succeeded("grace")
    assert not any(calls.failed("ada", NO_SESSION) for _ in range(5)) and not calls.problem
    now += SUCCESS_COUNTS_FOR
    assert not calls.failed("ada", NO_SESSION) and calls.problem
    now += RUN_COUNTS_FOR
    assert not calls.problem
    assert [calls.failed("grace", NO_SESSION) for _ in range(3)] == [True, False, False] and calls.problem


def test_internal_errors_are_the_servers_fault_once_two_callers_get_them():
    calls = FailedCalls()
    for caller in ("ada", "ada", "ada", "grace"):
        assert not calls.problem and not calls.failed(caller, JsonRpcError(-32603, ""))
    assert calls.problem
