"""A real HTTP proxy on loopback, which can answer in its server's place as a team's gateway does."""

import json
import shutil
import ssl
import subprocess
import threading
from contextlib import closing, contextmanager
from http import HTTPStatus
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


def page(status):
    return status, "text/html", f"<html>\n<h1>{status} {HTTPStatus(status).phrase}</h1>\n</html>"


def in_json(status):
    return status, "application/json", json.dumps({"message": HTTPStatus(status).phrase})


class _Relay(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True  # S3's clients wait for its "100 Continue"

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers["Transfer-Encoding"] == "chunked":  # which is how MLflow sends an empty file
            del self.headers["Transfer-Encoding"]
            assert self.rfile.read(5) == b"0\r\n\r\n"
        if refusal := self.server.refuse(self.path):
            status, content_type, content = refusal[0], refusal[1], refusal[2].encode()
        else:
            with closing(HTTPConnection(*self.server.upstream)) as connection:
                connection.request(self.command, self.path, body, dict(self.headers))
                reply = connection.getresponse()
                status, content_type, content = reply.status, reply.getheader("Content-Type", ""), reply.read()
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = relay

    def log_message(self, *arguments):
        pass


@contextmanager
def gateway_to(upstream, tls=None):
    """Its `refuse` gets each request's path, and returns a reply to send, or None to pass the request on."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Relay) as gateway:
        gateway.upstream, gateway.refuse = upstream, lambda path: None
        gateway.uri = f"{'https' if tls else 'http'}://127.0.0.1:{gateway.server_port}"
        if tls:
            gateway.socket = tls.wrap_socket(gateway.socket, server_side=True)
        threading.Thread(target=gateway.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield gateway
        finally:
            gateway.shutdown()


def self_signed(certificate):
    """Writes a certificate for 127.0.0.1, and returns the settings of a server that uses it."""
    if not shutil.which("openssl"):
        pytest.skip("needs `openssl` on PATH")
    key = certificate.with_suffix(".key")
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=gateway"]
    command += ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    return tls
