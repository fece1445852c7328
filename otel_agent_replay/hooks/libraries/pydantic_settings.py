"""Tells which variables pydantic's settings use, out of the whole environment that they copy."""

from collections.abc import Callable
from typing import Any

from ...model.effect import ReadKind
from ..ambient import held_variables, variables
from ..containment import contained
from ..patches import argument, patch
from ..session import MISSING, Scope, current


def _get_field_value(wrapped: Any, source: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Wrap the lookup of one field, in the environment or in `.env` files."""
    if scope := current():
        with contained(scope.session, "recording a setting"):
            # This private method gives the field's variables, with the prefix and aliases applied.
            found = source._extract_field_info(
                argument(args, kwargs, 0, "field"), argument(args, kwargs, 1, "field_name")
            )
            for _, name, _ in found:
                matches = _use(scope, name, source.env_nested_delimiter, exact_case=source.case_sensitive)
                if not hasattr(source, "env_file"):
                    _hide_new_variables(scope, name, source.env_vars, matches)
            if hasattr(source, "env_file") and source.config.get("extra") != "ignore":
                for name in source.env_vars:  # the file's other variables become fields, or errors
                    _use(scope, name, None, exact_case=source.case_sensitive)
    return wrapped(*args, **kwargs)


def _call_v1(wrapped: Any, source: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Wrap pydantic 1's source, which looks up every field at once."""
    values = wrapped(*args, **kwargs)
    if scope := current():
        with contained(scope.session, "recording a setting"):
            settings = argument(args, kwargs, 0, "settings")
            for field in settings.__fields__.values():
                for name in field.field_info.extra["env_names"]:
                    _use(
                        scope,
                        name,
                        source.env_nested_delimiter,
                        exact_case=settings.__config__.case_sensitive,
                    )
    return values


def _use(scope: Scope, wanted: str, delimiter: str | None, *, exact_case: bool) -> Callable[[str], bool]:
    """Record a field's variable and those nested under it. Return the test for their names."""

    def matches(name: str) -> bool:
        name = name if exact_case else name.lower()
        return name == wanted or bool(delimiter and name.startswith(wanted + delimiter))

    for held in held_variables.visible_to(scope.session):
        held.use_matching(matches)
    return matches


def _hide_new_variables(
    scope: Scope, wanted: str, copy: dict[str, Any], matches: Callable[[str], bool]
) -> None:
    """Record which of a field's variables are set, and in a replay remove from the copy any that were not."""
    key = f"field {wanted}"
    names = [name for name in copy if matches(name)]
    if (recorded := scope.session.recorded_read(scope, ReadKind.VARIABLE_NAMES, key)) is not MISSING:
        for name in names:
            spellings = name, name.upper()
            is_given = any(
                variables.is_assigned(each)
                or scope.session.recorded_read(scope, ReadKind.VARIABLE, each) is not MISSING
                for each in spellings
            )
            if name not in recorded and not is_given:
                del copy[name]
    if key not in scope.session.state.recorded_variables:
        scope.session.state.recorded_variables.add(key)
        scope.session.record_read(
            Scope(scope.session), ReadKind.VARIABLE_NAMES, key, list(filter(copy.__contains__, names))
        )


def install(module: Any) -> None:
    patch(module.EnvSettingsSource, "get_field_value", _get_field_value)


def install_v1(module: Any) -> None:
    if "EnvSettingsSource" in vars(module):  # pydantic 2 keeps an empty module of the old name
        patch(module.EnvSettingsSource, "__call__", _call_v1)
