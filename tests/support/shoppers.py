"""A small table of a binary model's predictions, for tests of the client and the command line."""

import numpy as np
import polars as pl

FEATURES = ["age", "basket"]


def shoppers(count, seed=0):
    random = np.random.default_rng(seed)
    basket = random.gamma(2, 30, count).round(2)
    score = (basket / (basket + 60)).round(4)
    return pl.DataFrame(
        {
            "id": [f"s{seed}-{number}" for number in range(count)],
            "timestamp": np.datetime64("2025-03-01", "us") + np.arange(count) * 3_600_000_000,
            "age": random.integers(18, 80, count),
            "basket": basket,
            "region": random.choice(["north", "south"], count),
            "score": score,
            "label": (random.random(count) < score).astype(int),
        }
    )


def shopper_forest():
    from sklearn.ensemble import RandomForestClassifier

    training = shoppers(500, seed=99)
    forest = RandomForestClassifier(5, max_depth=3, random_state=0)
    return forest.fit(training.select(FEATURES).to_pandas(), training["label"])
