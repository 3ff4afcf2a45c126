"""The pages, in Chromium."""

import json
from pathlib import Path

import onnx
import pytest
import sympy

import ordain
from ordain import Region

MODEL = Path(onnx.__file__).parent / "backend" / "test" / "data" / "light" / "light_squeezenet.onnx"
HOSTILE = "</title></svg><img src=x onerror=alert(1)>\"'&amp;\x1b größe"


def names(page, selector):
    return [step.get_attribute("data-name") for step in page.locator(selector).all()]


@pytest.fixture(scope="module")
def race(cases):
    return ordain.check(cases / "streams" / "double_buffer_faulty.py")


def test_a_race(race, open_page):
    page = open_page(race.to_html())
    assert page.locator(".lanes .head").all_text_contents() == ["copy", "compute"]
    assert page.locator(".arrow.signal").count() == 3 and page.locator(".arrow.suggested").count() == 1
    assert names(page, ".step.first, .step.second") == ["gemm (i=0) on compute", "load (i=2) on copy"]
    first, second = (page.locator(f".step.{kind} rect").bounding_box() for kind in ("first", "second"))
    assert first["x"] == second["x"] and first["y"] != second["y"]
    assert "both ring[0, 0] (1 cell)" in page.inner_text("article")
    assert "wait(empty[i % 2])" in page.inner_text(".help")

    page.click(".step.first")
    assert 'op("gemm", reads=[ring[i % 2, :]]' in page.inner_text(".panel")
    assert [name.split(" (")[0] for name in names(page, ".step.before")] == ["load", "record", "wait"]
    assert all(name.endswith("on compute") for name in names(page, ".step.after"))
    assert "load (i=2) on copy" in names(page, ".step.unordered")
    page.press(".step.first", "Enter")
    assert not names(page, ".step.before") and "Click a step" in page.inner_text(".panel")


def test_light_and_dark(race, open_page):
    def shades(scheme):
        style = "e => [getComputedStyle(e).backgroundColor, getComputedStyle(e).color]"
        colours = open_page(race.to_html(), scheme).eval_on_selector("body", style)
        return [int(colour[4:].split(",")[0]) > 128 for colour in colours]

    assert (shades("light"), shades("dark")) == ([True, False], [False, True])


def test_a_long_trace_opens_at_its_finding(long_trace, open_page):
    page = open_page(long_trace.check(certify=False).to_html())
    assert page.locator(".step").count() == 64 and page.locator("line.gap").count() == 3
    assert all(0 < page.locator(f".step.{kind}").bounding_box()["x"] < 1100 for kind in ("first", "second"))
    assert page.evaluate("document.documentElement.scrollWidth") == 1100


def test_users_text_stays_text(open_page):
    trace = ordain.Trace(HOSTILE)
    for stream in (HOSTILE, "other"):
        trace.op(
            HOSTILE, stream, writes=[{"buffer": HOSTILE, "lower": [0], "upper": [4]}], source=(HOSTILE, 1)
        )
        trace.record(stream, HOSTILE)
    verdict = trace.check(certify=False)
    for text in (verdict.to_html(), f'<meta charset="utf-8">{verdict._repr_html_()}'):
        page = open_page(text)
        page.click(".step.first")
        assert page.locator("img").count() == 0
        assert HOSTILE.replace("\x1b", "\\x1b") in page.inner_text(".panel")


def test_a_transformation(cases, run, tmp_path, open_page):
    done = run(
        "legal", cases / "loops" / "anti_diagonal.py", "--apply", "interchange(i, j)", "--html", "a.html"
    )
    page = open_page((tmp_path / "a.html").read_text())
    assert done.returncode == 1 and page.locator(".arrow.broken.witness").count() == 1
    turns = [page.locator(f".step.{kind} text").all_text_contents() for kind in ("first", "second")]
    assert turns == [["2", "5"], ["6", "2"]]


def test_a_fusion(run, tmp_path, open_page):
    groups = json.loads(run("fuse", MODEL, "--unsupported", "Concat", "--json", "--html", "a.html").stdout)[
        "names"
    ]
    page = open_page((tmp_path / "a.html").read_text())
    inside = """frames => frames.map(frame => [...document.querySelectorAll(".step")].filter(step => {
        const [a, b] = [frame.getBBox(), step.getBBox()];
        return b.x < a.x + a.width && a.x < b.x + b.width && b.y < a.y + a.height && a.y < b.y + b.height;
    }).map(step => step.dataset.name))"""
    assert page.eval_on_selector_all(".group rect", inside) == groups
    page.locator(".step.plain").first.click()
    assert (
        "Concat(" in page.inner_text(".panel") and names(page, ".step.before") and names(page, ".step.after")
    )


def test_a_plan(run, tmp_path, open_page):
    plan = json.loads(run("plan", MODEL, "--streams", 2, "--json", "--html", "a.html").stdout)
    page = open_page((tmp_path / "a.html").read_text())
    assert names(page, ".step") == [
        f"{kernel['name']} on stream{kernel['stream']}" for kernel in plan["kernels"]
    ]
    assert page.locator(".arrow.signal").count() == plan["waits"] > 0
    assert page.locator(".tensor").count() == len(plan["placements"])


def test_a_notebook_with_many_results(race, open_page):
    mixed = Region.box((0, 0), (3, 4), "read") | Region.box((1, 3), (5, 5), "write")
    results = [
        race,
        race,
        mixed,
        Region.full((sympy.Symbol("N", positive=True), 4)),
        Region.from_isl("{ [i, j, k] : 0 <= j <= i < 1000000000 and 0 <= k < 3 }"),
        Region.from_isl("{ [i] : i > 0 }"),
        Region.empty(2),
        Region.full(()),
        ordain.fuse(MODEL),
        ordain.plan(ordain.FFT(4096), cache=False),
    ]
    page = open_page('<meta charset="utf-8"><h2>mine</h2>' + "".join(r._repr_html_() for r in results))
    parts = page.locator(".ordain")
    assert page.eval_on_selector("body > h2", "e => getComputedStyle(e).fontSize") == "24px"
    parts.nth(1).locator(".step.first").click()
    assert [parts.nth(k).locator(".step.before").count() for k in (0, 1)] == [0, 3]
    assert "read and written [1:3, 3] (2 cells)" in parts.nth(2).inner_text()
    assert "Size: 4*N" in parts.nth(3).inner_text() and parts.nth(4).locator("rect.cells").count() > 1
    assert "buffers: " in parts.nth(9).inner_text()
