"""Models by their Hub names, from a stand-in for the Hub on the loopback address."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from semiparse_models import InputError, Parser
from semiparse_models.storage import folder
from tests.models.support import CLEAN, COMMAND

COMMIT = "c0" * 20


class StandIn(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        match urlsplit(self.path).path.split("/")[1:]:
            case ["api", "models", owner, name, "tree", *_] if files := self.server.models.get((owner, name)):
                tree = [
                    {"type": "file", "path": path, "size": len(data), "oid": tag(data)}
                    for path, data in files.items()
                ]
                self.answer(200, json.dumps(tree).encode())
            case ["api", "models", owner, name, *_] if (owner, name) in self.server.models:
                self.answer(200, json.dumps({"id": f"{owner}/{name}", "sha": COMMIT}).encode())
            case [owner, name, "resolve", revision, *path] if revision in ("main", "v1", COMMIT) and (
                data := self.server.models.get((owner, name), {}).get("/".join(path))
            ):
                self.answer(200, data, {"ETag": tag(data), "X-Repo-Commit": COMMIT})
            case ["lab", "gated", *_]:
                self.answer(
                    403, b"", {"X-Error-Code": "GatedRepo", "X-Error-Message": "Accept the terms first."}
                )
            case ["lab", "toy", "resolve", "v9", *_]:
                self.answer(404, b"", {"X-Error-Code": "RevisionNotFound"})
            case _:
                self.answer(404, b"", {"X-Error-Code": "RepoNotFound"})

    do_HEAD = do_GET

    def answer(self, status, body, headers=()):
        self.send_response(status)
        for header in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(*header)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass


def tag(data):
    return hashlib.sha1(data).hexdigest()


@pytest.fixture
def server(toy_model):
    with ThreadingHTTPServer(("127.0.0.1", 0), StandIn) as server:
        server.asked = []
        server.models = {
            ("lab", "toy"): {path.name: path.read_bytes() for path in toy_model.iterdir()}
            | {"run.py": b"1/0"},
            ("lab", "bert"): {"config.json": b'{"model_type": "bert"}', "model.safetensors": b"large"},
        }
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def run(server, tmp_path):
    """In a new process, as `huggingface_hub` reads its settings once."""
    environment = {key: value for key, value in os.environ.items() if not key.startswith("HF_")}
    environment |= {
        "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
        "HF_HOME": str(tmp_path / "cache"),
    }
    environment |= {"no_proxy": "127.0.0.1"}

    def run_there(*arguments, status=0, **more):
        done = subprocess.run(arguments, cwd=tmp_path, env=environment | more, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return done.stderr if status else done.stdout

    return run_there


@pytest.fixture
def download(run, monkeypatch):
    """Makes this process fetch models through one that `run` starts. It returns that process's settings."""
    settings = {}
    program = (
        "import sys; from semiparse_models.storage.folder import find_model; print(find_model(sys.argv[1]))"
    )

    def fetch(name, *_):
        return Path(run(sys.executable, "-c", program, name, **settings).strip())

    monkeypatch.setattr(folder, "_download", fetch)
    return settings


def test_a_name_is_fetched_once_and_then_works_offline(command, download, server, toy_model, few):
    assert command("parse", few, "--model", "lab/toy").out == command("parse", few, "--model", toy_model).out
    assert any("model.safetensors" in path for path in server.asked)
    assert not any("run.py" in path or "metrics" in path for path in server.asked)
    server.asked.clear()
    download["HF_HUB_OFFLINE"] = "1"
    assert Parser.load("lab/toy").parse([["dog"]])[0][0]["head"] == 0
    assert server.asked == []


@pytest.mark.usefixtures("download")
def test_a_revision_can_be_fine_tuned(command, server, few, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "lab").mkdir()
    command("train", "--from", "lab/toy@v1", "--train", few, "--output", "new", "--epochs", 1)
    assert "/lab/toy/resolve/v1/config.json" in server.asked
    assert "\nbase_model: lab/toy\n" in (tmp_path / "new/README.md").read_text("utf-8")


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("lab/bert", "not written by semiparse"),
        ("lab/gated", "Cannot access gated repo"),
        ("lab/toy@v9", "Revision Not Found"),
        ("lab/absent", "Repository Not Found"),
    ],
)
def test_a_failed_download_gives_the_reason_and_fetches_no_weights(run, server, name, reason):
    message = run(*COMMAND, "parse", CLEAN, "--model", name, status=1)
    assert f"{name} is not a model folder: there is no such folder, and fetching it from the" in message
    assert reason in message
    assert server.asked
    assert not any("safetensors" in path for path in server.asked)


@pytest.mark.parametrize(
    "name", ["modle", "runs/frist", "./lab/toy", "../toy", "/lab/toy", "a/b/c", "lab/toy/"]
)
def test_a_mistyped_folder_is_not_looked_for_on_the_hub(command, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delattr(folder, "_download")
    (tmp_path / "runs").mkdir()
    message = command("parse", CLEAN, "--model", name, status=1).err
    assert "is not a model folder: there is no such folder" in message
    assert ("@main" in message) == (name == "runs/frist")
    with pytest.raises(InputError, match="no such folder"):
        Parser.load(name)


def test_a_folder_wins_over_a_name(command, toy_model, few, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "lab").mkdir()
    expected = command("parse", few, "--model", toy_model).out
    assert command("parse", few, "--model", "built-in").out == command("parse", few).out != expected
    for name in ("lab/toy", "built-in"):
        (tmp_path / name).symlink_to(toy_model)
        assert command("parse", few, "--model", name).out == expected
