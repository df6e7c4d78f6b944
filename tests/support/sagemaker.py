"""Lines as SageMaker writes them."""

import base64
import json

TIME = "2025-03-01T10:00:00Z"


def payload(data, kind=None):
    if kind:
        encoded = base64.b64encode(data.encode()).decode()
        return {"observedContentType": kind, "data": encoded, "encoding": "BASE64"}
    if isinstance(data, str):
        return {"observedContentType": "text/csv", "data": data, "encoding": "CSV"}
    return {"data": json.dumps(data), "encoding": "JSON"}


def capture(request, response, kind=None, **metadata):
    halves = {"endpointInput": payload(request, kind), "endpointOutput": payload(response, kind)}
    metadata = {"eventId": "e", "inferenceTime": TIME, **metadata}
    return {"captureData": halves, "eventMetadata": metadata, "eventVersion": "0"}


def truth(data, name):
    return {"groundTruthData": payload(data), "eventMetadata": {"eventId": name}}


def lines(*events):
    return "".join(json.dumps(event) + "\n" for event in events).encode()
