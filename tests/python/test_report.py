"""The report, as headless Chromium shows it. Screenshots go to `build/screenshots`."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from models import noise, tokens
from playwright.sync_api import expect, sync_playwright

import supple

SCREENSHOTS = Path(__file__).parents[2] / "build" / "screenshots"
MARKUP = "</script><!--<img src=x onerror=window.broken=1>'&amp;{{data}}"


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.fail("`make packages` installs Chromium")
    with sync_playwright() as playwright:
        # No name resolves, so the browser reaches no host.
        yield playwright.chromium.launch(
            executable_path=chromium, args=["--host-resolver-rules=MAP * ~NOTFOUND"]
        )


@pytest.fixture
def show(browser, request):
    """Opens HTML. At the end there must have been no error and no request."""
    page = browser.new_page(viewport={"width": 1400, "height": 900})
    faults = []
    page.on("pageerror", faults.append)
    page.on("console", faults.append)
    page.on("request", faults.append)

    def load(html):
        page.set_content(html)
        return page

    yield load
    page.screenshot(path=SCREENSHOTS / f"{request.node.originalname}.png", full_page=True)
    page.close()
    assert faults == []


def data_of(report):
    return json.loads(re.search(r'application/json">(.*?)</script>', report.html)[1])


def test_a_model_with_shapes(show, command, minilm_path, tmp_path):
    path = tmp_path / "report.html"
    result = command("explain", minilm_path, "--shape", "input_ids=2x64", "--html", path)
    assert result.stdout.startswith("slowest kernels"), result.stderr
    page = show(path.read_text())
    expect(page.locator("#summary")).to_contain_text("input_ids: i64[batch_size, sequence_length]")
    expect(page.locator("#shown")).to_contain_text("43 kernels, folded into")
    expect(page.locator("#roofline .limit")).to_have_count(1)
    assert page.locator("#roofline circle").count() >= 7
    assert page.locator("#buffers rect").count() >= 40

    heading = page.locator(".row.heading")
    expect(heading).to_contain_text(re.compile(r"[56] layers of 7 kernels"))
    heading.click()
    expect(page.locator("#shown")).to_have_text("43 kernels")
    heading.click()

    page.fill("#search", "layer.3/attention/self/matmul_1")
    expect(page.locator(".row")).to_have_count(1)
    page.click(".row")
    detail = page.locator("#detail")
    expect(detail.locator("h2 .kind")).to_have_text("attention")
    expect(detail).to_contain_text("which is [2, 12, 64, 32]")
    page.fill("#search", "")
    detail.get_by_text("from kernel").first.click()
    expect(detail.locator("h2 .kind")).to_have_text("matmul")
    detail.locator("select").select_option(index=1)
    expect(detail.locator(".origin").first).to_contain_text(re.compile(r"layer\.[12]/"))

    page.locator("#slowest .pick", has_text="intermediate").first.click()
    expect(detail).to_contain_text("normal_cdf")
    expect(detail.locator(".why")).to_contain_text("kernel reads it, from memory.Read by matmul")
    detail.get_by_text("Assembly").click()
    expect(detail.locator("pre").last).to_contain_text("vfmadd")


def test_names_stay_text_on_the_page_and_in_a_notebook(show, sir):
    program = sir(
        f"""graph(%"{MARKUP}": f32["{MARKUP}n"], %"\\xff\\x00": f32[m]) {{
        require m <= 99 at "{MARKUP}"
        %y = cumsum %"{MARKUP}", axis=0 at "{MARKUP}"
        %z = exp %y
        return "{MARKUP}": %z }}"""
    )
    page = show(supple.report(program, noise(9), noise(2)).html)
    page.locator(".row").first.click()
    for part in ("#summary", "#slowest", "#kernels", "#detail", "#arena"):
        expect(page.locator(part)).to_contain_text(MARKUP)
    assert page.locator("img").count() == 0
    assert page.evaluate("window.broken") is None

    page = show(f"<h1>A notebook</h1>{program._repr_html_()}")
    expect(page.frame_locator("iframe").locator("#detail")).to_contain_text(MARKUP)
    assert page.locator("body > *").count() == 2


def test_5000_nodes_that_do_not_repeat(show, sir):
    random = np.random.default_rng(0)
    lines = ["%v0 = neg %x"]
    for i in range(1, 5000):
        op = random.choice(["sin", "neg", "abs", "floor", f"max %v{max(i - 21, 0)},"])
        statement = f"{op} %v{i - 1}" if i % 2 else f"cumsum %v{i - 1}, axis=0"
        lines.append(f'%v{i} = {statement} at "line {i};"')
    body = "\n".join(lines)
    program = sir(f"graph(%x: f32[n]) {{ {body}\n return %v4999 }}")
    page = show(supple.report(program, noise(64)).html)
    expect(page.locator("#shown")).to_contain_text(re.compile(r"[45],\d\d\d kernels"))
    assert page.locator(".row").count() < 40
    page.locator("#kernels").evaluate("pane => pane.scrollTop = pane.scrollHeight")
    page.fill("#search", "line 4321;")
    page.click(".row")
    expect(page.locator("#detail")).to_contain_text("line 4321;")
    page.fill("#search", "")
    number = int(re.search(r"\d+", page.inner_text("#detail h2"))[0])
    page.locator("#kernels").press("ArrowDown")
    expect(page.locator("#detail h2")).not_to_contain_text(f"Kernel {number}:")
    expect(page.locator(".row.chosen")).to_be_visible()


def test_control_flow_and_a_saved_program(show, sir, tmp_path):
    sir(
        """graph(%x: f32[n], %turns: i64) {
        %y = loop %turns, %x, graph(%t: i64, %a: f32[n]) {
            %sums = cumsum %a, axis=0
            %next = tanh %sums
            return true, %next }
        return neg %y }"""
    ).save(tmp_path / "m.supple")
    program = supple.load(tmp_path / "m.supple")
    report = supple.report(program, noise(100), 7)
    (scan,) = (item for item in data_of(report)["items"] if item.get("kind") == "cumsum")
    assert scan["operations"] == 7 * 100
    expect(show(report.html).locator("#kernels")).to_contain_text("loop")
    expect(show(supple.report(program, noise(0), 0).html).locator("#detail")).to_contain_text("Ops")
    nothing = supple.report(sir("graph(%n: i64) { return size size=n }"))
    expect(show(nothing.html).locator("#shown")).to_have_text("0 kernels")


def test_a_compiled_module_shows_its_source_lines(show):
    def attend(x, w):
        scores = x @ w
        return scores.softmax(-1)

    fast = supple.compile(attend)
    with pytest.raises(supple.Error, match="nothing is captured"):
        supple.report(fast)
    fast(torch.ones(2, 3, 4), torch.ones(4, 4))
    report = supple.report(fast, torch.ones(300, 200), w=torch.ones(200, 500))
    fast(torch.ones(4), torch.ones(4, 4))
    place = f"test_report.py:{attend.__code__.co_firstlineno + 1}"
    assert place in str(report)
    assert "x_2" not in str(data_of(supple.report(fast, torch.ones(3, 2), torch.ones(2, 5))))
    page = show(report.html)
    page.locator(".row").first.click()
    expect(page.locator("#detail")).to_contain_text(place)
    with pytest.raises(supple.Error, match="not function"):
        supple.report(attend)
    with pytest.raises(supple.Error, match="cannot write"):
        report.save("no/such/folder.html")


def test_a_call_that_fills_a_cache_is_timed_once_it_is_full():
    def step(x, cache):
        cache["sum"] = x.exp() + cache.get("sum", 0)
        return x * 2

    assert "exp" in str(supple.report(supple.compile(step), torch.ones(9), {}))


def test_products_of_other_depths_are_not_folded(show, sir):
    program = sir("""graph(%x: f32[m, 4096], %a: f32[4096, 256], %b: f32[256, 256]) {
        %p = matmul %x, %a \n %q = matmul %p, %b \n %r = matmul %q, %b \n return matmul %r, %b }""")
    expect(show(supple.report(program).html).locator(".heading")).to_contain_text("3 layers")


def test_work_counts_what_is_needed_and_no_more(minilm):
    kernels = data_of(supple.report(minilm, *tokens(2, 10)))["items"]
    assert kernels[0]["bytes"] < 200_000  # The embedding table has 47 MB.
    attention = next(kernel for kernel in kernels if kernel["kind"] == "attention")
    assert attention["operations"] == 4 * 2 * 12 * 10 * 10 * 32
    widening = next(kernel for kernel in kernels if "normal_cdf" in kernel["tally"])
    assert widening["bytes"] == 4 * (20 * 384 + 384 * 1536 + 1536 + 20 * 1536)
    assert 1 < widening["operations"] / (2 * 20 * 384 * 1536) < 1.02


PRODUCT = "%p = matmul %x, %x \n"
STOPS = {
    "It is an output": "return exp %x",
    "A hand-written kernel reads it": "%e = exp %x \n return matmul %e, %x",
    "A hand-written kernel makes it": "%s = cumsum %x, axis=0 \n return exp %s",
    "positions that depend on data": "%e = exp %x \n return gather %e, %i, axis=0",
    "read in several places": "%e = exp %x \n %t = permute %e, axes=[1, 0] \n return add %e, %t",
    "too many pieces": "%c = cat %x, %x, %x, %x, axis=0 \n return exp %c",
    "along its last axis": "%c = cat %x, %x, axis=1 \n return exp %c",
    "It is a reduction": "%s = reduce_sum %x, axes=[1] \n return reduce_max %s, axes=[0]",
    "Several kernels read": PRODUCT + "%s = cumsum %p, axis=0 \n return add %p, %s",
    "has a reduction": PRODUCT + "return softmax %p, axis=1",
    "moves, repeats or drops": PRODUCT + "%t = permute %p, axes=[1, 0] \n return exp %t",
    "epilogue of another": PRODUCT + "%e = neg %x \n %q = matmul %x, %e \n return add %p, %q",
}


@pytest.mark.parametrize(("reason", "body"), STOPS.items(), ids=STOPS)
def test_why_fusion_stops(sir, reason, body):
    kernels = data_of(supple.report(sir(f"graph(%x: f32[n, n], %i: i64[k]) {{ {body} }}")))["items"]
    assert reason in " ".join(write["why"] for kernel in kernels for write in kernel["writes"])


@pytest.mark.parametrize("precision", ["int8", "int4"])
def test_a_quantised_product_is_set_against_the_integer_roof(show, precision):
    x = torch.randn(64, 256)
    program = supple.export(torch.nn.Linear(256, 256), x, precision=precision)
    page = show(supple.report(program, x).html)
    expect(page.locator("#roofline .limit")).to_have_count(2)
    page.locator("#slowest tr", has_text=precision).click()
    expect(page.locator("#detail")).to_contain_text(
        re.compile(rf"is {precision}, and it multiplies in int8, at [\d.<]+% of that limit")
    )
