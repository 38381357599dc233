"""nginx and MinIO, started on loopback."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager

from helpers import missing

NGINX_CONFIG = """
daemon off; master_process off; pid nginx.pid; error_log stderr; {user}
events {{}}
http {{
  access_log off;
  client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t;
  uwsgi_temp_path t; scgi_temp_path t;
  server {{
    listen 127.0.0.1:{port}; root www; autoindex on;
    location /norange/ {{ alias www/; max_ranges 0; }}
  }}
}}
"""


def _program(name):
    if (path := shutil.which(name)) is None:
        missing(
            f"put {name} on PATH: `micromamba create -p .servers -c conda-forge nginx minio-server`"
        )
    return path


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def _running(command, port, **environment):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=os.environ | environment, **quiet) as process:
        try:
            deadline = time.monotonic() + 60
            while not _is_listening(port):
                assert process.poll() is None and time.monotonic() < deadline, command
                time.sleep(0.05)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def nginx(folder):
    """Serve `folder/www`, and the same without ranges under /norange/."""
    port = _free_port()
    (folder / "www").mkdir()
    user = "user root root;" if os.geteuid() == 0 else ""
    (folder / "nginx.conf").write_text(NGINX_CONFIG.format(port=port, user=user))
    return _running([_program("nginx"), "-p", folder, "-c", "nginx.conf", "-e", "stderr"], port)


def minio(folder):
    port = _free_port()
    return _running(
        [_program("minio"), "server", "--address", f"127.0.0.1:{port}", folder],
        port,
        MINIO_ROOT_USER="testkey",
        MINIO_ROOT_PASSWORD="testsecret",
        MINIO_UPDATE="off",
        MINIO_BROWSER="off",
        MINIO_CALLHOME_ENABLE="off",
    )
