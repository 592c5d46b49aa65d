"""Prints the chart's values.schema.json. Its `config` is pdp.yaml's own schema, less what the chart sets."""

import json

from pdp.authoring.schemas import schema_text

SET_BY_THE_CHART = "policies", "listen", "adminListen", "httpListen", "stateDir", "database", "drainSeconds"
SET_IN_GATEWAY = "listen", "tls", "insecure", "stopSeconds"


def fields(**properties):
    return {"type": "object", "additionalProperties": False, "required": [*properties], "properties": properties}


def listed(items, **more):
    return {"type": "array", "items": items, **more}


def whole(least, most=2**31 - 1):
    return {"type": "integer", "minimum": least, "maximum": most}


def matching(pattern):
    return {"type": "string", "pattern": f"^({pattern})$"}


def values_schema():
    config = json.loads(schema_text("config"))
    dialect, definitions = config.pop("$schema"), config.pop("definitions")
    for schema, names in ((config, SET_BY_THE_CHART), (definitions["GatewayEntry"], SET_IN_GATEWAY)):
        for name in names:
            del schema["properties"][name]
    # The chart cannot know the addresses at which people reach these.
    config["dependencies"] = {"signIn": ["consoleUrl", "gatewayUrl"]}
    object_name = "[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?"
    name, text, anything = matching(object_name), {"type": "string", "minLength": 1}, {"type": "object"}
    texts = {"type": "object", "additionalProperties": {"type": "string"}}
    service = fields(
        type={"enum": ["ClusterIP", "NodePort", "LoadBalancer"]}, port=whole(1, 65535), annotations=texts
    )
    amount = matching(r"[0-9.]+(m|[kMGT]|[KMGT]i)?") | {"type": ["number", "string"]}
    amounts = {"type": "object", "additionalProperties": amount}
    resources = fields(requests=amounts, limits=amounts) | {"required": []}
    values = fields(
        image=fields(
            repository=text,
            tag=matching(r"[\w.:@-]*"),
            pullPolicy={"enum": ["Always", "IfNotPresent", "Never"]},
            pullSecrets=listed(name),
        ),
        config=config,
        env=texts | {"propertyNames": matching(r"[A-Za-z_]\w*")},
        policyConfigMaps=listed(name, minItems=1, uniqueItems=True),
        database=fields(secret=name, runtimeRole=text, sidecarRole=text),
        listenHost={"enum": ["0.0.0.0", "[::]"]},
        gateway=fields(
            replicas=whole(0),
            envSecrets=listed(name),
            tlsSecret=matching(f"|{object_name}"),
            drainSeconds=whole(0, 3600),
            stopSeconds=whole(0, 86_400),
            maxUnavailable={"anyOf": [whole(0), matching("[0-9]{1,3}%")]},
            service=service,
            resources=resources,
        ),
        admin=fields(secret=name, envSecrets=listed(name), service=service, resources=resources),
        podAnnotations=texts,
        podLabels=texts,
        nodeSelector=texts,
        tolerations=listed(anything),
        affinity=anything,
        volumes=listed(anything),
        volumeMounts=listed(anything),
    )
    # Helm passes this to a chart that another one includes.
    values["properties"]["global"] = anything
    return json.dumps({"$schema": dialect, **values, "definitions": definitions}, indent=2) + "\n"


if __name__ == "__main__":
    print(values_schema(), end="")
