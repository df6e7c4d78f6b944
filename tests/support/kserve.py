"""CloudEvents as KServe's agent sends them (pkg/logger/worker.go)."""

import json
from typing import NamedTuple

import numpy as np


class CloudEvent(NamedTuple):
    headers: dict
    body: bytes


def event(side, id, document, time="2025-03-01T12:00:00.123456789Z"):
    headers = {
        "Ce-Specversion": "1.0",
        "Ce-Id": id,
        "Ce-Type": f"org.kubeflow.serving.inference.{side}",
        "Ce-Source": "http://localhost:9081/",
        "Ce-Time": time,
        "Ce-Inferenceservicename": "loans",
        "Ce-Namespace": "default",
        "Ce-Component": "predictor",
        "Ce-Endpoint": "",
        "Ce-Metadata": "{}",
        "Content-Type": "application/json",
    }
    body = document if isinstance(document, bytes) else json.dumps(document).encode()
    return CloudEvent(headers, body)


def tensor(name, values, *, flat=True):
    array = np.asarray(values)
    datatype = {"f": "FP64", "i": "INT64"}.get(array.dtype.kind, "BYTES")
    data = (array.ravel() if flat else array).tolist()
    return {"name": name, "shape": list(array.shape), "datatype": datatype, "data": data}
