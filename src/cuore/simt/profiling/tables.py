"""What generated code shares with the counter and the tracer. It mirrors native/tools/tables.h."""

from cuore.simt.abi import Layout

TOOL_WORD_OFFSET = 4088
PATTERN_BITS = 12
VALUE_BITS = 4

PROBE = Layout(("i32", "first_site site_count"), ("i8", "space"))
PROBE_SITE = Layout(("i8", "kind size offset pairs"))
COUNTER_TABLES = Layout(("ptr", "probes sites notes"), ("i64", "id"), ("i32", "site_count block_count"))
PATTERN_SLOT = Layout(
    ("i64", "hits key begin size"), ("i32", " ".join(f"tag.{lane}" for lane in range(32))), ("i32", "pattern")
)
BLOCK_COUNT = Layout(("i64", "warps threads bulk_bytes splits"))
WATCHED = Layout(("i32", "warp lanes"))
