"""Prints each way in which the mock's exchanges differ from GitHub's description of its REST API.

usage: check_github.py EXCHANGES

The description is read in the form of githubkit's routes and models, which are generated from it.
A reply may leave fields out, but each field that it has must exist and have the right type.
"""

import json
import re
import sys
import types
import typing
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pydantic
from githubkit_schemas import v2022_11_28 as description
from githubkit_schemas.v2022_11_28 import models


def routes():
    for name in ["actions", "checks", "issues", "pulls", "repos", "users"]:
        source = (Path(description.__file__).parent / "rest" / f"{name}.py").read_text()
        for function in source.split("\n    def "):
            function = function.split("\n    async def ")[0]
            url = re.search(r'url = f?"(.*)"', function)
            method = re.search(r'\.request\(\s*"(\w+)"', function)
            if url and method:
                yield method[1], url[1], function


def model_in(function, pattern):
    found = re.search(pattern, function, re.DOTALL)
    if not found:
        return None
    names = set(re.findall(r"\w+", found[1])) - {"list", "Union"}
    known = {name: getattr(models, name) for name in names}
    return eval(found[1], {"Union": typing.Union, **known})


def fits(value, kind):
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Union, types.UnionType):
        return any(fits(value, option) for option in arguments)
    if origin is list:
        return isinstance(value, list) and all(
            fits(item, arguments[0]) for item in value
        )
    if isinstance(kind, type) and issubclass(kind, pydantic.BaseModel):
        kind.model_rebuild()
        fields = {
            field.alias or name: field for name, field in kind.model_fields.items()
        }
        return isinstance(value, dict) and all(
            key in fields and fits(item, fields[key].annotation)
            for key, item in value.items()
        )
    try:
        pydantic.TypeAdapter(kind).validate_json(json.dumps(value), strict=True)
    except pydantic.ValidationError:
        return False
    return True


def mistakes(exchange, all_routes):
    url = urlsplit(exchange["target"])
    matching = [
        (template.count("{"), function)
        for (method, template), function in all_routes.items()
        if method == exchange["method"]
        and re.fullmatch(re.sub(r"\{\w+\}", "[^/]+", template), url.path)
    ]
    if not matching:
        yield "there is no such route"
        return
    _, function = min(matching)
    for name in parse_qs(url.query):
        if f'"{name}": ' not in function:
            yield f"it has no parameter {name}"
    request = model_in(function, r"type_validate_python\(\s*(\w+),")
    if exchange["request"] is not None and not fits(exchange["request"], request):
        yield f"the request is no {request}"
    reply = model_in(function, r"response_model=(.*?),\n {8,12}(?:error_models|\))")
    if reply and not fits(exchange["reply"], reply):
        yield f"the reply is no {reply}: {exchange['reply']}"


ROUTES = {(method, template): function for method, template, function in routes()}
for exchange in json.loads(Path(sys.argv[1]).read_text()):
    for mistake in mistakes(exchange, ROUTES):
        print(exchange["method"], exchange["target"], mistake)
