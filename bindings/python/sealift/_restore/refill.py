"""Plain containers take their saved contents in place, since the program may hold them too."""

import collections
from typing import Any

_TABLES = (dict, collections.OrderedDict, collections.defaultdict, collections.Counter)


def refill(live: Any, saved: Any, filled: dict[int, Any]) -> Any:
    """Returns what stands for `saved` in the target: `live` if it can, which is only once."""
    kind = type(live)
    if kind is not type(saved) or id(live) in filled:
        return saved
    if kind in _TABLES:
        filled[id(live)] = live
        contents: Any = {key: refill(live.get(key), one, filled) for key, one in saved.items()}
    elif (kind.__module__, kind.__name__) == ("numpy", "ndarray"):
        if not live.flags.writeable or (live.shape, live.dtype) != (saved.shape, saved.dtype):
            return saved
        filled[id(live)] = live
        live[...] = saved
        return live
    elif kind in (list, set) or (kind is collections.deque and live.maxlen == saved.maxlen):
        filled[id(live)] = live
        contents = saved
    else:
        return saved
    live.clear()
    (live.extend if hasattr(live, "extend") else live.update)(contents)
    return live
