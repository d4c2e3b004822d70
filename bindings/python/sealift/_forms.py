"""What Python and the extension say to each other. The numbers mirror those in ext/."""

from collections.abc import Callable
from typing import Any, NamedTuple, get_args


class Way:
    """How the objects of one type are written."""

    REDUCE, ASK, TENSOR, PARAMETER, DESCRIBED_TENSOR, ATTRIBUTES = range(6)


class Use:
    """What a message does with a class or function. FILLED: makes an object and sets its state."""

    HELD, CALLED, FILLED = 1, 2, 4
    ANY = HELD | CALLED | FILLED


class Memory:
    """What a tensor gets: its own; the source's where that is allowed; or that, and on the host."""

    OWNED, ADOPTED, BORROWED = range(3)


class Kind:
    """The kinds of node in docs/format.md, and two for what is not a node."""

    TENSOR, SCALAR = -2, -1
    LIST, TUPLE, SET, DICT, RECORD, BOX, VARIANT, PACKED, TEXT = range(9)
    MODULE, OPTIMIZER, SCHEDULER, OBJECT, IMPORT, CODE = range(9, 15)


class Reduced(NamedTuple):
    """Pickle's reduce tuple, and what a reader without the class sees in its place."""

    reduce: tuple[Any, ...]
    content: Any = None


class Imported(NamedTuple):
    module: str
    name: str
    version: str


class Replaced(NamedTuple):
    by: Any


class Boxed(NamedTuple):
    """The state of a registered type."""

    name: str
    state: Any


class Carried(NamedTuple):
    """Code by value. A reader decides from `about` whether to build it."""

    reduce: tuple[Any, ...]
    about: tuple[str, ...]


class Record(NamedTuple):
    kind: int
    name: str
    fields: dict[str, Any]


Form = Reduced | Imported | Replaced | Boxed | Carried | Record
Ask = Callable[[Any], Form]
for _number, _form in enumerate(get_args(Form)):
    _form.FORM = _number


class Plan(NamedTuple):
    way: int
    name: str
    ask: Ask | None = None
    is_module: bool = False
    has_own_state_dict: bool = False
    version: Any = None


def reduced(value: Any) -> Reduced:
    """The object's own reduction."""
    return Reduced(value.__reduce_ex__(5))


def with_setter(make: Any, args: tuple[Any, ...], state: Any, setter: Any) -> tuple[Any, ...]:
    """The reduce tuple for `setter(make(*args), state)`."""
    return make, args, state, None, None, setter
