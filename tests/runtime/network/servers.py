"""Servers on loopback that do exactly as a test's function says, with real TLS where wanted."""

import socket
import socketserver
import ssl
import sys
import threading
from contextlib import contextmanager, suppress

import h11


class Peer:
    """One accepted connection."""

    def __init__(self, sock, server):
        self.socket = sock
        self._server = server

    def request(self):
        """Read one HTTP request, and note it. None if the client closes first."""
        http = h11.Connection(h11.SERVER)
        head = None
        size = 0
        while not isinstance(event := http.next_event(), h11.EndOfMessage):
            if event is h11.NEED_DATA:
                if not (data := self.socket.recv(1 << 20)):
                    return None
                http.receive_data(data)
            elif isinstance(event, h11.Request):
                head = event
                self._server.requests.append(head)
            else:
                size += len(event.data)
        self.body_size = size
        return head

    def reply(self, body=b"ok", *headers, status="200 OK", length=None):
        length = len(body) if length is None else length
        lines = [f"HTTP/1.1 {status}", f"Content-Length: {length}", *headers, "", ""]
        self.socket.sendall("\r\n".join(lines).encode() + body)

    def line(self):
        data = b""
        while not data.endswith(b"\n") and (byte := self.socket.recv(1)):
            data += byte
        return data

    def start_tls(self, certificate):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        certificate.configure_cert(context)
        self.socket = context.wrap_socket(self.socket, server_side=True)


class Listener(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, act):
        super().__init__(("127.0.0.1", 0), None)
        self._act = act
        self.requests = []
        self.connections = 0
        self.port = self.server_address[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self.tls_url = f"https://127.0.0.1:{self.port}"

    def verify_request(self, *_):
        self.connections += 1
        return True

    def finish_request(self, sock, _):
        peer = Peer(sock, self)
        try:
            self._act(peer)
        finally:
            if peer.socket is not sock:
                peer.socket.close()

    def handle_error(self, request, address):
        if not isinstance(sys.exception(), OSError):  # a client may hang up
            super().handle_error(request, address)


@contextmanager
def listening(act):
    with Listener(act) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def answering(body=b"ok", *headers, certificate=None, **options):
    def act(peer):
        if certificate is not None:
            peer.start_tls(certificate)
        while peer.request():
            peer.reply(body, *headers, **options)

    return act


def echo(peer):
    while data := peer.socket.recv(1 << 16):
        peer.socket.sendall(data)


def mail_server(certificate, received):
    """SMTP with STARTTLS. Each message goes to `received`, with whether it came by TLS."""

    def act(peer):
        peer.socket.sendall(b"220 ready\r\n")
        while command := peer.line().upper():
            if command.startswith(b"STARTTLS"):
                peer.socket.sendall(b"220 go\r\n")
                peer.start_tls(certificate)
            elif command.startswith(b"DATA"):
                peer.socket.sendall(b"354 go\r\n")
                text = b"".join(iter(peer.line, b".\r\n"))
                received.append((text, isinstance(peer.socket, ssl.SSLSocket)))
                peer.socket.sendall(b"250 ok\r\n")
            elif command.startswith(b"QUIT"):
                peer.socket.sendall(b"221 bye\r\n")
            else:
                peer.socket.sendall(b"250-hello\r\n250 STARTTLS\r\n")

    return act


def tunnelling(peer):
    """A proxy that serves CONNECT."""
    host, _, port = peer.request().target.decode().rpartition(":")
    assert host == "127.0.0.1"

    def copy(source, target):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    with socket.create_connection((host, int(port))) as server:
        peer.socket.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        threading.Thread(target=copy, args=[peer.socket, server], daemon=True).start()
        copy(server, peer.socket)


@contextmanager
def closed_port():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield unused.getsockname()[1]


@contextmanager
def port_that_never_accepts():
    """Its queue is full, so the kernel drops each new attempt to connect."""
    with (
        socket.create_server(("127.0.0.1", 0), backlog=0) as server,
        socket.create_connection(server.getsockname()),
    ):
        yield server.getsockname()[1]
