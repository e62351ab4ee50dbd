"""Prints each YAML file's mistakes by a JSON Schema. usage: check_schema.py SCHEMA FILE..."""

import json
import sys
from pathlib import Path

import jsonschema
import yaml

schema = json.loads(Path(sys.argv[1]).read_text())
jsonschema.Draft7Validator.check_schema(schema)
for file in sys.argv[2:]:
    for error in jsonschema.Draft7Validator(schema).iter_errors(
        yaml.safe_load(Path(file).read_text())
    ):
        print(file, error.json_path, error.message)
