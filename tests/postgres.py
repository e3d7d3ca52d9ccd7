"""A throwaway PostgreSQL on loopback, and a pooler in front of it."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

PASSWORD = "open-sesame"
# PostgreSQL and PgBouncer refuse to run as root.
USER = "postgres" if hasattr(os, "geteuid") and os.geteuid() == 0 else None


def program(name):
    """Debian keeps the servers off the path."""
    folders = [os.environ["PATH"], "/usr/sbin", *sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin")))]
    return shutil.which(name, path=os.pathsep.join(folders))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_for_port(port, seconds=120):
    deadline = time.monotonic() + seconds
    while True:
        try:
            return socket.create_connection(("127.0.0.1", port)).close()
        except OSError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.05)


class Postgres:
    def __init__(self, *, flush=False):
        self.folder, self.port, self.flush = Path(tempfile.mkdtemp()), free_port(), flush
        self.names, self.pooler = 0, None
        (self.folder / "password").write_text(PASSWORD)
        if USER:
            shutil.chown(self.folder, USER)
        self.run(
            "initdb",
            "-D",
            "data",
            "-U",
            "shop",
            "-A",
            "scram-sha-256",
            "--pwfile=password",
            "-N",
            "-E",
            "UTF8",
        )
        self.start()

    def run(self, name, *arguments):
        subprocess.run(
            [program(name), *arguments], cwd=self.folder, user=USER, check=True, capture_output=True
        )

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k '' -c fsync={self.flush}"
        self.run("pg_ctl", "start", "-D", "data", "-l", "log", "-o", options)

    def stop(self, mode="immediate"):
        self.run("pg_ctl", "stop", "-D", "data", "-m", mode)

    def address(self, port=None):
        return f"postgresql://shop:{PASSWORD}@127.0.0.1:{port or self.port}/postgres"

    def new_address(self, port=None):
        self.names += 1
        return f"{self.address(port)}?bandit=shop-{self.names}"

    def start_pooler(self):
        """Returns the port of a PgBouncer in transaction mode."""
        port = free_port()
        (self.folder / "users").write_text(f'"shop" "{PASSWORD}"')
        (self.folder / "pooler.ini").write_text(
            f"[databases]\npostgres = host=127.0.0.1 port={self.port}\n[pgbouncer]\nlisten_addr = 127.0.0.1\n"
            f"listen_port = {port}\nunix_socket_dir =\nauth_type = scram-sha-256\nauth_file = users\n"
            "pool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1\n"
        )
        self.pooler = subprocess.Popen([program("pgbouncer"), "-q", "pooler.ini"], cwd=self.folder, user=USER)
        wait_for_port(port)
        return port

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.pooler:
            self.pooler.kill()
            self.pooler.wait()
        self.stop()
        shutil.rmtree(self.folder)
