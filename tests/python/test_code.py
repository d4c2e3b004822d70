"""The user's classes and functions, between real processes."""

import abc
import collections
import dataclasses
import enum
import functools
import sys
import typing

import cloudpickle
import pytest
import torch

import sealift
from support import copied

NET = """
    import torch
    from torch import nn
    SCALE = 3
    class Base(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(torch.tensor(2.0))
        def forward(self, x):
            return x * self.weight
    class Net(Base):
        @torch.no_grad()
        def forward(self, x):
            return super().forward(x) * SCALE
"""
RECEIVER = """
    import subprocess, sys
    def remotely(code, value):
        program = "import sealift, sys; it = sealift.load(sys.stdin.buffer, trusted=True)\\n"
        program += f"sealift.save({code}, sys.stdout.buffer, capture_globals=True)"
        done = subprocess.run(
            [sys.executable, "-c", program], input=sealift.dumps(value), cwd="/", stdout=-1
        )
        return sealift.loads(done.stdout, trusted=True)
"""


def test_a_class_from_main_runs_on_the_receiver_and_comes_home(script):
    code = """
    output, back = remotely("(it(5), it)", Net())
    print(output.item(), type(back) is Net)
    """
    assert script(NET + RECEIVER + code) == "30.0 True"


def test_the_users_own_files_travel_and_leave_no_trace(script):
    files = {
        "models.py": """
            import helpers, package.inner
            class Net:
                def run(self):
                    from late import four
                    return helpers.double(package.inner.three()) + four()
        """,
        "helpers.py": "import threading\nUNUSED = threading.Lock()\ndef double(x): return 2 * x",
        "late.py": "def four(): return 4",
        "package/__init__.py": "",
        "package/inner.py": "def three():\n from . import sibling\n return sibling.THREE",
        "package/sibling.py": "THREE = 3",
    }
    script("import models; models.Net().run(); sealift.save(models.Net(), PATH)", files=files)
    code = """
        import sys
        before = list(sys.path), set(vars(sys.modules["__main__"]))
        again = sealift.loads(sealift.dumps(sealift.load(PATH, trusted=True)), trusted=True)
        assert sys.path == before[0] and set(globals()) - before[1] == {"before", "again"}
        print(again.run(), {"models", "helpers", "late", "package"} & set(sys.modules))
    """
    assert script(code, folder="receiver") == "10 set()"


def test_a_trip_within_one_process_leaves_the_live_class_alone():
    calls = []

    class Counter:
        def count(self):
            calls.append(1)

    before = dict(vars(Counter))
    loaded = copied(Counter(), trusted=True)
    loaded.count()
    assert (type(loaded), calls) == (Counter, [1])
    assert all(vars(Counter)[name] is value for name, value in before.items())


def keep(value):
    vars(sys).setdefault("kept", []).append(value)


def test_one_class_stays_one_class_and_its_data_is_current(worker):
    table = torch.zeros(1)

    class Looks:
        def up(self):
            return table.item()

    worker(keep, Looks())
    table += 4
    assert worker(lambda new: (type(new) is type(sys.kept[-1]), new.up()), Looks()) == (True, 4)


LEVEL = 1
HEARD = []


class Reads:
    def level(self):
        return LEVEL


class Appends:
    def speak(self):
        HEARD.append(1)


def test_a_class_that_was_received_before_shares_the_globals_of_each_task(worker):
    def assign(one, level):
        global LEVEL
        LEVEL = level or LEVEL
        keep(one)
        return one.level(), type(one) is type(sys.kept[-2])

    def listen(one):
        keep(one)
        one.speak()
        return len(HEARD)

    worker(keep, Reads())
    assert [worker(assign, Reads(), level) for level in (7, 9, None)] == [
        (7, True),
        (9, True),
        (1, True),
    ]
    assert [worker(listen, Appends()) for _ in range(2)] == [1, 1]


def test_a_notebook_that_redefines_code_sends_the_new_code(worker):
    from IPython.core.interactiveshell import InteractiveShell

    main = sys.modules["__main__"]
    shell = InteractiveShell(user_ns={"worker": worker, "keep": keep})
    sys.modules["__main__"] = main
    cells = [
        "import sys, math\nOFFSET = 0\ndef help_(): return 1\n"
        "class Net:\n def run(self): return math.floor(help_()) + OFFSET",
        "OFFSET = 10",
        "def help_(): return 2",
        "Net.run = lambda self: 3",
        "class Net:\n def run(self): return 4",
    ]
    for cell in cells:
        shell.run_cell(cell + "\nworker(keep, Net())", store_history=True).raise_error()
    assert worker(lambda: [net.run() for net in sys.kept[-5:]]) == [1, 11, 12, 3, 4]
    assert shell.run_cell("type(worker(lambda x: x, Net())) is Net").result is True


def test_notebook_code_has_source_for_another_python(script, other_python):
    code = r"""
        from IPython.core.interactiveshell import InteractiveShell
        shell = InteractiveShell(user_ns={"sealift": sealift, "PATH": PATH})
        cell = "import math\nclass Net:\n def run(self): return math.floor(2.5)\n"
        shell.run_cell(cell + "sealift.save(Net(), PATH)", store_history=True).raise_error()
    """
    script(code)
    assert script("print(sealift.load(PATH, trusted=True).run())", python=other_python) == "2"


class Colour(enum.Enum):
    RED = (1, "r")
    CRIMSON = RED
    BLUE = (2, "b")

    def __init__(self, number, letter):
        self.letter = letter

    def __str__(self):
        return self.letter.upper()


class Access(enum.IntFlag):
    READ = 1
    WRITE = 2


class Point(typing.NamedTuple):
    x: int
    y: int = 7

    def total(self):
        return self.x + self.y


Pair = collections.namedtuple("Pair", "left right")
T = typing.TypeVar("T")


@dataclasses.dataclass(frozen=True, order=True)
class Size:
    width: int = 2
    unit: typing.ClassVar[str] = "px"


@dataclasses.dataclass(frozen=True, slots=True)
class Config(Size, typing.Generic[T]):
    tags: list = dataclasses.field(default_factory=lambda: ["a"], repr=False)
    colour: Colour = Colour.RED
    doubled: dataclasses.InitVar[bool] = False

    def __post_init__(self, doubled):
        object.__setattr__(self, "width", self.width * (1 + doubled))


class Shape(abc.ABC):
    __secret = 5

    @abc.abstractmethod
    def area(self): ...

    @property
    def secret(self):
        return self.__secret

    @functools.cached_property
    def label(self):
        sizes = {"k": self.area()}
        return f"{sizes['k']:>3}{'''q'''}"

    @classmethod
    def named(cls):
        return cls.__name__

    @staticmethod
    def plus(a, /, b=1, *, c=2):
        return sum(one for one in (a, b, c))


class Square(Shape):
    def area(self):
        return super().plus(1) + len(Square.named())


def describe(config, point, pair, access, square):
    again = dataclasses.replace(config, doubled=True)
    with_defaults = Config()
    try:
        config.width = 1
    except dataclasses.FrozenInstanceError:
        frozen = True
    return [
        (config.width, again.width, config.unit, with_defaults.tags, frozen, Size(1) < Size(2)),
        (config.colour is Colour.CRIMSON, str(config.colour), len(Colour), Colour((2, "b")).letter),
        ([field.name for field in dataclasses.fields(config)], hash(Size()) == hash(Size())),
        (point.total(), Point(1).y, type(point) is Point, pair._asdict()),
        (access is Access.READ | Access.WRITE, int(access)),
        (square.label, square.secret, isinstance(square, Shape), Shape.__abstractmethods__),
    ]


@pytest.mark.parametrize("which", ["worker", "other_worker"])
def test_generated_and_abstract_classes_keep_their_behaviour(which, request):
    call = request.getfixturevalue(which)
    sent = (Config(3), Point(1, 2), Pair(1, 2), Access.READ | Access.WRITE, Square())
    assert call(describe, *sent) == describe(*sent)
    back = call(lambda *same: same, *sent)
    assert back[:4] == sent[:4]
    assert back[0].colour is Colour.RED
    assert type(back[4]) is Square


def test_closures_and_lambdas_run_on_another_python(other_worker):
    count = 0

    def add():
        nonlocal count
        count += 1

    def factorial(n):
        return n * factorial(n - 1) if n else 1

    one, two = (lambda: count + 10), (lambda: count + 20)
    assert other_worker(lambda: sys.version_info[:2]) != sys.version_info[:2]
    assert other_worker(lambda: (add(), one(), two(), factorial(4))) == (None, 11, 21, 24)


def test_code_from_an_older_python_runs_here(script, other_python, path):
    code = """
        import dataclasses
        @dataclasses.dataclass
        class Old:
            size: int = 2
            def __repr__(self): return f"old {[self.size * i for i in range(2)]}"
        sealift.save(Old(3), PATH)
    """
    script(code, python=other_python)
    loaded = sealift.load(path, trusted=True)
    assert (repr(loaded), type(loaded)() == type(loaded)(2)) == ("old [0, 3]", True)
    # The same script, run by this Python, knows its class by the source.
    assert (
        script(code.replace("sealift.save(Old(3), PATH)", "print(sealift.load(PATH))"))
        == "old [0, 3]"
    )


def test_code_without_source_is_refused_by_another_python_before_anything_runs(
    script, other_python, path
):
    class Loud:
        def __reduce__(self):
            return print, ("ran",)

    sealift.save([Loud(), eval("lambda: 1")], path)
    code = """
        try:
            sealift.load(PATH, trusted=True)
        except sealift.UnsupportedError as error:
            print(error)
    """
    output = script(code, python=other_python)
    assert f"<lambda> was compiled by Python {sys.version.split()[0]} and has no source" in output
    assert "ran" not in output.split()


def test_the_running_code_travels_when_its_file_has_been_edited(script, other_python):
    code = """
        import pathlib, model
        text = pathlib.Path("model.py").read_text()
        pathlib.Path("model.py").write_text("# moved\\n" + text.replace("return 1", "return 9"))
        sealift.save(model.edited, PATH)
        sealift.save(model.same, PATH + "2")
    """
    script(code, files={"model.py": "def edited(): return 1\ndef same(): return 2\n"})
    receiver = """
        for suffix in ("", "2"):
            try:
                print(sealift.load(PATH + suffix, trusted=True)())
            except sealift.UnsupportedError:
                print("refused")
    """
    assert script(receiver, folder="here").split() == ["1", "2"]
    assert script(receiver, folder="there", python=other_python).split() == ["refused", "2"]


def test_a_submodule_that_code_reaches_through_its_package_is_imported(script):
    script("import xml.dom.minidom\nsealift.save(lambda: xml.dom.minidom.Node.__name__, PATH)")
    assert script("print(sealift.load(PATH, trusted=True)())", folder="receiver") == "Node"


def test_an_installed_package_travels_by_name_unless_cloudpickle_is_told_otherwise():
    import iniconfig

    assert b"def " not in sealift.dumps(iniconfig.IniConfig)
    cloudpickle.register_pickle_by_value(iniconfig)
    try:
        assert b"def " in sealift.dumps(iniconfig.IniConfig)
    finally:
        cloudpickle.unregister_pickle_by_value(iniconfig)


@pytest.mark.parametrize("editable", [False, True])
def test_a_package_installed_elsewhere_travels_by_name(script, tmp_path, path, editable):
    home = tmp_path / "sender"
    origin = f'{{"url": "{home.as_uri()}/project", "dir_info": {{"editable": true}}}}'
    files = {"project/src/tool/__init__.py": "def run(): return 'carried text'"}
    if editable:
        files["site-packages/tool-1.dist-info/direct_url.json"] = origin
    else:
        files["project/src/tool-1.dist-info/RECORD"] = "tool/__init__.py,,\n"
    code = f"""
        import sys
        sys.path += [{str(home / "site-packages")!r}, {str(home / "project/src")!r}]
        import tool
        sealift.save(tool.run, PATH)
    """
    script(code, files=files)
    assert b"carried text" not in path.read_bytes()
