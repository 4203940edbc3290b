import base64
import csv
import html
import io
import json
import os
import shlex
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

import crowdsafe
from crowdsafe.report.page import Report

AGENT_NAMES = "<script>alert(1)</script>", "=1+1", "50%_a&b", "_$\\bad{$"


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("report") / "out"
    agents = dict(zip(AGENT_NAMES, ("orca", "straight", "ppo", "orca"), strict=True))
    overrides = {"name": "<img src=x>", "crowd.people": [{"start": [3, 0]}]}
    crowdsafe.sweep(
        "plaza", agents, vary="crowd.count=2,10", episodes=600, seed=3, set=overrides, out=directory
    )
    return directory


@pytest.fixture
def read_output(output_directory):
    return lambda name: (output_directory / name).read_text("utf-8")


@pytest.fixture(scope="module")
def browser():
    # The Chromium that Playwright installs cannot decode H.264.
    path = next(filter(None, map(shutil.which, ("chromium", "google-chrome"))), None)
    if not path and not os.environ.get("CI"):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture(scope="module", params=[1280, 360])
def page(request, output_directory, browser, tmp_path_factory):
    """A copy of the report, opened offline. `page.problems` collects errors and requests."""
    page = browser.new_page(viewport={"width": request.param, "height": 800}, offline=True)
    path = shutil.copy(output_directory / "report.html", tmp_path_factory.mktemp("page"))
    url, page.problems = Path(path).as_uri(), []

    def record_request(resource):
        if resource.url != url and not resource.url.startswith("data:"):
            page.problems.append(resource)

    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda problem: page.problems.append(problem))
    page.on("request", record_request)
    page.goto(url)
    return page


def test_page_shows_user_text_literally(page):
    assert page.inner_text("h1").startswith("<img src=x> with crowd.people = [{start=[3,0]}]: 600")
    names = page.locator("#outcomes tbody th:last-of-type").all_inner_texts()
    assert tuple(names[:4]) == AGENT_NAMES
    assert page.evaluate("document.scripts.length") == 0


def test_page_fits_the_viewport(page):
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]


def test_page_loads_all_images_offline(page):
    assert page.evaluate("[...document.images].filter(image => image.naturalWidth).length") == 16
    assert page.problems == []


def test_page_plays_all_videos_offline(page):
    page.evaluate("Promise.all([...document.querySelectorAll('video')].map(v => v.play()))")
    assert page.locator("video").count() > 6
    for video in page.locator("video").all():
        assert video.evaluate(
            "v => new Promise(done => v.addEventListener('timeupdate', () => done(v.videoWidth)))"
        )
    assert page.problems == []


def test_command_in_the_page_reproduces_the_results(read_output, cli):
    command = html.unescape(read_output("report.html").split('"command">')[1].split("</pre>")[0])
    actual = json.loads(cli(*shlex.split(command)[1:], "--json").stdout)
    expected = json.loads(read_output("summary.json"))
    assert [point["differences"] for point in actual] == [p["differences"] for p in expected]


def test_csv_table_holds_the_estimates_of_the_summary(read_output):
    row = list(csv.DictReader(io.StringIO(read_output("tables/outcomes.csv"))))[1]
    expected = json.loads(read_output("summary.json"))[0]["agents"][1]["metrics"]["collision_rate"]
    actual = [float(row[f"collision_rate{suffix}"]) for suffix in ("", "_low", "_high")]
    assert actual == list(expected.values())


@pytest.mark.parametrize(
    ("name", "expected"),
    [("outcomes.csv", ",'=1+1,"), ("returns.tex", r"& 50\%\_a\&b &"), ("motion.md", r"\<script\>")],
)
def test_exported_table_escapes_agent_names(read_output, name, expected):
    assert expected in read_output(f"tables/{name}")


def test_figures_are_written_as_pdf(output_directory):
    assert (output_directory / "figures/lower-tail.pdf").read_bytes().startswith(b"%PDF")


def test_figure_shows_an_agent_name_literally(read_output):
    svg = base64.b64decode(read_output("report.html").split("svg+xml;base64,")[1].split('"')[0])
    assert "<!-- _$\\bad{$ -->" in svg.decode()


def test_notebook_shows_tables_and_plots_of_a_single_episode(make_scenario):
    fragment = crowdsafe.evaluate(make_scenario(), {"<b>": "straight"})._repr_html_()
    assert (fragment.count("<table"), fragment.count("<img")) == (3, 6)
    assert "&lt;b&gt;" in fragment


def get_scenario_caption(result):
    [plot] = Report(result.grid, "").scenario_plots
    return plot.caption.removesuffix(". The initial state of episode 0.")


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"metrics.tail": 0.1}, crowdsafe.load_scenario("doorway").description),
        ({"crowd.count": 1}, "doorway with crowd.count = 1"),
        ({"crowd.count": 1, "description": "One person"}, "One person"),
    ],
)
def test_scenario_caption_drops_a_description_that_overrides_outdate(overrides, expected):
    result = crowdsafe.evaluate("doorway", "straight", episodes=1, set=overrides)
    assert get_scenario_caption(result) == expected


def test_scenario_caption_names_the_sweep_point():
    result = crowdsafe.sweep("doorway", "straight", vary={"crowd.count": [1]}, episodes=1)
    assert get_scenario_caption(result) == "doorway with crowd.count = 1"
