"""JSON Schemas as plain nested keys, which no class's name shows in."""


def fields_of(schema, root):
    """Each field at any depth, with `=VALUE` for each choice and `[]` for the items of a list or a table."""
    if "$ref" in schema:
        target = root
        for step in schema["$ref"].split("/")[1:]:
            target = target[step]
        return fields_of(target, root)
    found = {name: fields_of(one, root) for name, one in schema.get("properties", {}).items()}
    found |= {f"={value}": {} for value in schema.get("enum", [schema["const"]] if "const" in schema else [])}
    for inner in (schema.get("items"), schema.get("additionalProperties")):
        if isinstance(inner, dict) and (within := fields_of(inner, root)):
            found["[]"] = within
    for alternative in schema.get("anyOf", []) + schema.get("oneOf", []):
        found |= fields_of(alternative, root)
    return found


def routes_of(openapi):
    """Each route's parameters, and the fields of its body and of its successful responses."""

    def contents(message):
        return {kind: fields_of(one.get("schema", {}), openapi) for kind, one in message.get("content", {}).items()}

    return {
        f"{method.upper()} {path}": {
            "parameters": {one["name"]: one["in"] for one in route.get("parameters", [])},
            "body": contents(route.get("requestBody", {})),
            **{status: contents(response) for status, response in route["responses"].items() if status < "300"},
        }
        for path, methods in openapi["paths"].items()
        for method, route in methods.items()
        if "/browser" not in path
    }
