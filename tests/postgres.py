"""A throwaway PostgreSQL on loopback, and a pooler in front of it."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg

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
    """With a `primary`, it is that one's streaming standby."""

    def __init__(self, *, flush=False, primary=None):
        self.folder, self.port, self.flush = Path(tempfile.mkdtemp()), free_port(), flush
        self.names, self.pooler = 0, None
        (self.folder / "password").write_text(PASSWORD)
        if USER:
            shutil.chown(self.folder, USER)
        if primary:
            self.run("pg_basebackup", "-D", "data", "-d", primary.address(), "-c", "fast", "-N", "-R")
        else:
            login = ["-U", "shop", "-A", "scram-sha-256", "--pwfile=password"]
            self.run("initdb", "-D", "data", *login, "-N", "-E", "UTF8")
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

    def promote(self):
        self.run("pg_ctl", "promote", "-D", "data")

    def sql(self, text):
        with psycopg.connect(self.address(), autocommit=True) as connection:
            cursor = connection.execute(text)
            return cursor.description and cursor.fetchall()

    @contextmanager
    def frozen(self):
        """Its processes stop, and its connections stay open."""
        first = int((self.folder / "data" / "postmaster.pid").read_text().split()[0])
        ids = [
            first,
            *(id for (id,) in self.sql("SELECT pid FROM pg_stat_activity WHERE pid <> pg_backend_pid()")),
        ]

        def tell(what):
            for id in ids:
                with suppress(ProcessLookupError):
                    os.kill(id, what)

        tell(signal.SIGSTOP)
        try:
            yield
        finally:
            tell(signal.SIGCONT)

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
            "pool_mode = transaction\ndefault_pool_size = 2\nserver_round_robin = 1\n"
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
        with suppress(subprocess.CalledProcessError):  # It may have been stopped already.
            self.stop()
        shutil.rmtree(self.folder)
