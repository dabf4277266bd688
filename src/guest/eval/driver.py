"""Runs Python cells for hutch-guest; interpreter.h has the protocol.

It must run on Python 3.8, and imports little before a cell needs it, so that it starts quickly.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` would import enum
import _thread
import builtins
import io
import os
import sys

import _ast

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import CodeType, FrameType
    from typing import Any

    MAGICS = b""  # the source of magics.py, which the loader sets

CONTROL = 119
FORMAT, IS_VALUE, ERROR_NAME, ERROR_VALUE, TRACEBACK = range(128, 133)  # protocol/eval.h
COROUTINE = 0x80  # inspect.CO_COROUTINE
AWAIT: int = _ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
BACKEND = "hutch_inline"
MAX_DATA_CELLS = 100_000
MAX_JSON = 1 << 20
REPR_METHODS = {
    "_repr_html_": "text/html",
    "_repr_markdown_": "text/markdown",
    "_repr_svg_": "image/svg+xml",
    "_repr_latex_": "text/latex",
    "_repr_javascript_": "application/javascript",
    "_repr_png_": "image/png",
    "_repr_jpeg_": "image/jpeg",
    "_repr_pdf_": "application/pdf",
    "_repr_json_": "application/json",
}


class Link:
    """The socket to the guest. Entering it takes a lock, and puts off any KeyboardInterrupt."""

    def __init__(self) -> None:
        self.pid = os.getpid()
        self.lock = _thread.RLock()
        self.main_thread = _thread.get_ident()
        self.depth = 0  # of the main thread's entries
        self.is_open = False  # a cell is under way, so the socket carries only replies
        self.is_interruptible = False
        self.is_interrupt_due = False
        self.last_stream = 0

    def __enter__(self) -> None:
        self.depth += _thread.get_ident() == self.main_thread
        self.lock.acquire()

    def __exit__(self, *_: object) -> None:
        self.lock.release()
        if _thread.get_ident() == self.main_thread:
            self.depth -= 1
            if self.is_interrupt_due and not self.depth:
                self.is_interrupt_due = False
                self.on_interrupt(0, None)

    def on_interrupt(self, number: int, frame: FrameType | None) -> None:
        if os.getpid() != self.pid:
            raise KeyboardInterrupt
        if self.depth:
            self.is_interrupt_due = True
        elif self.is_interruptible:
            raise KeyboardInterrupt

    def write(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[os.write(CONTROL, rest) :]

    def send(self, records: bytes) -> bool:
        """Waits until the guest has passed on these, and all the output before them."""
        if os.getpid() != self.pid:
            return False
        with self:
            if self.is_open:
                self.write(records + b"s00000000")
                os.read(CONTROL, 1)
            return self.is_open

    def read_request(self) -> list[bytes]:
        data = bytearray()
        while not data.endswith(b"\0\0"):
            more = os.read(CONTROL, 1 << 16)
            if not more:
                os._exit(0)
            data += more
        return bytes(data[:-2]).split(b"\0")


link = Link()


class Output(io.FileIO):
    """Keeps stdout and stderr in order, though they are two pipes."""

    def write(self, data: Any) -> int:
        if link.last_stream != self.fileno():
            if link.last_stream:
                link.send(b"")
            link.last_stream = self.fileno()
        view = memoryview(data).cast("B")
        done = 0
        while done < len(view):
            done += super().write(view[done:]) or 0
        return done


def encode(text: str) -> bytes:
    return text.encode("utf-8", "backslashreplace")


def report(fields: list[tuple[int, bytes]]) -> bytes:
    body = b"".join(
        tag.to_bytes(2, "little") + len(value).to_bytes(4, "little") + value
        for tag, value in fields
    )
    return b"r%08x" % len(body) + body


def to_json(value: object) -> str:
    import json

    def plain(other: Any) -> Any:  # a date, or an array or number of numpy's
        return other.isoformat() if hasattr(other, "isoformat") else other.tolist()

    return json.dumps(value, ensure_ascii=False, allow_nan=False, default=plain)


def attempt(function: Callable[..., Any], *arguments: object, **options: object) -> Any:
    """A format that fails is left out, and the others still show."""
    try:
        return function(*arguments, **options)
    except Exception:
        return None


def is_instance(value: object, module: str, name: str) -> bool:
    kind = getattr(sys.modules.get(module), name, None)
    return isinstance(kind, type) and isinstance(value, kind)


def finite(number: Any) -> float | None:
    return float(number) if abs(number) < float("inf") else None


def frame_data(frame: Any) -> str | None:
    if frame.size > MAX_DATA_CELLS:
        return None
    if any(name is not None for name in frame.index.names) or frame.index.dtype.kind not in "iu":
        frame = frame.reset_index(allow_duplicates=True)  # the index is data, not row numbers
    if not frame.columns.is_unique:
        return None

    def column(values: Any) -> str:
        if values.dtype.kind == "f":  # pandas' own JSON rounds
            numbers = values.astype("float64").tolist()
            return to_json([finite(number) for number in numbers])
        return str(values.to_json(orient="values", date_format="iso", force_ascii=False,
                                  default_handler=str, double_precision=15)).replace("\\/", "/")

    members = (f"{to_json(str(name))}:{column(values)}" for name, values in frame.items())
    return "{" + ",".join(members) + "}"


def label_of(artist: Any, kind: str, index: int) -> str:
    label = artist.get_label()
    return f"{kind} {index}" if not label or label.startswith("_") else str(label)


def axis_data(name: str, axis: Any) -> dict[str, Any]:
    import re

    label = axis.get_label_text()
    unit = re.search(r"\s\((.+?)\)|\[(.+?)\]", label)
    return {
        f"{name}_label": label or None,
        f"{name}_unit": unit and (unit[1] or unit[2]),
        f"{name}_scale": scale_of(axis),
        f"{name}_ticks": [coordinate_on(axis)(tick) for tick in axis.get_majorticklocs()],
        f"{name}_tick_labels": [text.get_text() for text in axis.get_majorticklabels()],
    }


def period_of(axis: Any) -> Any:
    """pandas plots regular dates as counts of their period."""
    is_dates = "TimeSeries_Date" in type(axis.get_major_formatter()).__name__
    return axis.get_major_formatter().freq if is_dates else None


def scale_of(axis: Any) -> str:
    if period_of(axis) is not None:
        return "datetime"
    converter = axis.get_converter() if hasattr(axis, "get_converter") else axis.converter
    kind = type(converter).__name__
    names = [text.get_text() for text in axis.get_majorticklabels()]
    is_named = list(axis.get_majorticklocs()) == list(range(len(names))) and any(
        name[:1].isalpha() for name in names
    )
    if "Category" in kind or (is_named and "Date" not in kind):
        return "categorical"
    return "datetime" if "Date" in kind else str(axis.get_scale())


def coordinate_on(axis: Any) -> Callable[[Any], Any]:
    if scale_of(axis) != "datetime":
        return finite
    if (period := period_of(axis)) is not None:
        pandas = sys.modules["pandas"]
        return lambda count: pandas.Period(ordinal=round(count), freq=period).start_time.isoformat()
    return lambda days: sys.modules["matplotlib.dates"].num2date(days).isoformat()


def point_on(axis: Any) -> Callable[[Any], Any]:
    """As a coordinate, but a category is its name."""
    coordinate = coordinate_on(axis)
    names = {at: name for name, at in getattr(axis.get_units(), "_mapping", {}).items()}
    return lambda at: names[at] if at in names else coordinate(at)


def category_on(axis: Any) -> Callable[[float], str]:
    ticks = list(zip(axis.get_majorticklocs(), axis.get_majorticklabels()))
    is_numeric = "Scalar" in str(axis.get_major_formatter())

    def name(middle: float) -> str:
        near = min(((abs(at - middle), text.get_text()) for at, text in ticks), default=(1, ""))
        return str(near[1]) if near[0] < 0.5 and not is_numeric else f"{middle:g}"

    return name


def sides_of(axes: Any, is_upright: bool = True) -> dict[str, Any]:
    across, up = (axes.xaxis, axes.yaxis) if is_upright else (axes.yaxis, axes.xaxis)
    return {**axis_data("x", across), **axis_data("y", up)}


def bar_chart(axes: Any, containers: list[Any]) -> dict[str, Any]:
    elements = []
    for index, container in enumerate(containers):
        is_upright = container.orientation == "vertical"
        name = category_on(axes.xaxis if is_upright else axes.yaxis)
        for bar, value in zip(container, container.datavalues):
            middle = bar.get_bbox().get_points().mean(axis=0)[0 if is_upright else 1]
            elements.append({"label": name(middle), "group": label_of(container, "Group", index),
                             "value": finite(value)})
    return {**sides_of(axes, is_upright), "type": "bar", "elements": elements}


def box_chart(axes: Any, boxes: list[Any]) -> dict[str, Any]:
    """Each box is the line of its median, and the statistics that it was drawn from."""
    members = {"min": "whislo", "first_quartile": "q1", "median": "med", "third_quartile": "q3",
               "max": "whishi"}
    is_upright = all(len(set(median.get_xdata())) > 1 for median, _ in boxes)
    name = category_on(axes.xaxis if is_upright else axes.yaxis)
    elements = [
        {"label": name(median.get_xydata().mean(axis=0)[0 if is_upright else 1]),
         **{member: finite(statistics[key]) for member, key in members.items()},
         "outliers": [finite(value) for value in statistics.get("fliers", ())]}
        for median, statistics in boxes
    ]
    return {**sides_of(axes, is_upright), "type": "box_and_whisker", "elements": elements}


def axes_data(axes: Any) -> dict[str, Any]:
    """Its type is "unknown" unless it holds only lines, points, bars, boxes or a pie.

    Shadows do not count, and nor do lines across the whole plot.
    """
    chart: dict[str, Any] = {"type": "unknown", "title": axes.get_title() or None, "elements": []}
    lines = [line for line in axes.lines if line.get_transform() == axes.transData]
    patches = [p for p in axes.patches if not is_instance(p, "matplotlib.patches", "Shadow")]
    dots = list(axes.collections)
    boxes = [(line, line.hutch_box) for line in lines if hasattr(line, "hutch_box")]
    if boxes and not dots and all(hasattr(artist, "hutch_in_box") for artist in lines + patches):
        return {**chart, **box_chart(axes, boxes)}
    if axes.name != "rectilinear" or boxes or bool(lines) + bool(dots) + bool(patches) != 1:
        return chart
    if patches and all(is_instance(patch, "matplotlib.patches", "Wedge") for patch in patches):
        # Their angles have the noise of single precision.
        wedges = [{"label": wedge.get_label(), "radius": finite(wedge.r),
                   "angle": finite(round(float(abs(wedge.theta2 - wedge.theta1)), 4))}
                  for wedge in patches]
        return {**chart, "type": "pie", "elements": wedges}

    bars = [c for c in axes.containers if is_instance(c, "matplotlib.container", "BarContainer")]
    if patches and len(patches) == sum(map(len, bars)):
        return {**chart, **bar_chart(axes, bars)}
    if patches or not all(is_instance(d, "matplotlib.collections", "PathCollection") for d in dots):
        return chart
    series = [line.get_xydata() for line in lines] + [dot.get_offsets() for dot in dots]
    is_part = any(line.get_label() == "_nolegend_" for line in lines)  # of another kind of plot
    if is_part or sum(map(len, series)) > MAX_DATA_CELLS:
        return chart
    across, up = point_on(axes.xaxis), point_on(axes.yaxis)
    elements = [
        {"label": label_of(artist, "Line" if lines else "Group", index),
         "points": [[across(x), up(y)] for x, y in points.tolist()]}
        for index, (artist, points) in enumerate(zip(lines + dots, series))
    ]
    return {**chart, **sides_of(axes), "type": "line" if lines else "scatter", "elements": elements}


def figure_data(figure: Any) -> str:
    charts = [axes_data(axes) for axes in figure.axes]
    if len(charts) == 1:
        return to_json(charts[0])
    title = figure._suptitle and figure._suptitle.get_text()
    return to_json({"type": "superchart", "title": title, "elements": charts})


shown_figures: list[object] = []


def figure_png(figure: Any) -> bytes:
    shown_figures.append(figure)
    image = io.BytesIO()
    figure.savefig(image, format="png", bbox_inches="tight")
    return image.getvalue()


def call_repr(value: object, name: str, **options: object) -> Any:
    # On the type, so that neither a class nor a proxy for every name seems to have one.
    method = attempt(getattr, type(value), name)
    result = attempt(method, value, **options) if method else None
    return result[0] if isinstance(result, tuple) and result else result  # less its metadata


def formats_of(value: Any) -> dict[str, Any]:
    formats: dict[str, Any] = {"text/plain": repr(value)}
    if type(value) in (dict, list):
        if len(formats["text/plain"]) <= MAX_JSON:
            formats["application/json"] = attempt(to_json, value)
        return formats
    if is_instance(value, "matplotlib.figure", "Figure"):
        formats["image/png"] = figure_png(value)
        formats["application/vnd.hutch.chart+json"] = attempt(figure_data, value)
        return formats

    bundle = call_repr(value, "_repr_mimebundle_", include=None, exclude=None)
    if isinstance(bundle, dict):
        formats.update(bundle)
    is_picture = is_instance(value, "PIL.Image", "Image")
    for name, kind in REPR_METHODS.items():
        if kind not in formats and not (is_picture and formats.get("image/png")):
            formats[kind] = call_repr(value, name)
    if is_instance(value, "pandas", "DataFrame"):
        formats["application/vnd.hutch.data+json"] = attempt(frame_data, value)
    return formats


def content_of(kind: str, content: Any) -> bytes | None:
    if isinstance(content, (bytes, bytearray)):
        return bytes(content)
    if not isinstance(content, str):
        return encode(to_json(content)) if kind.endswith("json") else None
    if kind == "application/pdf" or (kind.startswith("image/") and not kind.endswith("+xml")):
        import binascii

        return binascii.a2b_base64(content)
    return encode(content)


def display_report(formats: dict[str, Any], is_value: bool = False) -> bytes:
    fields = [(IS_VALUE, b"")] if is_value else []
    for kind, given in formats.items():
        content = None if given is None else attempt(content_of, kind, given)
        if content is not None:
            fields.append((FORMAT, encode(kind) + b"\0" + content))
    return report(fields)


def display(*values: Any, raw: bool = False, **_: object) -> None:
    """Shows each value in all the formats that it has. With `raw`, each maps MIME types to data."""
    for value in values:
        formats = value if raw else formats_of(value)
        if not link.send(display_report(formats)):
            print(formats.get("text/plain", ""))


def show_figures(*_: object, **__: object) -> None:
    pyplot = sys.modules.get("matplotlib.pyplot")
    if not pyplot or not hasattr(pyplot, "get_fignums"):
        return
    try:
        for number in pyplot.get_fignums():
            figure = pyplot.figure(number)
            if figure not in shown_figures and (figure.axes or len(figure.get_children()) > 1):
                display(figure)
    finally:
        pyplot.close("all")


def show_all_figures(*_: object, **__: object) -> None:
    shown_figures.clear()
    show_figures()


def adapt_matplotlib(module: Any) -> None:
    """MPLBACKEND would do this too, but child processes would inherit it."""
    if not os.environ.get("MPLBACKEND"):
        module.rcParams["backend"] = f"module://{BACKEND}"


def adapt_pyplot(module: Any) -> None:
    """So that show() works after `matplotlib.use("Agg")`, as scripts for servers have."""
    show_all_figures.__doc__ = module.show.__doc__
    module.show = show_all_figures


def adapt_axes(module: Any) -> None:
    """A box plot's statistics cannot be told from its lines, so they are noted as it is drawn."""
    import functools

    draw = module.Axes.bxp

    @functools.wraps(draw)
    def draw_and_note(axes: Any, bxpstats: Any, *arguments: object, **options: object) -> Any:
        parts = draw(axes, bxpstats, *arguments, **options)
        for artists in parts.values():
            for artist in artists:
                artist.hutch_in_box = True
        for median, statistics in zip(parts["medians"], bxpstats):
            median.hutch_box = statistics
        return parts

    module.Axes.bxp = draw_and_note


def adapt_pillow(module: Any) -> None:
    save = module.Image.save

    def save_and_show(image: Any, fp: Any, *arguments: object, **options: object) -> None:
        save(image, fp, *arguments, **options)
        if isinstance(fp, str) and sys._getframe(1).f_code.co_filename.startswith("<cell "):
            display(image)

    module.Image.show = lambda image, *_, **__: display(image)
    if os.environ.get("HUTCH_SHOW_SAVED_IMAGES"):
        module.Image.save = save_and_show


def adapt_ipython(module: Any) -> None:
    """With no shell of its own, IPython would print a repr, or a terminal's escape codes."""
    module.display = display
    module.publish_display_data = lambda data, *_, **__: display(data, raw=True)
    module.clear_output = lambda *_, **__: None


def fill_backend(module: Any) -> None:
    from matplotlib.backends import backend_agg  # type: ignore[import-not-found, unused-ignore]

    class Manager(backend_agg.FigureManagerBase):  # type: ignore[misc, name-defined, unused-ignore]
        def show(self) -> None:
            display(self.canvas.figure)

    class Canvas(backend_agg.FigureCanvasAgg):  # type: ignore[misc, unused-ignore]
        manager_class = Manager

    vars(module).update(vars(backend_agg), __name__=BACKEND, __spec__=module.__spec__)
    module.FigureCanvas, module.FigureManager, module.show = Canvas, Manager, show_all_figures


class Adapter:
    """An import hook that adapts the libraries that show things, as each is first imported."""

    adapters = {
        "matplotlib": adapt_matplotlib,
        "matplotlib.pyplot": adapt_pyplot,
        "matplotlib.axes": adapt_axes,
        "PIL.Image": adapt_pillow,
        "IPython.core.display_functions": adapt_ipython,
        "IPython.display": adapt_ipython,
    }

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name == BACKEND:
            from importlib.machinery import ModuleSpec

            return ModuleSpec(name, self)  # type: ignore[arg-type]
        if name not in self.adapters:
            return None
        others = (f for f in sys.meta_path if f is not self and hasattr(f, "find_spec"))
        spec = next(filter(None, (f.find_spec(name, path, target) for f in others)), None)
        loader: Any = spec and spec.loader
        if getattr(loader, "name", None) == name:  # it serves this module alone
            execute = loader.exec_module

            def execute_and_adapt(module: Any) -> None:
                execute(module)
                attempt(self.adapters[name], module)

            loader.exec_module = execute_and_adapt
        return spec

    def create_module(self, spec: object) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        fill_backend(module)


class Session:
    def __init__(self) -> None:
        self.names = vars(sys.modules["__main__"])
        self.sources: dict[str, str] = {}  # that linecache has yet to be given
        self.loop: Any = None
        self.future_flags = 0

    def publish_sources(self) -> None:
        import linecache

        for name, source in self.sources.items():
            lines = [line + "\n" for line in source.split("\n")]
            linecache.cache[name] = (len(source), None, lines, name)
        self.sources.clear()

    def compile(self, source: Any, name: str, mode: str, flags: int = 0) -> Any:
        return compile(source, name, mode, flags | AWAIT | self.future_flags, dont_inherit=True)

    def execute(self, code: CodeType) -> Any:
        self.future_flags |= code.co_flags & annotations.compiler_flag
        result = eval(code, self.names)
        if not code.co_flags & COROUTINE:
            return result
        import asyncio

        if not self.loop or self.loop.is_closed():
            self.loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self.loop)
        task = self.loop.create_task(result)
        try:
            return self.loop.run_until_complete(task)
        finally:
            if task.cancel():  # it was interrupted, and must not go on in a later cell
                self.loop.run_until_complete(asyncio.wait([task]))
            if task.done() and not task.cancelled():
                task.exception()

    def parse(self, source: str, name: str) -> tuple[Any, str]:
        """Gives its tree and its text, which is translated only if it is not Python."""
        try:
            return self.compile(source, name, "exec", _ast.PyCF_ONLY_AST), source
        except SyntaxError:
            pass
        if not hasattr(builtins, "__magics__"):
            magics = type(sys)("__magics__")
            exec(compile(MAGICS, "<hutch>", "exec"), vars(magics))
            vars(builtins)["__magics__"] = magics
        source = vars(builtins)["__magics__"].translate(source)
        return self.compile(source, name, "exec", _ast.PyCF_ONLY_AST), source

    def evaluate(self, source: str, name: str) -> None:
        source = source.replace("\r\n", "\n")
        self.sources[name] = source
        if "linecache" in sys.modules or "import" in source:  # for inspect and warnings
            self.publish_sources()
        tree, source = self.parse(source, name)
        last = tree.body.pop() if tree.body and isinstance(tree.body[-1], _ast.Expr) else None
        statements = self.compile(tree, name, "exec") if tree.body else None
        expression = last and self.compile(_ast.Expression(last.value), name, "eval")
        if statements:
            self.execute(statements)
        value = self.execute(expression) if expression else None
        if value is None or not last:
            return
        after = encode(source.split("\n")[last.end_lineno - 1])[last.end_col_offset :]
        if not after.lstrip().startswith(b";"):
            builtins._ = value  # type: ignore[attr-defined]
            record = display_report(formats_of(value), is_value=True)
            if os.getpid() == link.pid:
                with link:
                    link.write(record)

    def error_report(self, error: BaseException) -> bytes:
        import traceback

        self.publish_sources()
        summary = traceback.TracebackException.from_exception(error)
        frames = summary.stack
        is_cells = [frame.filename.startswith("<cell ") for frame in frames]
        del frames[: is_cells.index(True) if True in is_cells else 0]
        frames[:] = [frame for frame in frames if frame.filename != "<hutch>"]
        return report([
            (ERROR_NAME, encode(type(error).__name__)),
            (ERROR_VALUE, encode(attempt(str, error) or "")),
            (TRACEBACK, encode("".join(summary.format()))),
        ])

    def guard(self, step: Callable[[], None]) -> BaseException | None:
        """Runs a step that may be interrupted, and returns what it raised."""
        try:
            try:
                link.is_interruptible = True
                step()
            finally:
                link.is_interruptible = False
        except BaseException as error:
            link.is_interruptible = False
            return error
        return None

    def run(self, request: list[bytes]) -> None:
        fields = {field[:1]: field[1:] for field in request}
        variables = [field[1:].split(b"=", 1) for field in request if field[:1] == b"e"]
        outer_variables = {name: os.environb.get(name) for name, _ in variables}
        outer_cwd = attempt(os.getcwd) if b"d" in fields else None

        def step() -> None:
            with link:
                link.is_open, link.last_stream = True, 0
                link.write(b"b00000000")
            os.environb.update((name, value) for name, value in variables)
            if b"d" in fields:
                os.chdir(os.fsdecode(fields[b"d"]))
            source = fields.get(b"c", b"").decode("utf-8-sig")
            self.evaluate(source, f"<cell {int(fields[b'n'])}>")

        _signal.signal(_signal.SIGINT, link.on_interrupt)
        error = self.guard(step)
        if os.getpid() != link.pid:  # a fork has run off the end of the cell
            code = error.code if isinstance(error, SystemExit) else error
            os._exit(code if isinstance(code, int) else int(code is not None))
        _signal.signal(_signal.SIGINT, link.on_interrupt)
        late_error = self.guard(show_figures)
        error = error or late_error
        shown_figures.clear()
        if isinstance(error, SystemExit) and error.code in (None, 0):
            error = None

        for stream in sys.stdout, sys.stderr:
            attempt(getattr(stream, "flush", int))
        for name, value in outer_variables.items():
            os.environb.pop(name, None)
            if value is not None:
                os.environb[name] = value
        if outer_cwd:
            attempt(os.chdir, outer_cwd)
        ending = b""
        if error is not None:
            ending = attempt(self.error_report, error) or report(
                [(ERROR_NAME, encode(type(error).__name__))]
            )
        with link:
            link.is_open = False
            link.write(ending + b"d00000000")


def leave(code: object = None) -> None:
    """The exit() of `site` would close stdin."""
    raise SystemExit(code)


def main() -> None:
    os.set_inheritable(CONTROL, False)
    for fd, name in (1, "stdout"), (2, "stderr"):
        raw = Output(fd, "w", closefd=False)
        stream = io.TextIOWrapper(raw, "utf-8", "backslashreplace", write_through=True)
        vars(sys).update({name: stream, f"__{name}__": stream})
    vars(builtins).update(display=display, exit=leave, quit=leave)
    sys.argv = [""]
    sys.meta_path.insert(0, Adapter())
    session = Session()
    while True:
        session.run(link.read_request())


main()
