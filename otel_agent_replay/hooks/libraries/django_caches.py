"""Hooks for the rows that Django caches for the life of a process: content types and sites.

A request that finds one in the cache sends no query, but its replay starts with an empty cache. So a row that
a run uses and did not fetch itself is recorded as a read, and a replay puts it in the cache first.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from ...model.effect import ReadKind
from ..containment import contained
from ..patches import patch
from ..session import MISSING, Scope, current

_CONTENT_TYPES, _SITES = "django content types", "django sites"

# For each run or tool call, the rows that it has fetched or recorded.
_known: WeakKeyDictionary[Any, set[tuple[str, str, Any]]] = WeakKeyDictionary()


def _is_first_use(scope: Scope, cache: str, row: Any) -> bool:
    known = _known.setdefault(scope.parent or scope.session, set())
    # `_state.db` is the alias of the database that a model instance came from.
    if (identity := (cache, row._state.db, row.pk)) in known:
        return False
    known.add(identity)
    return True


def _record(scope: Scope, cache: str, row: Any, keys: list[Any]) -> None:
    fields = {field.attname: getattr(row, field.attname) for field in row._meta.concrete_fields}
    value = {"database": row._state.db, "fields": fields, "keys": keys}
    scope.session.record_read(scope, ReadKind.LIBRARY_RESULT, cache, value)


def _recorded_rows(scope: Scope, cache: str, model: Any) -> Iterator[tuple[Any, list[Any]]]:
    """Yield each recorded row that has not been served yet, with its keys in the cache."""
    while (value := scope.session.recorded_read(scope, ReadKind.LIBRARY_RESULT, cache)) is not MISSING:
        fields = value["fields"]
        yield model.from_db(value["database"], list(fields), list(fields.values())), value["keys"]


def _get_content_type(wrapped: Any, manager: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if (scope := current()) is None:
        return wrapped(*args, **kwargs)
    with contained(scope.session, "serving Django's content types"):
        for row, _ in _recorded_rows(scope, _CONTENT_TYPES, manager.model):
            manager._cache.setdefault(row._state.db, {}).update(
                {row.pk: row, (row.app_label, row.model): row}  # as `_add_to_cache` does
            )
    result = wrapped(*args, **kwargs)
    with contained(scope.session, "recording Django's content types"):
        for row in result.values() if isinstance(result, dict) else [result]:
            if _is_first_use(scope, _CONTENT_TYPES, row):
                _record(scope, _CONTENT_TYPES, row, [])
    return result


def _add_content_type(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if scope := current():
        with contained(scope.session, "recording Django's content types"):
            _is_first_use(scope, _CONTENT_TYPES, args[-1])
    return wrapped(*args, **kwargs)


def _get_site(module: Any, wrapped: Any, manager: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if (scope := current()) is None:
        return wrapped(*args, **kwargs)
    with contained(scope.session, "serving Django's sites"):
        for row, keys in _recorded_rows(scope, _SITES, manager.model):
            module.SITE_CACHE.update(dict.fromkeys(keys, row))
    cached = module.SITE_CACHE.copy()
    site = wrapped(*args, **kwargs)
    with contained(scope.session, "recording Django's sites"):
        keys = [key for key, each in cached.items() if each is site]
        if _is_first_use(scope, _SITES, site) and keys:
            _record(scope, _SITES, site, keys)
    return site


def install_content_types(module: Any) -> None:
    for name in "get_by_natural_key", "get_for_id", "get_for_model", "get_for_models":
        patch(module.ContentTypeManager, name, _get_content_type)
    # This private method is given each row that a query has just fetched.
    patch(module.ContentTypeManager, "_add_to_cache", _add_content_type)


def install_sites(module: Any) -> None:
    patch(module.SiteManager, "get_current", partial(_get_site, module))
