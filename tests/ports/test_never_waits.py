"""A `handle` with no `await` in it runs without a task."""

NEVER_WAITS = """
    import contextvars
    from recloser import PortActor, ok

    seen = contextvars.ContextVar("seen", default=None)

    class Plain(PortActor):
        async def handle(self, call):
            before = seen.get()
            seen.set(call.body)
            return ok([before, 1 // call.body])
"""


def test_a_handle_that_never_waits_has_its_own_context_and_its_crash_fails_only_its_call(conf, start_node):
    ports = {"plain": {"type": "plain:Plain", "max_attempts": 1}}
    node = start_node(conf(ports, {"r": [{"to": "plain"}]}, files={"plain.py": NEVER_WAITS}))
    cases = [node.submit("r", number, wait=30) for number in (1, 1, 0, 1)]
    assert [case["body"] or case["reason"] for case in cases] == [[None, 1], [None, 1], "port_crashed", [None, 1]]
    assert not any(row["restarts"] for row in node.get("/v1/tree"))
