"""Steps of a visitor in a browser, with or without JavaScript."""

PHONE = {"width": 390, "height": 800}


def click(page, name, role="button", within="main"):
    """Follows the one control of that name, and gives the text of the page that comes."""
    with page.expect_navigation():
        page.locator(within).get_by_role(role, name=name).click()
    return page.inner_text("main")


def sign_in(page, url, token):
    page.goto(url)
    page.get_by_label("Token").fill(token)
    return click(page, "Sign in")


def open_session(page, url, token):
    """Signs in without loading a page."""
    own = {"Sec-Fetch-Site": "same-origin"}
    reply = page.request.post(f"{url}/sign-in", form={"token": token}, headers=own, max_redirects=0)
    assert reply.status == 303


def loaded(page):
    """The page's text, once its later parts and its charts are there."""
    page.wait_for_selector("html[data-ready]")
    text = page.inner_text("main")
    assert "did not load" not in text
    return text


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth") == page.viewport_size["width"]
