"""Conditions that rspd cannot hold, or cannot get right, are refused."""

import pytest

pytestmark = pytest.mark.heavy
LARGEST = "220029" * 2666 + "220027"


def test_conditions_have_a_total_limit_and_room_comes_back(backend):
    client, _ = backend.client("counter", 3)
    start, size = client.address("tick"), client.trap_size
    conditions = ";" + f"X{len(LARGEST) // 2:x},{LARGEST}" * 4

    def set_at(index):
        return client.request(f"Z0,{start + index * 4:x},{size}{conditions}")

    count = next(index for index in range(2000) if set_at(index) != "OK")

    assert count > 1000 and "32 MiB" in client.monitor("error")[1]
    assert set_at(0) == "OK", "replacing one takes no more room"
    client.breakpoint(start, insert=False)
    assert set_at(count) == "OK"


def test_a_floating_point_symbol_is_not_taken_for_an_integer(backend):
    client, _ = backend.client("ratios")

    assert "floating-point number 0.5" in client.monitor("condition tick share < 2")[1]
    assert client.monitor("condition tick billion == 1000000000")[0] == "OK"
    assert client.monitor("condition tick *(int *)&billion < 2")[0] == "OK"
    assert client.monitor("condition tick ratio < 2")[0] == "OK", "it is still zero"

    assert client.resume().kind == "T"
    assert "floating-point number 3" in client.output
