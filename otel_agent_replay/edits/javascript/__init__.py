"""Reads JavaScript and TypeScript, so that the rules of `verify` hold for them as they do for Python."""

SUFFIXES = (".js", ".mjs", ".cjs", ".jsx", ".ts", ".mts", ".cts", ".tsx")
MODULES = (*SUFFIXES, ".json")
