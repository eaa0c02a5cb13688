"""A reviewer's way through MLflow's UI, in headless Chromium."""

import re
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]
expect.set_options(timeout=60_000)


@contextmanager
def browse(chromium):
    """A page that must ask nothing of any other host."""
    outside = []

    def guard(route):
        if not route.request.url.startswith(("http://127.0.0.1:", "blob:")):
            outside.append(route.request.url)
        route.abort()

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=FLAGS)
        page = browser.new_page(viewport={"width": 1400, "height": 900})
        # MLflow's assistant would have the server look for local model servers.
        page.context.route(re.compile(r"^https?://(?!127\.0\.0\.1:)|/mlflow/assistant/"), guard)
        page.add_locator_handler(
            page.get_by_text("Welcome to MLflow Assistant"),
            lambda: page.get_by_role("button", name="Close", exact=True).last.click(),
        )
        yield page
    assert outside == []


def review(page, link, workspace, shots):
    """Leaves a screenshot of each page in `shots`."""
    record = workspace.history().rounds[-1]

    def see(name, *texts, inside=page):
        for text in texts:
            expect(inside.get_by_text(text).filter(visible=True).first).to_be_visible()
        page.screenshot(path=shots / f"{name}.png")

    page.goto(link)
    see("rounds", f"The champion is round {record.champion}", record.reason, "teacher-preferences")
    page.get_by_role("link", name=record.tag).click()
    page.get_by_text("Show more").click()
    questions = ("Did it help?", "Which model improved?", "On which data?")
    see(
        "round", *questions, record.reason, "What did the teacher say before and after?", "Mission:"
    )

    page.get_by_role("tab", name="Traces").click()
    see("traces", re.compile(r"after \d+ steps"))
    page.get_by_role("tab", name="Artifacts").click()
    page.get_by_text("report.html", exact=True).first.click()
    report = page.frame_locator("iframe")
    see("report", "The four pairings", "new teacher, parent student", "chosen", inside=report)
    pictures = report.locator("img").evaluate_all("all => all.map(image => image.naturalWidth)")
    assert len(pictures) == 5 and all(pictures)

    page.goto(link)
    chart = page.get_by_role("link", name="Chart of all rounds").get_attribute("href")
    page.goto(link.partition("#")[0] + chart)
    expect(page.locator(".js-line").first).to_be_attached()
    see("chart", "champion_score")
    page.get_by_role("link", name="Model registry").click()
    see("registry", workspace.slug, "champion")


def correct(page, link, name, answer, shots):
    """Corrects the first trace of a round, as its description says."""
    page.goto(link)
    expect(run := page.get_by_role("link", name=name)).to_be_visible()
    page.screenshot(path=shots / "rounds.png")
    run.click()
    page.get_by_role("tab", name="Traces").click()
    page.get_by_text(re.compile("^tr-")).first.click()
    page.get_by_role("button", name=re.compile("Assess")).first.click()
    page.get_by_role("button", name="Add expectation").click()
    page.get_by_placeholder("Enter an expectation name").fill("answer")
    page.get_by_text("Boolean", exact=True).last.click()
    page.get_by_role("option", name="String").click()
    page.get_by_test_id("assessment-value-string-input").fill(answer)
    page.screenshot(path=shots / "correction.png")
    with page.expect_response(re.compile("/assessments$")):
        page.get_by_role("button", name="Create", exact=True).click()
