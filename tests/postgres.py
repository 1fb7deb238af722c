"""A throwaway PostgreSQL server on a Unix socket."""

import contextlib
import glob
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

BIN = next((Path(path).parent for path in sorted(glob.glob("/usr/lib/postgresql/*/bin/initdb"), reverse=True)), None)
USER = "nobody" if os.geteuid() == 0 else None  # the server refuses to run as root


class Server:
    def __init__(self, folder):
        self.folder = folder
        self.data = folder / "data"

    def run(self, program, *args):
        done = subprocess.run([BIN / program, *map(str, args)], user=USER, cwd="/", capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def sql(self, *statements):
        commands = [part for statement in statements for part in ("-c", statement)]
        return self.run(
            "psql", "-XAtq", "-v", "ON_ERROR_STOP=1", "-h", self.folder, "-U", "test", "postgres", *commands
        )

    def frozen_heap(self, table):
        self.sql(f"VACUUM FREEZE {table}", "CHECKPOINT")
        return self.data / self.sql(f"SELECT pg_relation_filepath('{table}')")


@contextlib.contextmanager
def running_server(*settings):
    with tempfile.TemporaryDirectory() as folder:
        if USER:
            shutil.chown(folder, USER)
        server = Server(Path(folder))
        server.run("initdb", "--no-sync", "--auth=trust", "--username=test", "--locale=C", server.data)
        options = " ".join(f"-c {setting}" for setting in ("listen_addresses=", "fsync=off", *settings))
        server.run("pg_ctl", "start", "-w", "-D", server.data, "-l", f"{folder}/log", "-o", f"-k {folder} {options}")
        try:
            yield server
        finally:
            server.run("pg_ctl", "stop", "-m", "immediate", "-D", server.data)
