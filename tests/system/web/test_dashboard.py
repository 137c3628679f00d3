"""The dashboard of a real pool, over HTTP and in a real browser."""

import re
import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest

from pycondor.client import Description
from pycondor.client.web.machines import take_census
from pycondor.client.web.timeline import Timeline
from tests.pool.harness import PATIENCE_S, User, until
from tests.web.served import Web

MARKUP = "<img src=x onerror=document.title=1><b>bold</b>"
QUIET = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
# The pages ask again sooner, so that the tests wait less.
HURRY = "{ const wait = setTimeout; window.setTimeout = (act, ms) => wait(act, Math.min(ms, 300)); }"
LONG_NAMES = [f"align_the_reads_of_sample_{n}_against_the_reference" for n in range(12)]
BROKEN_DAG = """
JOB before quick.sub
JOB after quick.sub
JOB several several.sub
SCRIPT PRE before {failing}
SCRIPT POST after {failing}
"""


def submit_batches_that_fail(user):
    """Gives those that will leave the queue."""
    each = {"arguments": "$(Process)"}
    sweep = "[ $(($1 % 30)) != 7 ] || { echo private-words >&2; exit 3; }"
    ending = [user.submit(sweep, count=200, batch_name="sweep", error="err.$(Process)", **each)]
    ending.append(user.submit("exit $(($1 / 2))", count=4, batch_name="twice", **each))
    user.submit("true", count=2, request_cpus=64, batch_name="twice")
    user.submit("exit 1", count=2, leave_in_queue="true", batch_name="kept")
    ending.append(user.submit("true", count=5, batch_name="part-$(Process)"))
    several = user.script("exit $(($1 == 2 ? 4 : 0))")
    user.write("several.sub", f"executable = {several}\narguments = $(Process)\nqueue 3\n")
    text = BROKEN_DAG.format(failing=user.script("exit 7"))
    text += "".join(f"JOB {name} quick.sub\nPARENT before CHILD {name}\n" for name in LONG_NAMES)
    ending.append(user.pool.submit(Description.from_dag(user.write("broken.dag", text), cwd=user.folder)))
    return ending


@pytest.fixture(scope="module")
def web(shared_node, tmp_path_factory):
    """Cluster 1 fits no machine, 2 is held, and 3 is a DAG that is half-way."""
    user = User(shared_node, *map(tmp_path_factory.mktemp, ("work", "signs")))
    user.submit("true", count=120, request_cpus=64, batch_name="large", environment="SECRET=hidden")
    user.pool.hold(user.submit("true", request_cpus=64, batch_name=MARKUP), reason=MARKUP)
    for name, body in (("quick", "true"), ("slow", "pause gate")):
        user.write(f"{name}.sub", f"executable = {user.script(body)}\nqueue\n")
    nodes = "JOB first quick.sub\nJOB middle slow.sub\nJOB last quick.sub\n"
    dag = user.write("work.dag", nodes + "PARENT first CHILD middle\nPARENT middle CHILD last\n")
    user.pool.submit(Description.from_dag(dag, cwd=user.folder))
    ending = submit_batches_that_fail(user)
    with Web(shared_node, "-host", "pool.example.org") as web:
        user.paused()
        user.pool.wait(ending, timeout_s=PATIENCE_S)
        yield web


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    playwright.expect.set_options(timeout=PATIENCE_S * 1000)
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def page(browser, web):
    """It must raise no error, break no rule of the policy, and ask nothing of another server."""
    page, faults = browser.new_page(), []
    page.add_init_script(HURRY)
    page.on("pageerror", faults.append)
    page.on(
        "console",
        lambda line: line.type != "error" or "Failed to load" in line.text or faults.append(line.text),
    )
    page.on("request", lambda request: request.url.startswith(page.server) or faults.append(request.url))
    page.server = web.url
    yield page
    page.close()
    assert not faults


def shows(page, selector, words):
    from playwright.sync_api import expect

    expect(page.locator(selector).first).to_contain_text(words, use_inner_text=True)


def visit(page, web, place, words):
    if not page.url.startswith(web.url):
        page.goto(f"{web.url}#token={web.token}")
    earlier = page.wait_for_selector("main > div")
    page.goto(f"{web.url}#{place}")
    earlier.wait_for_element_state("hidden")
    shows(page, "main", words)


def search(page, words):
    page.get_by_role("searchbox").fill(words)
    page.keyboard.press("Enter")


def click(page, name):
    page.get_by_role("link", name=name, exact=True).first.click()


def row(name):
    return f"tr:has(a:text('{name}'))"


def test_nothing_of_the_pool_is_told_without_the_token(web):
    for path in (
        "/metrics",
        "/api/overview",
        "/api/machines",
        "/api/jobs",
        "/api/job?id=1.0",
        "/../token.py",
    ):
        assert web.request(path, Accept="*/*").status == 401
        assert web.request(path, Authorization="Bearer wrong").status == 401
        assert web.request(path, Cookie=f"pycondor_{web.port}=99999999999.00").status == 401
    assert web.request("/api/session", "POST", Authorization="Bearer \xe9").status == 401
    cookie = web.request("/api/session", "POST").headers["Set-Cookie"]
    assert "HttpOnly" in cookie and "SameSite=Strict" in cookie and web.token not in cookie
    assert web.request("/api/machines", Cookie=f'odd="; {cookie.partition(";")[0]}').status == 200


def test_it_answers_only_to_its_own_names_and_only_reads(web):
    assert web.request("/", Host="rebound.example.org").status == 421
    assert (
        "default-src 'none'" in web.request("/", Host="pool.example.org").headers["Content-Security-Policy"]
    )
    assert web.request("/api/jobs", "POST").status == 405
    assert web.request("/../token.py").status == 404
    until(lambda: "machines" in web.page("machines"))
    for path in (
        "job?id=x",
        "job",
        "jobs?state=odd",
        "jobs?page=x",
        "machines?page=-1",
        "overview?hours=%ff",
    ):
        assert web.request(f"/api/{path}").status == 400


def test_a_second_server_on_the_port_says_what_to_do(web, shared_node):
    done = shared_node.command("pycondor", "web", "-listen", web.port)
    assert done.returncode == 1 and "Choose another port" in done.stderr and "Traceback" not in done.stderr


def test_the_pages_of_a_batch_have_each_job_once(web):
    pages = [web.jobs(batch="large", state="idle", page=number) for number in (1, 2, 3)]
    assert [job["id"] for each in pages for job in each["jobs"]] == [f"1.{proc}" for proc in range(120)]
    assert web.jobs(batch='" || true || "', state="finished")["jobs"] == []
    assert "hidden" not in str(until(lambda: web.page("job", id="1.0").get("job")))
    assert "neither the queue nor the history" in until(lambda: web.page("job", id="99.0").get("error"))


def test_a_page_that_is_open_gains_new_jobs(web, shared_node):
    assert web.jobs(batch="late")["jobs"] == []
    shared_node.pool.submit({"executable": "/bin/true", "request_cpus": "64", "batch_name": "late"})
    until(lambda: web.jobs(batch="late")["jobs"])


def test_a_job_that_failed_or_was_removed_is_not_shown_as_done(web, page, shared_node):
    job = {"executable": "/bin/sh", "arguments": "\"-c 'exit $(Process)'\"", "batch_name": "mixed"}
    cluster = shared_node.pool.submit(job | {"requirements": "ProcId < 2"}, count=4).cluster
    shared_node.pool.remove(f"{cluster}.2")
    page.goto(f"{web.url}#token={web.token}")
    shows(page, "tr:has-text('mixed')", re.compile("1 of 4.*1 failed.*1 removed", re.S))


def test_a_finished_batch_stays_with_its_report_and_its_jobs(web, page):
    visit(page, web, "batches?state=failed", "sweep")
    assert page.locator(row("large")).count() == 0
    search(page, "SWEE")
    shows(page, "main h1", "Search")
    shows(page, row("sweep"), re.compile("193 of 200.*7 failed", re.S))
    click(page, "sweep")
    shows(page, "[data-key=report]", re.compile(r"7 failed\s+exit code 3.*err\.7.*time", re.S))
    assert page.locator("[data-key=jobs] .badge.failed").count() == 7
    assert page.title() == "sweep · pycondor"
    failed = web.jobs(batch="sweep", state="failed")["jobs"][0]["id"]
    told = until(lambda: (found := web.page("job", id=failed)).get("story", {}).get("value") and found)
    assert "private-words" not in f"{told} {web.page('jobs', batch='sweep')}"
    for link, number in (("200 finished", 1), ("Next →", 2), ("Next →", 3), ("← Previous", 2)):
        click(page, link)
        shows(page, "[data-key=jobs]", re.compile(rf"\d\.{50 * number - 1}\s.*Page {number} of 4", re.S))


def test_counts_outlast_a_submit_and_only_successes_fill_a_bar(web, page):
    visit(page, web, "overview", "sweep")
    shows(page, row("twice"), re.compile("2 of 6.*2 failed.*2 idle", re.S))
    shows(page, row("broken.dag"), re.compile("0 of 15 nodes.*3 failed.*12 cannot run", re.S))
    shows(page, row("kept"), re.compile("0 of 2.*2 failed", re.S))
    for name in ("kept", "bold"):
        assert page.locator(f"{row(name)} .bar").inner_html() == ""
    assert [job["note"] for job in web.jobs(batch="kept", state="failed")["jobs"]] == ["exit code 1"] * 2


def test_a_job_leads_to_its_batch_even_if_their_names_differ(web, page):
    visit(page, web, "search?find=part-4", "with part-0, part-1, part-2 and 2 more")
    page.get_by_role("link", name="ID: ").click()
    page.locator("[data-key=jobs] td a").last.click()
    click(page, "part-4")
    shows(page, "[data-key=batch]", "5 of 5 succeeded")


def test_a_failed_node_names_its_step_and_every_node_has_its_whole_name(web, page):
    visit(page, web, "overview", "broken.dag")
    page.get_by_role("link", name="broken.dag").click()
    shows(page, "[data-key=report]", re.compile(r"before\s+its PRE script failed"))
    click(page, "See the graph")
    shows(page, "main", "3 failed, 12 cannot run")
    names = page.locator(".box.waiting").evaluate_all(
        "boxes => boxes.map(box => [...box.querySelectorAll('.name')].map(line => line.textContent).join(''))"
    )
    assert sorted(names) == sorted(LONG_NAMES)
    for name, words in (
        ("before", "its PRE script failed with exit code 7"),
        ("after", "its POST script failed with exit code 7"),
        ("several", re.compile(r"job \d+\.2 failed with exit code 4")),
    ):
        page.locator(".box.failed", has_text=name).click()
        shows(page, "[data-key=failures]:has-text('Why it failed')", words)
        assert page.title() == f"Node {name} · pycondor"
        page.go_back()


def test_a_busy_machine_links_to_its_jobs_and_its_chart_outlasts_the_server(web, page, shared_node):
    with Web(shared_node) as first:
        name = until(lambda: first.page("machines").get("machines"))[0]["name"]
        sample = until(lambda: first.page("machine", name=name)["timeline"])[0]
    with Web(shared_node) as second:
        page.server = second.url
        visit(page, second, "machines", name)
        click(page, name)
        shows(page, "[data-key=running]", "middle")
        page.get_by_role("img", name="Cores claimed over time").wait_for()  # It takes two samples.
        assert second.page("machine", name=name)["timeline"][0] == pytest.approx(sample, abs=0.1)
        page.locator("[data-key=running] a").click()
        shows(page, "main", "Node middle")


def test_the_focus_outlasts_a_refresh_and_the_scroll_outlasts_back(web, page, shared_node):
    page.set_viewport_size({"width": 1200, "height": 300})
    visit(page, web, "overview", "twice")
    page.get_by_role("link", name="twice").focus()
    shared_node.pool.submit({"executable": "/bin/true", "request_cpus": "64", "batch_name": "newer"})
    shows(page, "main", "newer")
    assert (top := page.evaluate("scrollY")) > 100
    page.keyboard.press("Enter")
    shows(page, "main h1", "twice")
    assert page.evaluate("scrollY") == 0
    page.go_back()
    shows(page, "main", "newer")
    assert page.evaluate("[scrollY, document.activeElement.text]") == [top, "twice"]


def test_a_phone_shows_all_of_each_page_and_all_text_has_enough_contrast(web, page):
    page.set_viewport_size({"width": 390, "height": 700})
    faint = Path(__file__).with_name("contrast.js").read_text()
    too_wide = "[document.documentElement, ...document.querySelectorAll('.scroll')]"
    too_wide += ".filter(box => box.scrollWidth > box.clientWidth).length"
    for place, first in (
        ("overview", "it asks for 64 cores"),
        ("jobs?batch=sweep", "exit code 3"),
        ("jobs?batch=sweep&state=finished", "193 of 200"),
        ("jobs?batch=large", "0 of 120"),
        ("jobs?state=held", "held"),
        ("job?id=3.0", "1 of 3 nodes done"),
        ("machines", "1 of 4"),
    ):
        visit(page, web, place, first)
        assert page.locator("main").get_by_text(first).first.bounding_box()["y"] < 700, place
        assert page.evaluate(too_wide) == 0, place
        for scheme in ("light", "dark"):
            page.emulate_media(color_scheme=scheme)
            assert page.evaluate(faint) == [], (place, scheme)


def test_a_job_is_found_on_any_submit_node_and_one_that_stops_is_named(page, site):
    site.found()
    desk = site.join("desk", role="submit")
    desk.pool.submit({"executable": "/bin/true", "batch_name": "remote", "initialdir": str(site.root)})
    with Web(site.manager) as web:
        page.server = web.url
        visit(page, web, "overview", "remote")
        search(page, "1.0")
        shows(page, "main", re.compile("Job 1.0.*Submit node\\s+desk", re.S))
        desk.stop()
        for place in ("overview", "batches", "jobs", "search?find=1.0"):
            visit(page, web, place, "The jobs of desk are not shown")
            shows(page, "main", "This is not known")
            assert not re.search("No jobs|none|neither", page.inner_text("main"))
        timeline = Timeline()
        for moment in (0, 15):
            timeline.record(moment, replace(take_census(site.manager.pool), jobs=Counter(held=2)))
        answer = web.page("overview") | {"timeline": timeline.of_pool(0)}
        page.route("**/api/overview?*", lambda route: route.fulfill(json=answer))
        visit(page, web, "overview", "Cores")
        lines = page.get_by_role("img", name="Jobs over time").locator("g:has(.trace)")
        assert lines.evaluate_all("lines => lines.map(line => line.classList.value)") == ["held least"]
        page.unroute_all(behavior="wait")


def test_a_viewer_signs_in_and_finds_out_why_jobs_wait(web, page):
    page.goto(web.url)
    for token, selector, words in (("wrong", "#refusal", "not the token"), (web.token, "main", "64 cores")):
        page.get_by_label("Token").fill(token)
        page.get_by_role("button", name="Sign in").click()
        shows(page, selector, words)
    assert page.evaluate("document.cookie") == ""
    page.get_by_role("link", name="large").click()
    page.get_by_role("link", name="Next").click()
    page.get_by_role("link", name="1.57").click()
    shows(page, "main", re.compile("pycondor qedit .* 1.57 RequestCpus 4"))
    page.get_by_role("link", name="Machines").click()
    shows(page, "main", "1 of 4")

    for place in ("overview", "jobs?state=held", "job?id=2.0"):
        page.goto(f"{web.url}#{place}")
        shows(page, "main h1, main h2", {"overview": "Cores", "job?id=2.0": "Job 2.0"}.get(place, "Jobs"))
        shows(page, "main", MARKUP)
        assert page.locator("main img").count() == 0

    search(page, "3")
    shows(page, "main", "1 of 3 nodes done")
    for tone, name in (("succeeded", "first"), ("running", "middle"), ("waiting", "last")):
        page.locator(f".dag .{tone}", has_text=name).wait_for()
    page.locator(".dag .succeeded").click()
    shows(page, "main h1", "Node first")
    page.locator("[data-key=jobs] a").click()
    shows(page, "main", "running -> completed")


def test_a_machine_that_is_out_is_shown_with_its_reason(web, page, shared_node):
    shared_node.pool.drain(reason=MARKUP)
    page.goto(f"{web.url}#token={web.token}")
    page.get_by_role("link", name="See why").click()
    shows(page, ".card:has-text('Cause')", MARKUP)
    assert page.locator("main img").count() == 0
    shared_node.pool.cancel_drain()


def test_it_says_when_the_pool_is_down_and_recovers(web, page, shared_node):
    page.goto(f"{web.url}#token={web.token}")
    shows(page, "main", "large")
    assert web.token not in page.url
    visit(page, web, "overview?user=nobody", "No jobs")
    shared_node.stop()
    shows(page, "#alarm", re.compile("The pool is down.*pycondor-master"))
    assert "No jobs" not in page.inner_text("main")
    page.go_back()
    assert web.metrics() == {("pool_up",): 0}
    shared_node.start()
    page.locator("#alarm").wait_for(state="hidden")
    shows(page, "main", "large")
