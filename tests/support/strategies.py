import json

import yaml
from hypothesis import strategies as st

_KEYS = st.sampled_from(["a", "b", "a/b", "0", "10", "é", "dict", "shape", "a%2Fb"])


def nests(leaves):
    return st.recursive(
        leaves,
        lambda inner: (
            st.dictionaries(_KEYS, inner, min_size=1, max_size=3)
            | st.lists(inner, min_size=1, max_size=12).map(tuple)
        ),
        max_leaves=14,
    )


_SCALARS = st.sampled_from(
    [
        *["", "~", "0", "1", "2", "-1", "1.5", "2M", "1e999", "nan", "true", "{}", "[]", "*x", "'"],
        *["a", "pong", "atari5", "gpu", "tpu", "é", "..", "a b", "1:00:00", '"\\0"', '"\\ud800"'],
    ]
)


def yaml_documents(keys):
    """Files with real keys in any arrangement, and values of any kind."""

    def pairs(values):
        return st.lists(st.tuples(st.sampled_from(keys), values), min_size=1, max_size=3)

    values = st.recursive(
        _SCALARS,
        lambda inner: (
            pairs(inner).map(lambda each: "{" + ", ".join(map(": ".join, each)) + "}")
            | st.lists(inner, max_size=3).map(lambda each: f"[{', '.join(each)}]")
        ),
        max_leaves=4,
    )
    return pairs(values).map(lambda each: "\n".join(map(": ".join, each)))


def respellings(text):
    """Yields the bytes of a YAML file as other editors and programs would save it."""
    yield text.replace("\n", "\r\n").encode("utf-8-sig")
    yield text.encode("utf-16")
    yield f"---\n# é\n{text.rstrip()}  \n...".encode()
    data = yaml.safe_load(text)
    yield json.dumps(data, indent="\t").encode()
    for is_flow in (True, False):
        yield yaml.safe_dump(data, default_flow_style=is_flow, sort_keys=False).encode()
