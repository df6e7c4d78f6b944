import json
from typing import NamedTuple

import pytest

from firetower_service.cli import main
from tests.support.shoppers import shoppers


class Run(NamedTuple):
    code: int
    out: str
    err: str

    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def firetower(shared_service, tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder with reference.csv and log.csv."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FIRETOWER_URL", shared_service.url)
    monkeypatch.setenv("FIRETOWER_TOKEN", shared_service.token)
    shoppers(400).write_csv("reference.csv")
    shoppers(300, seed=1).write_csv("log.csv")

    def run(line, *more, code=0):
        with pytest.raises(SystemExit) as ended:
            main([*line.split(), *map(str, more)])
        result = Run(ended.value.code, *capsys.readouterr())
        assert result.code == code, result.err
        return result

    return run
