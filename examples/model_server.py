"""A FastAPI model server that logs every prediction to Firetower, off the request path.

With `firetower serve` running, from this folder:

    python model_server.py          # trains the model and registers it, once
    uvicorn model_server:app
    curl localhost:8000/predict -H 'Content-Type: application/json' -d '{"income": 52, "debt": 9}'

Stop Firetower while requests keep coming, and start it again: they stay quick, and none is lost.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import joblib
import numpy as np
from fastapi import FastAPI, Request
from pydantic import BaseModel, Field
from sklearn.tree import DecisionTreeClassifier

from firetower import Client

NAME, VERSION = "loan-defaults", "1"
MODEL_FILE = "loan-defaults.joblib"


class Application(BaseModel):
    income: float = Field(ge=0, le=1e9)
    debt: float = Field(ge=0, le=1e9)


@asynccontextmanager
async def lifespan(_app: FastAPI) -> AsyncIterator[dict[str, Any]]:
    # This works while Firetower is down, too.
    logger = Client().model(NAME, VERSION).logger()
    yield {"estimator": joblib.load(MODEL_FILE), "logger": logger}
    # uvicorn ends by repeating the signal that stopped it, which skips Python's exit handlers.
    await asyncio.to_thread(logger.close)


app = FastAPI(lifespan=lifespan)


@app.post("/predict")
async def predict(application: Application, request: Request) -> dict[str, str | float]:
    inputs = [[application.income, application.debt]]
    score = float(request.state.estimator.predict_proba(inputs)[0, 1])
    id = request.state.logger.log({**application.model_dump(), "score": score})
    # Whoever learns the outcome sends it with this id.
    return {"id": id, "score": score}


def train_and_register() -> None:
    """On made-up loans, in thousands: the more debt to income, the likelier a default."""
    random = np.random.default_rng(0)
    income, debt = random.lognormal([4, 2.5], 0.5, (6_000, 2)).T
    defaulted = random.random(6_000) < debt / (debt + income)
    estimator = DecisionTreeClassifier(max_depth=4, min_samples_leaf=100, random_state=0)
    estimator.fit(np.column_stack([income, debt])[:4_000], defaulted[:4_000])
    joblib.dump(estimator, MODEL_FILE)

    held_out = zip(income[4_000:], debt[4_000:], defaulted[4_000:], strict=True)
    reference = [dict(zip(("income", "debt", "label"), loan, strict=True)) for loan in held_out]
    Client().register(NAME, reference, estimator, version=VERSION)


if __name__ == "__main__":
    train_and_register()
