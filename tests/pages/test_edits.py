"""A model's page says when its range spans an edit, and lists the edits."""

from firetower import Client
from tests.pages.test_browser import sign_in
from tests.support import loans


def test_the_page_names_the_edit(shared_service, tab):
    shared_service.register("edited", loans.reference(300))
    model, rows = Client(shared_service.url, shared_service.token).model("edited"), loans.loans(400)
    model.log(rows[:200])
    model.edit(threshold=0.8)
    model.log(rows[200:])
    model.wait()
    sign_in(tab.page, shared_service, "/models/edited")
    assert "threshold from 0.5 to 0.8" in tab.page.locator(".notice").first.inner_text()
    tab.page.get_by_text("1 edit of the settings").click()
    assert tab.page.get_by_role("cell", name="threshold from 0.5 to 0.8").is_visible()
    assert (tab.errors, tab.outside) == ([], [])
