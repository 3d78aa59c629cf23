"""examples/llm_openai.py, against a mock server on the loopback interface."""

import collections
import json
import runpy
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from farkle_env import FARKLE_MOVE, AgentError, Positions, State
from helpers import ROOT

STATES = [State((1, 5), turn_points=points) for points in range(300, 600, 50)]


class MockHandler(BaseHTTPRequestHandler):
    """Responds to each prompt with the statuses in `server.failures`, and then with `server.get_reply(prompt)`."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        prompt, server = request["messages"][0]["content"], self.server
        server.requests[prompt].append((self.path, request["model"], self.headers["Authorization"]))
        status = [*server.failures[len(server.requests[prompt]) - 1 :], 200][0]
        if status is None:
            return  # closes the connection without a response
        body = {"choices": [{"message": {"role": "assistant", "content": server.get_reply(prompt)}}]}
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Retry-After", "0.01")
        self.end_headers()
        self.wfile.write(json.dumps(body if status == 200 else {"error": {"message": "mock failure"}}).encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def example():
    return runpy.run_path(ROOT / "examples/llm_openai.py")


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("OPENAI_API_KEY", "key-of-another-server")
    monkeypatch.setenv("LLM_API_KEY", "mock-key")
    with ThreadingHTTPServer(("127.0.0.1", 0), MockHandler) as server:
        server.requests, server.failures = collections.defaultdict(list), []
        server.get_reply = lambda prompt: "I choose move 2." if "Turn total: 400" in prompt else "Move 1"
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_rate_limits_and_server_errors_are_retried(example, server):
    server.failures = [None, 429, 500, 429]
    actions = example["create_agent"](server.url, "mock").act(Positions.of(STATES))
    assert actions.tolist() == [1, 1, 2, 1, 1, 1]
    assert list(server.requests.values()) == [[("/v1/chat/completions", "mock", "Bearer mock-key")] * 5] * len(STATES)


@pytest.mark.parametrize(("status", "request_count"), [(429, 3), (401, 1)])
def test_persistent_failure_is_error_not_farkle(example, server, status, request_count):
    server.failures = [status] * 10
    with pytest.raises(AgentError, match=f"{status}.*mock failure"):
        example["create_agent"](server.url, "mock", max_retries=2).choose(STATES[0])
    assert list(map(len, server.requests.values())) == [request_count]


def test_null_content_is_unusable_reply(example, server, monkeypatch):
    monkeypatch.delenv("LLM_API_KEY")
    server.get_reply = lambda prompt: None
    assert example["create_agent"](server.url, "mock").choose(STATES[0]) is FARKLE_MOVE
    assert "key-of-another-server" not in str(server.requests)


def test_base_url_is_required(example, capsys):
    with pytest.raises(SystemExit):
        example["main"](["--model", "mock"])
    assert "required: --base-url" in capsys.readouterr().err
