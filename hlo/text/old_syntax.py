"""Other spellings of opcodes and attributes, mostly those that XLA once printed and now rejects."""

import re

from hlosim.hlo.ir.scanner import without_comments

RENAMED_OPCODES = {
    "cross-replica-sum": "all-reduce",
    "all-reduce-scatter": "reduce-scatter",
    "dot-general": "dot",
}
RENAMED_ATTRIBUTES = {
    "output_window_dims": "offset_dims",
    "elided_window_dims": "collapsed_slice_dims",
    "gather_dims_to_operand_dims": "start_index_map",
    "window_bounds": "slice_sizes",
}

# A brace group is a layout, not the data, only where more data follows it.
_ARRAY_PREFIX = re.compile(r"[a-z]\w*\[[\d,\s]*\]\s*(?:\{[\d,\s]*\}\s*(?=\{))?")
_TUPLE_PREFIX = re.compile(r"\(\s*[a-z]\w*\[[^()]*\)\s*(?=\()")


def modern_groups(group_ids: str) -> str:
    """Turn `replica_group_ids={0,1,0,1}`, each replica's group, into the groups `{{0,2},{1,3}}`."""
    groups: dict[str, list[str]] = {}
    for replica, group in enumerate(re.findall(r"\d+", group_ids)):
        groups.setdefault(group, []).append(str(replica))
    listed = ",".join("{" + ",".join(members) + "}" for members in groups.values())
    return "{" + listed + "}"


def modern_literal(text: str) -> str:
    """Return a literal without the shape that used to stand in front of it."""
    if "[" not in text:
        return text
    return _ARRAY_PREFIX.sub("", _TUPLE_PREFIX.sub("", without_comments(text))).strip()
