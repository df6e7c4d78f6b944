"""The example model server, under load, while Firetower is killed and started again."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx

from firetower import Client
from tests.support.servers import Process, eventually, free_port
from tests.support.service import FIRETOWER, ServiceProcess, answers, environment

EXAMPLES = Path(__file__).parents[2] / "examples"
# .ci/run names one that has NumPy 1, and of Firetower only the light client.
PYTHON = os.environ.get("FIRETOWER_TEST_MODEL_SERVER_PYTHON", sys.executable)


class ModelServer(Process):
    def __init__(self, folder, env):
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        command = [PYTHON, "-m", "uvicorn", "model_server:app", "--app-dir", EXAMPLES]
        command += ["--port", port, "--no-access-log"]
        super().__init__(command, folder / "model-server.log", env=env, cwd=folder)

    def ready(self):
        return answers(f"{self.url}/openapi.json")


def test_every_prediction_and_label_is_stored_once(tmp_path):
    ids = []
    stop = threading.Event()

    def load():
        with httpx.Client(base_url=server.url, timeout=60, trust_env=False) as http:
            while not stop.wait(0.005):
                reply = http.post("/predict", json={"income": 50, "debt": 10})
                id = reply.raise_for_status().json()["id"]
                http.post("/outcome", json={"id": id, "label": False}).raise_for_status()
                ids.append(id)

    def serve_more(count):
        goal = len(ids) + count
        eventually(lambda: len(ids) >= goal or any(user.done() for user in users))

    with ServiceProcess(tmp_path) as firetower, ThreadPoolExecutor() as pool:
        env = environment(url=firetower.url, token=firetower.api.token, home=tmp_path / "serving")
        register = [*FIRETOWER, "register", "loan-defaults", "reference.csv", "--version", "1"]
        for command in ([PYTHON, EXAMPLES / "model_server.py"], register):
            subprocess.run(command, env=env, cwd=tmp_path, check=True)
        model = Client(firetower.url, firetower.api.token).model("loan-defaults")

        with ModelServer(tmp_path, env) as server:
            users = [pool.submit(load) for _ in range(3)]
            try:
                eventually(lambda: model.status().predictions)
                firetower.kill()
                eventually(lambda: list((tmp_path / "serving" / "spool").glob("*")))
                serve_more(200)
                firetower.start()
                serve_more(100)
            finally:
                stop.set()
            for user in users:
                user.result()

        status = model.wait()
    assert (status.predictions, status.labels, status.unmatched_labels) == (len(ids), len(ids), 0)
    assert "Dropped" not in server.output()
