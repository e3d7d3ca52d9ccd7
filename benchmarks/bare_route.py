"""The yardstick for serving.py: a FastAPI route that inserts one row and commits it."""

import sqlite3
import sys
import threading
from typing import Any

import psycopg
import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel

where, port = sys.argv[1], int(sys.argv[2])
app, local, turn = FastAPI(), threading.local(), threading.Lock()


class Body(BaseModel):
    context: dict[str, Any]


if where.startswith("postgresql://"):
    psycopg.connect(where, autocommit=True).execute("CREATE TABLE IF NOT EXISTS bare (context TEXT)")

    def insert(text):
        if not hasattr(local, "db"):
            local.db = psycopg.connect(where, autocommit=True)
        local.db.execute("INSERT INTO bare VALUES (%s)", [text])

else:
    db = sqlite3.connect(where, check_same_thread=False, isolation_level=None)
    db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE bare (context TEXT)")

    def insert(text):
        with turn:
            db.execute("INSERT INTO bare VALUES (?)", [text])


@app.post("/decide")
def decide(body: Body):
    insert(str(body.context))
    return {"id": "1", "arm": "a", "probability": 1.0}


uvicorn.run(app, host="127.0.0.1", port=port, log_level="warning")
