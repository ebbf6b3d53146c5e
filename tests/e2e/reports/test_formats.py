"""Markdown, CSV and HTML."""

import csv
import io

import pytest
from markdown_it import MarkdownIt

NAMES = ["<script>alert(1)</script>", "=1+1", "a|b", "\x1b[31mred", "[x](y) *z* @team", '"q", r']


def named(profile, name):
    runs = [run | {"label": name, "warnings": [name]} for run in profile["runs"]]
    return profile | {"model": profile["model"] | {"name": name}, "runs": runs}


def shown(name):
    return name.replace("\x1b", "\\x1b")


@pytest.mark.parametrize("name", NAMES)
def test_a_name_stays_text(name, headline, memprof):
    memprof.write("p.json", named(headline, name))
    assert shown(name) in memprof("report p.json").stdout
    rows = list(csv.DictReader(io.StringIO(memprof("report p.json --format csv").stdout)))
    assert [row["model"] for row in rows] == [("'" if name[0] == "=" else "") + shown(name)] * 4
    # With two files, the name leads the title.
    tokens = (
        MarkdownIt("commonmark")
        .enable("table")
        .parse(memprof("report p.json p.json --format markdown").stdout)
    )
    parts = [child for token in tokens for child in token.children or []]
    assert {part.type for part in parts} <= {"text", "strong_open", "strong_close"}
    assert parts[0].content.replace("\u2060", "").startswith(shown(name) + ", ")


def test_csv_has_the_profiles_bytes(headline, memprof):
    memprof.write("p.json", headline)
    rows = csv.DictReader(io.StringIO(memprof("report p.json --format csv").stdout))
    assert [(int(r["peak_bytes"]), r["decode_time_source"]) for r in rows] == [
        (run["memory"]["peak_bytes"], "estimated") for run in headline["runs"]
    ]


def open_report(browser, memprof, profile, **options):
    memprof.write("p.json", profile)
    path = memprof.folder / "report.html"
    path.write_text(memprof("report p.json --format html").stdout)
    page = browser.new_page(**options)
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(path.as_uri())
    assert requests == [path.as_uri()]
    return page


def test_the_page_shows_everything_and_values_on_hover(browser, headline, memprof):
    page = open_report(browser, memprof, headline)
    text = page.inner_text("main")
    for part in [
        "FITS",
        "Memory at peak",
        "against context",
        "capacity",
        "Timeline",
        "Roofline",
        "Largest",
        "Change first",
    ]:
        assert part in text
    point = page.locator("figure", has_text="against context").locator(".point").first
    assert not point.locator("text").is_visible()
    point.locator(".hit").hover()
    assert point.locator("text").is_visible()
    assert point.text_content().startswith("fp16 at 256: 7.")


def test_a_category_has_one_colour_and_prefill_has_room(browser, headline, memprof):
    page = open_report(browser, memprof, headline)
    colours = [
        page.locator(".stack > [title^='KV cache']").first,
        page.locator("tr", has_text="KV cache").locator(".bar span").first,
        *page.locator(".legend span", has_text="KV cache").all(),
    ]
    read = "node => getComputedStyle(node).getPropertyValue('--colour')"
    assert len({node.evaluate(read) for node in colours}) == 1 < len(colours) - 2
    timeline = page.locator("figure", has_text="Timeline")
    *_, prefill, decode = (edge.bounding_box()["x"] for edge in timeline.locator(".edge").all())
    assert decode - prefill < timeline.locator("svg").bounding_box()["width"] / 2
    assert "capacity" in timeline.inner_text()


def test_the_page_suits_a_phone_in_light_and_dark(browser, headline, memprof):
    backgrounds = set()
    for scheme in ("light", "dark"):
        page = open_report(
            browser,
            memprof,
            named(headline, NAMES[0]),
            viewport={"width": 360, "height": 700},
            color_scheme=scheme,
        )
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        assert page.inner_text("h1").startswith(NAMES[0])
        assert page.locator("script").count() == 0
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2
