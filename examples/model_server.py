"""A FastAPI model server that logs its predictions and their outcomes, off the request path.

It needs the light client, FastAPI, uvicorn and scikit-learn. With `firetower serve` running:

    python model_server.py          # trains the model, and scores a reference
    firetower register loan-defaults reference.csv --version 1    # wherever Firetower is installed
    uvicorn model_server:app
    curl localhost:8000/predict -H 'Content-Type: application/json' -d '{"income": 52, "debt": 9}'
    curl localhost:8000/outcome -H 'Content-Type: application/json' -d '{"id": "ID", "label": true}'

Stop Firetower while requests keep coming, and start it again: they stay quick, and none is lost.
"""

import asyncio
import csv
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import joblib
import numpy as np
from fastapi import FastAPI, Request
from pydantic import BaseModel, Field
from sklearn.tree import DecisionTreeClassifier

from firetower_client import Logger

NAME, VERSION = "loan-defaults", "1"
MODEL_FILE, REFERENCE_FILE = Path("loan-defaults.joblib"), Path("reference.csv")


class Application(BaseModel):
    income: float = Field(ge=0, le=1e9)
    debt: float = Field(ge=0, le=1e9)


class Outcome(BaseModel):
    id: str
    label: bool = Field(description="Whether the loan defaulted")


@asynccontextmanager
async def lifespan(_app: FastAPI) -> AsyncIterator[dict[str, Any]]:
    # This works while Firetower is down, too.
    logger = Logger(NAME, VERSION)
    yield {"estimator": joblib.load(MODEL_FILE), "logger": logger}
    # uvicorn ends by repeating the signal that stopped it, which skips Python's exit handlers.
    await asyncio.to_thread(logger.close)


app = FastAPI(lifespan=lifespan)


@app.post("/predict")
async def predict(application: Application, request: Request) -> dict[str, str | float]:
    inputs = [[application.income, application.debt]]
    score = request.state.estimator.predict_proba(inputs)[0, 1]
    id = request.state.logger.log({**application.model_dump(), "score": score})
    # Whoever learns the outcome sends it with this id.
    return {"id": id, "score": float(score)}


@app.post("/outcome", status_code=204)
async def record_outcome(outcome: Outcome, request: Request) -> None:
    request.state.logger.log_label(outcome.model_dump())


def train() -> None:
    """On made-up loans, in thousands: the more debt to income, the likelier a default."""
    random = np.random.default_rng(0)
    loans = random.lognormal([4, 2.5], 0.5, (6_000, 2))
    defaulted = random.random(6_000) < loans[:, 1] / loans.sum(axis=1)
    estimator = DecisionTreeClassifier(max_depth=4, min_samples_leaf=100, random_state=0)
    estimator.fit(loans[:4_000], defaulted[:4_000])
    joblib.dump(estimator, MODEL_FILE)

    scores = estimator.predict_proba(loans[4_000:])[:, 1]
    with REFERENCE_FILE.open("w", newline="") as file:
        held_out = zip(*loans[4_000:].T, scores, defaulted[4_000:], strict=True)
        csv.writer(file).writerows([("income", "debt", "score", "label"), *held_out])


if __name__ == "__main__":
    train()
