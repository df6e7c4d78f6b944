"""A real kube-apiserver with its etcd. No controller runs, so no pod is ever started."""

import json
import secrets
import ssl
from contextlib import contextmanager, suppress

import httpx

from tests.deploy.programs import attempt, run, tool
from tests.support.servers import Process, eventually, free_port
from tests.support.service import bearer, succeeded


def _operator_resource(kind):
    """Stands in for the Prometheus Operator's definition, without its schema."""
    plural, group = f"{kind.lower()}s", "monitoring.coreos.com"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }


class Cluster:
    def __init__(self, folder, http):
        self.folder, self.http = folder, http

    def helm(self, *arguments):
        home = {"HOME": str(self.folder), "KUBECONFIG": str(self.folder / "kubeconfig")}
        return attempt("helm", *arguments, env=home)

    def get(self, path):
        return succeeded(self.http.get(path))

    def restricted_namespace(self, name):
        labels = {f"pod-security.kubernetes.io/{m}": "restricted" for m in ("enforce", "warn")}
        namespace = {"metadata": {"name": name, "labels": labels}}
        succeeded(self.http.post("/api/v1/namespaces", json=namespace))
        return name


@contextmanager
def cluster(folder):
    store, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    port, token, key = free_port(), secrets.token_hex(), folder / "accounts.key"
    url, certificate = f"https://127.0.0.1:{port}", folder / "apiserver.crt"
    run("openssl", "genrsa", "-out", key, 2048)
    (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    config = {
        "clusters": [
            {"name": "test", "cluster": {"server": url, "certificate-authority": str(certificate)}}
        ],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    (folder / "kubeconfig").touch(0o600)
    (folder / "kubeconfig").write_text(json.dumps(config))
    etcd = [
        tool("etcd"),
        f"--data-dir={folder / 'etcd'}",
        f"--listen-client-urls={store}",
        f"--advertise-client-urls={store}",
        f"--listen-peer-urls={peer}",
    ]
    apiserver = [
        tool("kube-apiserver"),
        f"--etcd-servers={store}",
        f"--cert-dir={folder}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        f"--secure-port={port}",
        f"--token-auth-file={folder / 'tokens.csv'}",
        f"--service-account-issuer={url}",
        f"--service-account-key-file={key}",
        f"--service-account-signing-key-file={key}",
        "--service-cluster-ip-range=10.96.0.0/24",
    ]
    with Process(etcd, folder / "etcd.log"), Process(apiserver, folder / "api.log") as server:

        def connect():
            assert server.process.poll() is None, server.output()
            with suppress(OSError):
                return ssl.create_default_context(cafile=certificate)

        trusted = eventually(connect)
        with httpx.Client(
            base_url=url, verify=trusted, headers=bearer(token), trust_env=False, timeout=60
        ) as http:
            eventually(lambda: http.get("/readyz").is_success, ignoring=[httpx.TransportError])
            for kind in ("ServiceMonitor", "PrometheusRule"):
                path = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
                succeeded(http.post(path, json=_operator_resource(kind)))
            eventually(lambda: http.get("/apis/monitoring.coreos.com/v1").text.count('"kind"') == 3)
            yield Cluster(folder, http)
        server.kill()
