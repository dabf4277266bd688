"""Rich results from the real pandas, matplotlib and Pillow, by `hutch eval` and MCP."""

import base64
import os

import pytest

from harness import SOURCE, Hutch
from test_mcp import Client

VENV = SOURCE / "tests" / "fixtures" / "science" / ".venv"
PNG = b"\x89PNG\r\n\x1a\n"


@pytest.fixture(scope="module")
def science(home):
    hutch = Hutch({**os.environ, "HUTCH_HOME": str(home)})
    hutch.box = hutch.ok("create", "--network", "none", "--mount", f"{VENV}:/science:ro",
                         "-e", "PATH=/science/bin:/usr/bin:/bin").strip()
    hutch.ok("eval", hutch.box, "import pandas as pd, matplotlib.pyplot as plt, PIL.Image")
    yield hutch
    hutch.stop_all()
    hutch.ok("rm", "--all")


@pytest.fixture
def results(science):
    def run(code):
        done = science.json("eval", science.box, "--json", code)
        assert (done["error"], done["stderr"]) == (None, "")
        return done["results"]

    return run


def test_a_dataframe_has_text_html_and_data(results):
    [frame] = results("pd.DataFrame({'n': [1, 2], 'x': [0.1 + 0.2, None], 3: ['a/é', None],"
                      " 'on': pd.to_datetime(['2020-01-02', None])})")
    assert frame["main"] and "<table" in frame["html"] and "a/é" in frame["text"]
    assert frame["data"] == {"n": [1, 2], "x": [0.1 + 0.2, None], "3": ["a/é", None],
                             "on": ["2020-01-02T00:00:00.000", None]}


def test_a_frame_keeps_an_index_that_means_something(results):
    made = "pd.DataFrame({'city': ['Oslo', 'Bern', 'Oslo'], 'v': [1, 2, 4]})"
    for rest, data in ((".groupby('city').sum()", {"city": ["Bern", "Oslo"], "v": [2, 5]}),
                       (".describe().head(1)", {"index": ["count"], "v": [3]}),
                       (".query('v > 2')", {"city": ["Oslo"], "v": [4]})):
        assert results(made + rest)[0]["data"] == data


@pytest.mark.parametrize("period, second", [("D", "2024-01-02"), ("MS", "2024-02-01")])
def test_a_chart_of_pandas_has_dates(results, period, second):
    dates = f"pd.date_range('2024-01-01', periods=3, freq='{period}')"
    chart = results(f"pd.Series([1, 2, 4], {dates}).plot();")[0]["chart"]
    assert chart["x_scale"] == "datetime"
    assert chart["elements"][0]["points"][1] == [f"{second}T00:00:00", 2]


@pytest.mark.parametrize("code, count", [
    ("plt.plot([1, 2]); plt.show(); plt.bar(['a'], [1]); plt.show()", 2),
    ("pd.Series([1, 2]).plot()", 1),
    ("figure, axes = plt.subplots(); figure", 1),
    ("figure, axes = plt.subplots(); figure.show()", 1),
    ("PIL.Image.new('RGB', (2, 2)).show(); PIL.Image.new('L', (2, 2))", 2),
    ("plt.plot([1]); plt.close()", 0),
    ("plt.switch_backend('Agg'); plt.plot([1]); plt.show()", 1),
])
def test_each_figure_is_shown_once(results, code, count):
    images = [base64.b64decode(result["png"]) for result in results(code) if "png" in result]
    assert len(images) == count and all(image.startswith(PNG) for image in images)
    assert results("pass") == []


@pytest.mark.parametrize("code, kind, elements", [
    ("plt.plot([1, 2], [3, None], label='a')", "line",
     [{"label": "a", "points": [[1, 3], [2, None]]}]),
    ("plt.scatter(pd.to_datetime(['2020-01-02']), [3])", "scatter",
     [{"label": "Group 0", "points": [["2020-01-02T00:00:00+00:00", 3]]}]),
    ("pd.DataFrame({'g': [1, 2], 'h': [3, 4]}, ['a', 'b']).plot.barh()", "bar",
     [{"label": label, "group": group, "value": value}
      for label, group, value in zip("abab", "gghh", [1, 2, 3, 4])]),
    ("plt.bar(['a'], [5])", "bar", [{"label": "a", "group": "Group 0", "value": 5}]),
    ("plt.pie([1, 3], labels='ab')", "pie",
     [{"label": "a", "angle": 90, "radius": 1}, {"label": "b", "angle": 270, "radius": 1}]),
    ("plt.pie([1, 9], shadow=True)", "pie",
     [{"label": "", "angle": 36, "radius": 1}, {"label": "", "angle": 324, "radius": 1}]),
    ("plt.plot(['a', 'b'], [1, 10]); plt.axhline(2); plt.yscale('log')", "line",
     [{"label": "Line 0", "points": [["a", 1], ["b", 10]]}]),
    ("pd.DataFrame({'a': [1, 2, 3, 4, 50]}).plot.box(patch_artist=True)", "box_and_whisker",
     [{"label": "a", "min": 1, "first_quartile": 2, "median": 3, "third_quartile": 4, "max": 4,
       "outliers": [50]}]),
    ("plt.boxplot([1, 2, 3]); plt.plot([1, 2])", "unknown", []),
    ("plt.subplots(2)", "superchart", [{"type": "unknown", "title": None, "elements": []}] * 2),
])
def test_a_figure_has_its_data(results, code, kind, elements):
    [figure] = results(code + ";")
    assert (figure["chart"]["type"], figure["chart"]["elements"]) == (kind, elements)


def test_a_chart_has_scales_and_units(results):
    chart = results("plt.semilogy(['a'], [1]); plt.ylabel('Mass (kg)');")[0]["chart"]
    assert (chart["x_scale"], chart["y_scale"]) == ("categorical", "log")
    assert (chart["x_unit"], chart["y_unit"]) == (None, "kg")
    chart = results("plt.boxplot([[1, 2], [3]], tick_labels=['a', 'b'], orientation='horizontal');"
                    "plt.xlabel('Time [s]');")[0]["chart"]
    assert chart["y_unit"] == "s"
    assert [(box["label"], box["median"]) for box in chart["elements"]] == [("a", 1.5), ("b", 3)]


def test_a_saved_image_is_shown_only_if_that_was_asked_for(science, results):
    code = "import PIL.Image; PIL.Image.new('L', (2, 2)).save('/tmp/saved.png')"
    assert results(code) == []
    science.ok("context", "create", science.box, "saving", "-e", "HUTCH_SHOW_SAVED_IMAGES=1")
    [shown] = science.json("eval", science.box, "--json", "--context", "saving", code)["results"]
    assert base64.b64decode(shown["png"]).startswith(PNG)


def test_an_object_has_the_formats_that_work(results):
    [shown] = results("class A:\n  def __repr__(self): return 'A'\n"
                      "  def _repr_html_(self): return '<b>', {}\n"
                      "  def _repr_latex_(self): 1 / 0\n"
                      "  def _repr_mimebundle_(self, **_): return {'text/csv': 'a'}\ndisplay(A())")
    assert shown == {"main": False, "text": "A", "html": "<b>", "extra": {"text/csv": "a"}}


def test_mcp_shows_figures_as_images(science):
    client = Client(science, science.box)
    result = client.ask("tools/call", name="run_code",
                        arguments={"code": "print('a'); plt.plot([1]); plt.show(); 6 * 7"})
    said, image, value = result["content"]
    assert (said["text"], value["text"]) == ("stdout:\na\n", "value:\n42")
    assert image["mimeType"] == "image/png" and base64.b64decode(image["data"]).startswith(PNG)

    assert "no output" in client.call("run_code", code="a=1", language="bash")
    assert client.call("run_code", code="echo $a", language="sh") == "stdout:\n1\n"
    assert client.call("run_code", code="echo $a", language="sh", restart=True) == "stdout:\n\n"
    assert "ZeroDivisionError" in client.call("run_code", code="1 / 0", fails=True)
    assert "bytes cut" in client.call("run_code", code="'é' * 100000")
    assert "state is lost" in client.call("run_code", code="exit", language="bash", fails=True)
    client.close()
