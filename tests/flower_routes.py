"""The routes that the installed SuperLink serves, and calls to them from a chosen host."""

import json
import subprocess
import sys

# The two with which a node that has no key registers itself, and leaves.
KEYLESS = {("POST", "/v1/fleet/register-node"), ("POST", "/v1/fleet/unregister-node")}
REFUSED = [403, "This port serves only the calls of registered nodes"]
# http.client sends a path as it is spelt, which other clients would tidy.
CALLER = """
import http.client, json, ssl, sys

address, authority, calls, size = json.load(sys.stdin)
context, answers = ssl.create_default_context(cafile=authority), []
for method, path in calls:
    connection = http.client.HTTPSConnection(address, context=context, timeout=60)
    try:
        connection.request(method, path, bytes(size), {"Content-Type": "application/protobuf"})
        response = connection.getresponse()
        text = response.read1().decode(errors="replace").partition(".")[0]
        answers.append([response.status, text])
    except OSError as error:
        answers.append([None, type(error).__name__])
    connection.close()
print(json.dumps(answers))
"""


def routes():
    """Every (method, path), from the application that the SuperLink itself builds."""
    from fastapi.routing import iter_route_contexts
    from flwr.superlink.main import create_app

    served = iter_route_contexts(create_app().routes)
    return sorted({(method, r.path) for r in served for method in r.methods - {"HEAD"}})


def node_calls(served):
    return [r for r in served if r[1].startswith("/v1/fleet/") and r not in KEYLESS]


def call(address, authority, calls, host=(), size=0):
    """For each (method, path), the status and the answer's first sentence."""
    question = json.dumps([address, str(authority), calls, size])
    command = [*host, sys.executable, "-c", CALLER]
    return json.loads(subprocess.check_output(command, input=question, text=True))


def spellings(path):
    """Ways to write a path that a proxy and the server behind it might read differently."""
    return [
        f"/v1/fleet/../..{path}",
        f"/v1/fleet/..{path.removeprefix('/v1')}",
        f"/v1/fleet/pull-messages/../../..{path}",
        f"/v1/fleet/%2e%2e/%2e%2e{path}",
        f"/v1/fleet/..%2f..{path.replace('/', '%2f')}",
        f"/v1/fleet/%252e%252e/%252e%252e{path}",
        f"/v1/fleet/pull-messages;/../../..{path}",
        f"/{path}",
        f"{path}/",
        f"{path}?/v1/fleet/pull-messages",
        f"{path}?/../../../v1/fleet/pull-messages",
        f"{path}#/../../../v1/fleet/pull-messages",
        f"{path}/v1/fleet/pull-messages",
        f"/%{ord(path[1]):x}{path[2:]}",
        path.upper(),
    ]


def assert_only_the_fleet_api_is_open(federation, site=(), server=()):
    """`site` and `server` are the words that run a command on those hosts."""

    def through_the_proxy(calls):
        answers = call(federation.site_address, federation.authority, calls, site)
        return dict(zip(calls, answers, strict=True))

    served = routes()
    allowed = node_calls(served)
    closed = [route for route in served if route not in allowed]
    assert {("POST", "/v1/control/start-run"), ("POST", "/v1/runtime/acquire-task")} < set(closed)
    assert ("POST", "/v1/fleet/push-object") in allowed

    heard = len(federation.server.output)
    respelt = [(method, spelt) for method, path in closed for spelt in spellings(path)]
    other_methods = [(method, path) for _, path in allowed for method in ("GET", "PUT", "DELETE")]
    answers = through_the_proxy(closed + respelt + other_methods)
    assert {asked: answer for asked, answer in answers.items() if answer != REFUSED} == {}

    # These come to a node's call once tidied, and only that call may arrive.
    tidied = [("POST", f"/v1/control/start-run/../../..{path}") for _, path in allowed]
    answers = through_the_proxy(allowed + tidied)
    assert {status for status, _ in answers.values()} == {401}, "Flower asks for the node's key"
    assert "/v1/control/" not in federation.server.output[heard:]

    answers = call(federation.link_address, federation.authority, closed, server)
    direct = dict(zip(closed, answers, strict=True))
    unserved = [[404, '{"detail":"Not Found"}'], REFUSED]
    assert [r for r, answer in direct.items() if not answer[0] or answer in unserved] == []
    assert direct["POST", "/v1/control/list-runs"][0] == 200
    assert "/v1/control/list-runs" in federation.server.output[heard:]
