from firetower import Client
from tests.support.approvals import loans


def test_an_edit_says_how_to_correct_history_and_that_works(firetower, shared_service, model_name):
    rows = loans((200, 0.4))
    model = Client(shared_service.url, shared_service.token).register(model_name, rows)
    model.log(rows)
    before = model.report().performance.recall.value
    assert "200 rows logged so far" in firetower(f"settings {model_name} --threshold 1").err
    assert model.report().performance.recall.value == before > 0
    assert not firetower(f"settings {model_name} --threshold 1 --correct-history").err
    assert (model.report().performance.recall.value, model.info().edits) == (0, [])
