"""Our own JSON files, each of which names its format and version."""

import json
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from napari_mmreg.errors import InputError
from napari_mmreg.files import StrPath
from napari_mmreg.io.source import reading

Record = TypeVar("Record", bound=BaseModel)


def parse_record(path: StrPath, text: str | bytes, model: type[Record]) -> Record:
    """Check the JSON from `path` against a model, whose `format` and `version` fields default to what we write."""
    kind, newest = (model.model_fields[name].default for name in ("format", "version"))
    with reading(path):
        stored = json.loads(text)
        if not isinstance(stored, dict) or stored.get("format") != kind:
            raise InputError(f"{path} is another program's file; choose a {kind}")
        if stored["version"] > newest:
            raise InputError(
                f"{path} has format {stored['version']}, and this version reads {newest}; upgrade napari-mmreg"
            )
        try:
            return model.model_validate(stored)
        except ValidationError as error:
            raise ValueError("{loc}: {msg}".format_map(error.errors()[0])) from None
