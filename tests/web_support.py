"""Servers on loopback for the tests of remote servers: real ones, and puppets."""

import base64
import hashlib
import itertools
import json
import select
import shlex
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

from support import PATIENCE

BROWSER = shlex.join(
    [sys.executable, "-c", "import sys,urllib.request as r;r.urlopen(sys.argv[1])"]
)

QUESTION = {
    "jsonrpc": "2.0",
    "id": "q",
    "method": "elicitation/create",
    "params": {"message": "Who?", "requestedSchema": {"type": "object", "properties": {}}},
}


def log_in(mcpd, *words, status=0):
    """Logs in to the server `r`, and returns what the command says."""
    said = mcpd("login", "r", *words, env={"BROWSER": BROWSER}, status=status).stderr
    assert ("logged in to r" in said) == (status == 0)
    return said


@contextmanager
def listening(*command, env=None):
    """Runs a server that prints `port N` when it listens, and yields the port."""
    process = subprocess.Popen(
        command, env=env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    )
    try:
        port = next(line for line in process.stdout if line.startswith("port "))
        threading.Thread(target=process.stdout.read, daemon=True).start()
        yield int(port.split()[1])
    finally:
        process.kill()
        process.wait()


class Listener(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, handler, port=0):
        super().__init__(("127.0.0.1", port), handler)
        self.port = self.server_address[1]
        self.origin = f"http://127.0.0.1:{self.port}"
        self.requests = []
        self.connections = []
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def process_request(self, connection, address):
        self.connections.append(connection)
        super().process_request(connection, address)

    def server_close(self):
        self.shutdown()
        super().server_close()
        for connection in self.connections:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def handle_error(self, *request):
        if not isinstance(sys.exception(), OSError):
            super().handle_error(*request)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def do_GET(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.command, self.path, self.headers, self.body))
        self.serve(urlsplit(self.path).path)

    do_POST = do_DELETE = do_CONNECT = do_GET

    def answer(self, status, body=b"", kind="application/json", **headers):
        body = body if isinstance(body, bytes) else json.dumps(body, indent=1).encode()
        self.send_response(status)
        for name, value in {"Content-Type": kind, "Content-Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def stream(self, text):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(text.encode())


class Proxy(Handler):
    """Opens tunnels, and to loopback alone."""

    def serve(self, path):
        port = int(self.path.rpartition(":")[2])
        with socket.create_connection(("127.0.0.1", port)) as far:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {self.connection: far, far: self.connection}
            while True:
                for ready in select.select(list(other), [], [])[0]:
                    if not (data := ready.recv(1 << 16)):
                        self.close_connection = True
                        return
                    other[ready].sendall(data)


class WebPuppet(Listener):
    """A legacy server whose tools misbehave by name. With an `issuer`, it wants a token."""

    def __init__(self, port=0, issuer=None):
        self.issuer = issuer
        self.sessions = set()
        self.unknown_session = 404
        self.ran = []  # The name of each tool that ran.
        self.elsewhere = ""
        self.postponed = None
        self.refused = {}  # The status that each method gets. An answer has the method None.
        self.outage = None  # The status that every request gets.
        self.broken = {}  # The status with which every request fails, in each of these sessions.
        self.machines = None  # With a dict, each session needs the cookie that it has there.
        self.failing_polls = []  # The statuses that the next polls of a task get.
        self.metadata = {}  # What differs in the resource's metadata.
        self.capabilities = {"tools": {}}
        self.refuses_forms = False  # Some servers know `elicitation` only as an empty object.
        super().__init__(_PuppetHandler, port)
        self.url = f"{self.origin}/mcp"

    def posted(self, method):
        """The headers and the message of each request with this JSON-RPC method."""
        posts = [(asked[2], json.loads(asked[3])) for asked in self.requests if asked[3]]
        return [(headers, message) for headers, message in posts if message.get("method") == method]


class _PuppetHandler(Handler):
    numbers = itertools.count()

    def serve(self, path):
        server = self.server
        if server.outage:
            return self.answer(server.outage, b"Bad gateway", "text/plain")
        if path == "/metadata":
            about = {"resource": server.url, "authorization_servers": [server.issuer.origin]}
            return self.answer(200, about | server.metadata)
        if path == "/moved":
            return self.answer(307, Location="/mcp")
        if path == "/old":
            if self.command == "GET":
                return self.stream(f"event: endpoint\ndata: {server.elsewhere}\n\n")
            return self.answer(405)
        if path != "/mcp":
            return self.answer(404, b"<title>Not here</title>", "text/html")
        if server.issuer and self.scopes is None:
            return self.challenge(401, "invalid_token", "read")
        self.message = json.loads(self.body or "{}")
        method = self.message.get("method")
        if method == "initialize" and server.refuses_forms and b'"form"' in self.body:
            error = {"code": -32602, "message": "Unrecognized field"}
            return self.answer(400, {"jsonrpc": "2.0", "id": self.message["id"], "error": error})
        if method == "initialize":
            server.sessions.add(session := f"session-{next(self.numbers)}")
            about = {"protocolVersion": "2025-11-25", "capabilities": server.capabilities}
            about["serverInfo"] = {"name": "web-puppet", "version": "1"}
            headers = {"Mcp_Session_Id": session}
            if server.machines is not None:
                server.machines[session] = f"machine=sticky-cookie-of-{session}"
                headers["Set_Cookie"] = f"{server.machines[session]}; Path=/; HttpOnly"
            return self.answer(200, self.reply(about), **headers)
        session = self.headers["Mcp-Session-Id"]
        is_misrouted = server.machines and server.machines.get(session) != self.headers["Cookie"]
        if session not in server.sessions or is_misrouted:
            return self.answer(server.unknown_session, b"No valid session", "text/plain")
        if session in server.broken:
            error = {"code": -32001, "message": "Broken session"}
            failure = {"jsonrpc": "2.0", "id": self.message.get("id"), "error": error}
            return self.answer(server.broken[session], failure)
        if self.command == "DELETE":
            server.sessions.discard(session)
            return self.answer(200)
        if self.command == "GET":
            if self.headers["Last-Event-ID"] == "postponed":
                return self.stream(f"data: {json.dumps(server.postponed)}\n\n")
            return self.answer(405)
        if method in server.refused:
            return self.answer(server.refused[method], b"not now", "text/plain")
        if "id" not in self.message:
            return self.answer(202)
        if method == "tools/call":
            return self.call(self.message["params"]["name"])
        if method.startswith("tasks/"):
            return self.about_task(method)
        tools = [{"name": name, "inputSchema": {"type": "object"}} for name in ("read", "next")]
        if "tasks" in server.capabilities:
            tools.append(tools[0] | {"name": "task", "execution": {"taskSupport": "required"}})
        self.answer(200, self.reply({"tools": tools} if method == "tools/list" else {}))

    def about_task(self, method):
        if method == "tasks/get" and self.server.failing_polls:
            error = {"jsonrpc": "2.0", "id": None, "error": {"code": -32000, "message": "later"}}
            status = self.server.failing_polls.pop(0)
            return self.answer(status, error if status == 429 else b"", Retry_After=0)
        if method == "tasks/result":
            return self.answer(200, self.reply({"content": [{"type": "text", "text": "result"}]}))
        self.answer(200, self.reply({"taskId": "t", "status": "completed"}))

    @property
    def scopes(self):
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        return self.server.issuer.access_tokens.get(token)

    def challenge(self, status, error, scope):
        where = f'resource_metadata="{self.server.origin}/metadata"'
        self.answer(status, WWW_Authenticate=f'Bearer error="{error}", scope="{scope}", {where}')

    def reply(self, result):
        return {"jsonrpc": "2.0", "id": self.message["id"], "result": result}

    def call(self, tool):
        if tool == "write" and "write" not in self.scopes:
            return self.challenge(403, "insufficient_scope", "write")
        self.server.ran.append(tool)
        done = self.reply({"content": [{"type": "text", "text": f"{tool} done"}]})
        match tool.partition(":")[0]:
            case "drop":
                self.stream('data: {"jsonrpc":"2.0",')
            case "hang_up":
                self.close_connection = True
            case "postpone":
                self.server.postponed = done
                self.stream("id: postponed\r\nretry: 1\r\ndata:\r\n\r\n")
            case "postpone_for_ever":
                self.stream("id: lost\nretry: 1\ndata:\n\n")
            case "stall":
                self.stream(": thinking\n\n")
                select.select([self.connection], [], [], PATIENCE)
            case "ask":
                self.stream(f"data: {json.dumps(QUESTION)}\n\n")
                select.select([self.connection], [], [], PATIENCE)
            case "task":
                task = {"taskId": "t", "status": "working", "pollInterval": 1}
                self.answer(200, self.reply({"task": task}))
            case "404":
                self.answer(404, b"No such page at the tool's backend", "text/plain")
            case "end_session":
                self.server.sessions.clear()
                error = {"code": -32000, "message": "The session ended during the call"}
                self.answer(404, {"jsonrpc": "2.0", "id": None, "error": error})
            case "long_header":
                self.answer(200, done, Content_Security_Policy="x" * 9000)
            case "no_blank_line":
                self.stream(f"data: {json.dumps(done)}\n")
            case "no_line_end":
                self.stream(f"data: {json.dumps(done)}")
            case "echo_cookie":
                self.answer(500, f"oops: {self.headers['Cookie']}".encode(), "text/plain")
            case "429":
                self.answer(429, b"slow down", "text/plain", Retry_After=7)
            case "500":
                self.answer(500, f"oops: {self.headers['Authorization']}".encode(), "text/plain")
            case "own_error":
                error = {"code": -32000, "message": "its own"}
                self.answer(400, {"jsonrpc": "2.0", "id": None, "error": error})
            case "html":
                self.answer(200, b"<html><title>Hotel Wi-Fi</title></html>", "text/html")
            case "202":
                self.answer(202)
            case "other_json":
                self.answer(200, {"status": "ok"})
            case "redirect":
                self.answer(307, Location=self.server.elsewhere)
            case "endless_event":
                self.stream("data: ")
                while True:
                    self.wfile.write(b"x" * 65536)
            case "huge_body":
                self.answer(200, self.reply({"padding": "x" * 200_000}))
            case _:
                self.answer(200, done)


class Issuer(Listener):
    """An authorization server. Its refresh tokens work once, and its one user agrees at once.

    A quirk is a function of a request's parameters. If it returns a status and a body, the request
    gets those. `quirks` has one for each path that misbehaves.
    """

    def __init__(self):
        self.access_tokens = {}  # Each token's scopes.
        self.refresh_tokens = {}
        self.codes = {}
        self.issued = []
        self.grants = []
        self.clients = {}  # What each client has asked for at its registration.
        self.expires_in = 3600
        self.is_down = False
        self.may_answer = threading.Event()
        self.may_answer.set()
        self.quirks = {}
        self.metadata = {}  # These three hold what differs in each kind of answer.
        self.registration = {}
        self.tokens = {}
        self.token_status = 200
        self.offline_param = None  # Without this in the authorization, no refresh token comes.
        super().__init__(_IssuerHandler)

    def asked(self, path):
        """The parameters of each request for this path."""
        return [_parameters(*asked[1:]) for asked in self.requests if asked[1].startswith(path)]


def _parameters(path, headers, body):
    if headers["Content-Type"] == "application/json":
        return json.loads(body)
    parameters = dict(parse_qsl(body.decode() or urlsplit(path).query))
    if basic := headers.get("Authorization", "").removeprefix("Basic "):
        parameters["basic"] = base64.b64decode(basic).decode()
    return parameters


class _IssuerHandler(Handler):
    def serve(self, path):
        server = self.server
        asked = _parameters(self.path, self.headers, self.body)
        refusal = server.quirks.get(path, lambda asked: None)(asked)
        if server.is_down:
            self.answer(503)
        elif refusal and refusal[0] == 302:
            self.redirect(asked, refusal[1])
        elif refusal:
            self.answer(*refusal)
        elif path.startswith("/.well-known/"):
            about = {"issuer": server.origin, "code_challenge_methods_supported": ["S256"]}
            for name in ("authorization", "token", "registration"):
                about[f"{name}_endpoint"] = f"{server.origin}/{name}"
            self.answer(200, about | server.metadata)
        elif path == "/registration":
            server.clients[client := f"registered-{len(server.requests)}"] = asked
            self.answer(201, {"client_id": client} | server.registration)
        elif path == "/authorization":
            self.authorize(asked)
        else:
            self.grant(asked)

    def is_dropped(self, client):
        return client.startswith("registered") and client not in self.server.clients

    def authorize(self, query):
        client = self.server.clients.get(query["client_id"])
        if self.is_dropped(query["client_id"]):
            return self.answer(400, b"Unknown client", "text/html")
        if client and query["redirect_uri"] not in client["redirect_uris"]:
            return self.answer(400, b"Unknown redirect address", "text/html")
        self.server.codes[code := f"code-{len(self.server.requests)}"] = query
        self.redirect(query, {"code": code})

    def redirect(self, query, answer):
        issuer = self.server.metadata.get("issuer", self.server.origin)
        back = urlencode(answer | {"state": query["state"], "iss": issuer})
        self.answer(302, Location=f"{query['redirect_uri']}?{back}")

    def grant(self, form):
        server, scope, is_offline = self.server, None, True
        if self.is_dropped(form.get("client_id", "")):
            return self.answer(401, {"error": "invalid_client"})
        server.grants.append(form["grant_type"])
        if form["grant_type"] == "authorization_code":
            query = server.codes.pop(form["code"])
            is_offline = server.offline_param in (None, *query.items())
            digest = hashlib.sha256(form["code_verifier"].encode()).digest()
            if base64.urlsafe_b64encode(digest).decode().rstrip("=") == query["code_challenge"]:
                scope = query["scope"]
        elif form["grant_type"] == "refresh_token":
            scope = server.refresh_tokens.pop(form["refresh_token"], None)
        elif form.get("basic") == "ci:s%3Acret-1":
            scope = form["scope"]
        if scope is None:
            return self.answer(400, {"error": "invalid_grant"})
        access, refresh = (f"{kind}-token-{len(server.grants)}" for kind in ("access", "refresh"))
        server.access_tokens[access], server.refresh_tokens[refresh] = scope.split(), scope
        server.issued += [access, refresh]
        server.may_answer.wait(PATIENCE)
        tokens = {"access_token": access, "token_type": "Bearer", "expires_in": server.expires_in}
        if is_offline:
            tokens["refresh_token"] = refresh
        self.answer(server.token_status, tokens | server.tokens)
