"""A real S3 server on loopback."""

import json
import uuid
from contextlib import suppress

import pytest

from tests.deploy.programs import tool
from tests.support.servers import Process, free_port

KEY, SECRET, REGION, BUCKET = "test-key", "test-secret", "us-east-1", "models"


def s3_environment(port):
    return {
        "MLFLOW_S3_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ENDPOINT_URL_S3": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": REGION,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_MAX_ATTEMPTS": "1",
    }


class SeaweedS3(Process):
    def __init__(self, folder, port):
        import boto3
        import botocore.config

        credentials = [{"accessKey": KEY, "secretKey": SECRET}]
        identity = {"name": "test", "credentials": credentials, "actions": ["Admin"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        command = [tool("weed"), "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"]
        command += ["-master.telemetry=false", "-master.peers=none", "-master.volumeSizeLimitMB=8"]
        command += ["-s3", f"-s3.port={port}", "-s3.port.iceberg=0", "-s3.config=s3.json"]
        command += ["-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock"]
        command += ["-volume.minFreeSpace=0", f"-s3.port.grpc={free_port()}"]
        for part in ("master", "volume", "filer"):
            command += [f"-{part}.port={free_port()}", f"-{part}.port.grpc={free_port()}"]
        super().__init__(command, folder / "s3.log", cwd=folder, env={"HOME": str(folder)})
        self.environment = s3_environment(port)
        self.client = boto3.Session(KEY, SECRET, region_name=REGION).client(
            "s3",
            endpoint_url=f"http://127.0.0.1:{port}",
            config=botocore.config.Config(retries={"total_max_attempts": 1}, proxies={}),
        )

    def ready(self):
        import botocore.exceptions

        with suppress(botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError):
            if not self.client.list_buckets()["Buckets"]:
                self.client.create_bucket(Bucket=BUCKET)
            return self.client.put_object(Bucket=BUCKET, Key="ready", Body=b"yes")


class Prefix:
    """A folder in the bucket, with its address as `url`."""

    def __init__(self, server):
        self.server, self.key = server, uuid.uuid4().hex
        self.url = f"s3://{BUCKET}/{self.key}"

    def put(self, path, body):
        self.server.client.put_object(Bucket=BUCKET, Key=f"{self.key}/{path}", Body=body)

    def upload(self, folder):
        for file in folder.rglob("*"):
            if file.is_file():
                self.put(file.relative_to(folder), file.read_bytes())


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    server = SeaweedS3(tmp_path_factory.mktemp("s3"), free_port()).start()
    yield server
    server.kill()


@pytest.fixture
def s3(s3_server, monkeypatch):
    """An empty `Prefix`. The environment leads every S3 client to its server."""
    for name, value in s3_server.environment.items():
        monkeypatch.setenv(name, value)
    for name in ("AWS_PROFILE", "AWS_SESSION_TOKEN", "AWS_REGION"):
        monkeypatch.delenv(name, raising=False)
    return Prefix(s3_server)
