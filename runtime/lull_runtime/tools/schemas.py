"""Builds the JSON Schemas of the built-in tools' arguments."""

from lull_runtime.messages import Json


def record(required: Json, **optional: Json) -> Json:
    """Return the schema of an object with these members."""
    schema: Json = {"type": "object", "properties": {**required, **optional}}
    if required:
        schema["required"] = list(required)
    return schema


def text(description: str) -> Json:
    """Return the schema of a string."""
    return {"type": "string", "description": description}


def count(description: str, least: int = 1) -> Json:
    """Return the schema of a whole number from `least` up."""
    return {"type": "integer", "minimum": least, "description": description}


FILE = text("File path, relative or absolute")
FOLDER = text("Folder (default: the working directory)")
