"""Why a deploy is sure to fail, found before its first change. Only `lookups` and `admission` do I/O."""
