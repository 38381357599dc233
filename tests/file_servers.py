"""SFTP and FTP servers on loopback. The user "me" has the password "secret"."""

import logging
import os
import socket
import threading
from contextlib import suppress
from pathlib import Path

import paramiko
from pyftpdlib.authorizers import DummyAuthorizer
from pyftpdlib.handlers import FTPHandler
from pyftpdlib.ioloop import IOLoop
from pyftpdlib.servers import FTPServer

logging.getLogger("pyftpdlib").addHandler(logging.NullHandler())
logging.getLogger("paramiko").addHandler(logging.NullHandler())


class _Login(paramiko.ServerInterface):
    def check_auth_password(self, username, password):
        is_known = (username, password) == ("me", "secret")
        return paramiko.AUTH_SUCCESSFUL if is_known else paramiko.AUTH_FAILED

    def check_channel_request(self, kind, channel):
        return paramiko.OPEN_SUCCEEDED


class _Files(paramiko.SFTPServerInterface):
    def __init__(self, login, server):
        self._server = server

    def _local(self, path):
        self._server.serving.wait(60)
        return self._server.folder / path.lstrip("/")

    def list_folder(self, path):
        if not self._local(path).is_dir():
            return paramiko.SFTP_NO_SUCH_FILE
        children = self._local(path).iterdir()
        return [paramiko.SFTPAttributes.from_stat(child.stat(), child.name) for child in children]

    def stat(self, path):
        if not self._local(path).exists():
            return paramiko.SFTP_NO_SUCH_FILE
        return paramiko.SFTPAttributes.from_stat(os.stat(self._local(path)))

    lstat = stat

    def open(self, path, flags, attributes):
        is_new = flags & os.O_CREAT
        if not (is_new or self._local(path).is_file()):
            return paramiko.SFTP_NO_SUCH_FILE
        handle = paramiko.SFTPHandle(flags)
        handle.readfile = handle.writefile = self._local(path).open("wb" if is_new else "rb")
        handle.stat = lambda: self.stat(path)
        return handle

    def mkdir(self, path, attributes):
        self._local(path).mkdir(exist_ok=True)
        return paramiko.SFTP_OK

    def posix_rename(self, old, new):
        self._local(old).replace(self._local(new))
        return paramiko.SFTP_OK

    def remove(self, path):
        self._local(path).unlink()
        return paramiko.SFTP_OK


class _Server:
    """Clearing `serving` makes it silent."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.serving = threading.Event()
        self.serving.set()
        self.connections = []
        self._socket = socket.create_server(("127.0.0.1", 0))
        self.url = f"{self.scheme}://me:secret@127.0.0.1:{self._socket.getsockname()[1]}"

    def __enter__(self):
        threading.Thread(target=self._serve, daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.serving.set()
        self.hang_up()

    def hang_up(self):
        while self.connections:
            with suppress(OSError):
                self.connections.pop().shutdown(socket.SHUT_RDWR)


class Sftp(_Server):
    scheme = "sftp"
    options = {"look_for_keys": False, "allow_agent": False}  # noqa: RUF012

    def _serve(self):
        key = paramiko.ECDSAKey.generate()
        with self._socket, suppress(OSError):
            while True:
                connection = self._socket.accept()[0]
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self.connections.append(connection)
                transport = paramiko.Transport(connection)
                transport.add_server_key(key)
                transport.set_subsystem_handler("sftp", paramiko.SFTPServer, _Files, self)
                transport.start_server(threading.Event(), _Login())

    def __exit__(self, *exception):
        self._socket.shutdown(socket.SHUT_RDWR)
        super().__exit__()


class Ftp(_Server):
    scheme = "ftp"
    options = {}  # noqa: RUF012
    _is_stopped = False

    def _serve(self):
        connections = self.connections

        class Handler(FTPHandler):
            authorizer = DummyAuthorizer()
            auth_failed_timeout = 0

            def on_connect(self):
                connections.append(self.socket)

        Handler.authorizer.add_user("me", "secret", str(self.folder), perm="elrwadfm")
        server = FTPServer(self._socket, Handler, ioloop=IOLoop())
        while not self._is_stopped:
            self.serving.wait(60)
            server.serve_forever(timeout=0.01, blocking=False, handle_exit=False)
        server.close_all()

    def __exit__(self, *exception):
        self._is_stopped = True
        super().__exit__()
