"""The names of JavaScript and TypeScript files."""

SUFFIXES = (".js", ".mjs", ".cjs", ".jsx", ".ts", ".mts", ".cts", ".tsx")
MODULES = (*SUFFIXES, ".json")
