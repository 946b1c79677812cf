"""What a user sees in MLflow, from the address that `oxherd ui` prints."""

import re
import shutil
import socket
import subprocess
import sys
from types import SimpleNamespace

import pytest

import oxherd
from oxherd.code_version import git_commit
from tests.commands import Command
from tests.servers import free_ports, wait_until
from tests.sweep.quick_trials import quick_trials

pytestmark = pytest.mark.long

RADIUS = "assign.center_radius"
SPACE = """
assign.center_radius: {uniform: [1, 3.5]}
fate:
  presets:
    sound: {evaluate.score_threshold: 0.001, evaluate.every: 1, loss.box_weight: 5}
    blind: {evaluate.score_threshold: 0.99, evaluate.every: 1, loss.box_weight: 5}
    overflowing: {evaluate.score_threshold: 0.001, evaluate.every: 8, loss.box_weight: 3e38}
optim.lr: {log: [2.5e-3, 3.5e-3]}  # at 64 px, most radii give the same AP
"""
MARKUP = {
    "circle": "*a* _b_ `c` <img> [d](http://127.0.0.1/)",
    "square": "@e :smile: www.example.test ~~f~~ &lt; ... \\ |",
    "triangle": "</code></pre> ``` __g__",
}


@pytest.fixture(scope="module")
def stored(shapes_source, tmp_path_factory):
    """A sweep with finished, pruned, failed and rerun trials, and a registered model in an experiment of its own."""
    folder = tmp_path_factory.mktemp("pages")
    storage = folder / "Ann's <pre><code> runs"
    settings = quick_trials(shapes_source, folder) | {"threads": 1, "storage": storage}
    data = shutil.copytree(settings["data"], folder / "_my_ *shapes*")
    other = {"data": data, "weights": "none", "epochs": 40, "evaluate.every": 40, "dataset.rename": MARKUP}
    trained = oxherd.train(**settings | other, name="alone", register="shapes", experiment="other")
    tested = oxherd.evaluate("models:/shapes", data, split="test", storage=storage)
    (space := folder / "space.yaml").write_text(SPACE)
    sweep = oxherd.tune(**settings | {"epochs": 8}, space=space, trials=9, confirm=2, leaders=1, concurrency=1)
    assert {trial.state for trial in sweep.trials} == {"finished", "pruned", "failed"} and sweep.confirmation
    finished = sorted((t for t in sweep.trials if t.state == "finished"), key=lambda trial: -trial.metrics["AP"])
    assert len({trial.metrics["AP"] for trial in finished}) > 2
    return SimpleNamespace(storage=storage, data=data, trained=trained, tested=tested, sweep=sweep, finished=finished)


@pytest.fixture(scope="module")
def addresses(stored):
    """By experiment."""
    (port,) = free_ports(1)
    ui = Command([sys.executable, "-m", "oxherd", "ui", "--storage", stored.storage, "--port", str(port)])

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        printed = dict(ui.wait_for(r"  (\w+): (http\S+)\n").groups() for _ in range(2))
        wait_until(listens)
        yield printed
    finally:
        for process in [*ui.process.children(recursive=True), ui.process]:
            process.kill()


def column(page, column_id, rows):
    """Its cells' text from top to bottom, once the table has that many rows."""
    cells = page.locator(f'.ag-cell[col-id="{column_id}"]')
    cells.nth(rows - 1).wait_for()
    placed = cells.evaluate_all("cells => cells.map(cell => [cell.getBoundingClientRect().top, cell.innerText])")
    return [text.strip().splitlines()[-1] for _, text in sorted(placed)]  # a run's colour comes before its name


def points(plot):
    traces = plot.evaluate("plot => plot.data.map(trace => [trace.x, trace.y])")
    return sorted((float(x), y) for xs, ys in traces for x, y in zip(xs, ys, strict=True))


def true_points(stored):
    return sorted((trial.params[RADIUS], trial.metrics["AP"]) for trial in stored.finished)


def open_sweeps_page(page, stored, addresses):
    page.goto(addresses["oxherd"])
    column(page, "metrics.`best/AP`", 1)
    page.get_by_role("link", name=stored.sweep.name, exact=True).click()


def test_the_address_shows_the_runs_by_ap_and_never_leads_to_tracing(page, stored, addresses):
    assert list(addresses) == ["oxherd", "other"]  # the latest first
    page.goto(addresses["oxherd"])
    count, rows = len(stored.finished), len(stored.sweep.trials) + 5  # with four reruns, and the parent
    scores, names = column(page, "metrics.`best/AP`", rows), column(page, "attributes.`Run Name`", rows)

    assert scores == [*(str(trial.metrics["AP"]) for trial in stored.finished), *["-"] * (rows - count)]
    assert set(zip(names, scores[:count], strict=False)) == {
        (f"trial-{trial.number:03}", str(trial.metrics["AP"])) for trial in stored.finished
    }
    heading = page.locator('.ag-header-cell[col-id="metrics.`best/AP`"]').bounding_box()
    assert heading["x"] + heading["width"] < page.viewport_size["width"] * 2 / 3
    assert {"sweep", "baseline", "trial", "rerun"} <= set(column(page, "tags.`role`", rows))

    page.get_by_role("link", name=names[0], exact=True).click()
    page.get_by_text(git_commit()[:7] if git_commit() else f"oxherd {oxherd.__version__}").first.wait_for()
    page.goto(addresses["oxherd"].partition("/runs")[0])  # as the list of experiments links to it
    page.wait_for_url(re.compile(r"/experiments/\d+/\w+(\?|$)"))
    assert re.search(r"/experiments/\d+/(\w+)", page.url)[1] == "runs"  # and not the overview of LLM traces


def test_every_point_of_the_scatter_plot_is_a_finished_trial_with_its_own_settings(page, stored, addresses):
    page.goto(addresses["oxherd"])
    column(page, "metrics.`best/AP`", len(stored.sweep.trials) + 5)
    page.locator(".ag-header-select-all:visible").first.click()
    page.get_by_role("button", name="Compare", exact=True).click()
    page.get_by_text(f"Comparing {len(stored.sweep.trials) + 5} Runs").first.wait_for()
    page.get_by_role("tab", name="Scatter Plot").click()
    for axis, key in (("X-axis:", RADIUS), ("Y-axis:", "best/AP")):
        page.get_by_role("combobox", name=axis).click()
        page.get_by_role("option", name=key, exact=True).click()

    plot = page.get_by_role("tabpanel", name="Scatter Plot").locator(".js-plotly-plot")
    plot.locator(".ytitle", has_text="best/AP").wait_for()
    assert points(plot) == true_points(stored)


def test_compare_opens_on_the_ap_of_finished_runs(page, stored, addresses):
    page.goto(addresses["oxherd"])
    column(page, "metrics.`best/AP`", 2)
    for row in range(2):
        page.locator(f'.ag-row[row-index="{row}"] .ag-selection-checkbox').click()
    page.get_by_role("button", name="Compare", exact=True).click()
    (axes := page.locator(".js-plotly-plot .axis-title")).first.wait_for()
    assert axes.all_text_contents()[-1] == "best/AP"


def test_a_sweeps_page_says_what_won_and_leads_to_its_trials(page, stored, addresses):
    sweep = stored.sweep
    open_sweeps_page(page, stored, addresses)
    link = page.get_by_role("link", name="Compare the trials")
    headline = link.locator("..").inner_text()
    assert all(key in headline for key in sweep.changes)
    assert (sweep.verdict if sweep.changes else "The baseline is the best") in headline
    assert sweep.importance
    for name, share in sweep.importance.items():
        assert float(page.get_by_role("row", name=f"importance/{name}").inner_text().split()[-1]) == share
    page.get_by_role("row", name="gain_margin/val").wait_for()

    with page.context.expect_page() as opened:
        link.click()
    trials = opened.value
    assert sorted(column(trials, "tags.`state`", len(sweep.trials))) == sorted(trial.state for trial in sweep.trials)
    trials.goto(f"{trials.url}&compareRunsMode=CHART")
    plot = trials.locator(".js-plotly-plot", has=trials.locator(".xtitle", has_text=RADIUS))
    assert points(plot) == true_points(stored)


def test_a_test_ap_from_evaluate_is_in_the_table(page, stored, addresses):
    page.goto(addresses["other"])
    assert float(*column(page, "metrics.`test/AP`", 1)) == stored.tested.metrics["AP"] > 0


@pytest.mark.parametrize("path", ["models/shapes", "models/shapes/versions/1"])
def test_a_registered_models_description_is_plain_text_and_its_snippet_runs(page, stored, addresses, path, tmp_path):
    page.goto(f"{addresses['other'].partition('#')[0]}#/{path}")
    snippet = page.locator("pre code")
    description = snippet.locator("../..")
    text = description.inner_text()
    assert all(part in text for part in (stored.data.name, *MARKUP.values(), f"{stored.trained.latency_ms:.1f} ms"))
    tags = description.locator("*").evaluate_all("elements => elements.map(element => element.localName)")
    assert set(tags) == {"p", "ul", "li", "pre", "code"}

    image = shutil.copy(min((stored.data / "train").iterdir()), tmp_path / "image.jpg")
    ran = subprocess.run([sys.executable, "-c", snippet.inner_text()], cwd=tmp_path, capture_output=True, text=True)
    (found,) = oxherd.load(stored.trained.model).predict([image])
    assert found.labels and ran.stdout.startswith(f"{found.labels} "), ran.stderr
