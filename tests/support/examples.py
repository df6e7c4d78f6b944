"""Finding the examples in the README and the docs, and the files that their commands name."""

import gzip
import re
import shlex
import textwrap
from pathlib import Path

import joblib
import polars as pl
from sklearn.tree import DecisionTreeClassifier

from firetower import Client
from tests.support import loans

ROOT = Path(__file__).parents[2]
ALL_PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def blocks(page, languages):
    """Padded, so that a traceback gives the line of the page."""
    text = page.read_text()
    found = re.finditer(rf"^ *```(?:{languages})\b.*\n((?s:.*?))^ *```", text, re.MULTILINE)
    return ["\n" * text.count("\n", 0, own.start(1)) + textwrap.dedent(own[1]) for own in found]


def python_blocks(page):
    return blocks(page, "py|python")


def shell_script(page):
    return "".join(block.lstrip("\n") for block in blocks(page, "sh|bash|shell"))


def commands(script, program):
    """The arguments of each line that starts with the program."""
    lines = script.replace("\\\n", " ").splitlines()
    own = (line for line in lines if line.startswith(f"{program} "))
    return [[word for word in shlex.split(line, comments=True)[1:] if word != "&"] for line in own]


def write_churn_files():
    table = loans.loans(400).select(
        id=pl.format("customer-{}/2025-03-04", pl.int_range(pl.len())),
        timestamp=pl.lit("2026-03-04"),
        tenure=(pl.col("income") * 5 + 20).round(),
        plan=pl.col("region").replace("north", "basic"),
        sex="sex",
        score="score",
        churned="label",
    )
    training, table = table[300:].to_pandas(), table[:300]
    tree = DecisionTreeClassifier(max_depth=2, random_state=0)
    joblib.dump(tree.fit(training[["tenure"]], training["churned"]), "model.joblib")
    for name in ("holdout.csv", "held_out.csv"):
        table.drop("id", "timestamp").write_csv(name)
    table.write_csv("march.csv")
    table.select("id", "churned").write_csv("outcomes.csv")
    Path("predictions.csv.gz").write_bytes(
        gzip.compress(table.drop("churned").write_csv().encode())
    )


def write_settings_files():
    write_churn_files()
    page = ROOT / "docs/how-to/keep-settings-in-git.md"
    Path("firetower.yaml").write_text(blocks(page, "yaml")[0])


def write_flight_files():
    loans.reference().write_csv("january.csv")
    loans.loans(200).write_csv("june.csv")
    Client().register("flight-delays", "january.csv").log("june.csv")
