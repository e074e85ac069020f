"""Validation against a JSON Schema, with the errors in pydantic's layout."""

from collections.abc import Callable, Iterator
from typing import Any

from pydantic_core import ErrorDetails

from reflexion_graph.errors import InputError
from reflexion_graph.types import Json


def json_schema_errors(schema: Json) -> Callable[[Any], list[ErrorDetails]]:
    """Check a schema, and return the function that lists the errors in some data."""
    import jsonschema  # It is slow to import, and a pydantic model does not need it.
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    kind = jsonschema.validators.validator_for(schema, default=jsonschema.Draft202012Validator)
    try:
        kind.check_schema(schema)
    except jsonschema.SchemaError as error:
        raise InputError(f"Invalid JSON Schema at {error.json_path}: {error.message}.") from None
    if not schema.keys() & kind.VALIDATORS.keys():
        raise InputError(f"This JSON Schema would pass anything. Its keys are {list(schema)}.")
    # With a registry of its own, a validator never downloads what a `$ref` names.
    validator = kind(schema, format_checker=kind.FORMAT_CHECKER, registry=Registry())

    def errors_in(data: Any) -> list[ErrorDetails]:
        try:
            found = [each for error in validator.iter_errors(data) for each in _details(error)]
        except Unresolvable as error:
            raise InputError(f"The JSON Schema refers to {error.ref}, which it lacks.") from None
        return list({(each["loc"], each["msg"]): each for each in found}.values())

    return errors_in


def _details(error: Any) -> Iterator[ErrorDetails]:
    """A missing or an unknown key is placed at that key, so that it can be mended alone."""
    place, value = tuple(error.absolute_path), error.instance
    closed = error.validator == "additionalProperties" and "patternProperties" not in error.schema
    if error.validator == "required":
        for key in (key for key in error.validator_value if key not in value):
            yield {"type": "missing", "loc": (*place, key), "msg": "Field required", "input": value}
    elif closed:
        for key in (key for key in value if key not in error.schema.get("properties", ())):
            about = "This key is not allowed"
            yield {
                "type": "extra_forbidden",
                "loc": (*place, key),
                "msg": about,
                "input": value[key],
            }
    else:
        yield {
            "type": f"wrong_{error.validator}",
            "loc": place,
            "msg": error.message,
            "input": value,
        }
