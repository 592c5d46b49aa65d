"""Policy documents, briefly."""

import os
from pathlib import Path

import yaml


def policy(name, *rules, **subject):
    """The subject is `team`, `user`, `group` or `everyone`."""
    subject = {key: value for key, value in subject.items() if value}
    named = [{"name": f"r{index}", "failurePolicy": "FailOpen", **rule} for index, rule in enumerate(rules)]
    spec = {"subject": subject, "rules": named}
    return {
        "apiVersion": "inferplane.dev/v1alpha1",
        "kind": "GovernancePolicy",
        "metadata": {"name": name},
        "spec": spec,
    }


def allow(*models):
    return {"modelAccess": {"allow": list(models)}}


def deny(*models):
    return {"modelAccess": {"deny": list(models)}}


def rate(failure_policy="FailOpen", **limits):
    return {"rate": limits, "failurePolicy": failure_policy}


def budget(milli_usd, hard=False, **lease):
    rule = {"budget": {"limitMilliUSD": milli_usd, "hardCap": hard, **({"lease": lease} if lease else {})}}
    return {**rule, "failurePolicy": "FailClosed" if hard else "FailOpen"}


def usd(dollars, period="Month", hard=True, contact=None, **rule):
    """`rule` may hold `per`, `models` and `default`, here and below."""
    block = {"limitUSD": dollars, "period": f"Calendar{period}", "hardCap": hard}
    block |= {"adminContact": contact} if contact else {}
    return {"budget": block, "failurePolicy": "FailClosed" if hard else "FailOpen", **rule}


def quota(tokens, period="Day", **rule):
    block = {"limitTokens": tokens, "period": f"Calendar{period}"}
    return {"tokenQuota": block, "failurePolicy": "FailClosed", **rule}


def concurrency(most, failure_policy="FailOpen", **rule):
    return {"concurrency": {"max": most}, "failurePolicy": failure_policy, **rule}


def unlimited(kind="budget", **rule):
    return {kind: {"unlimited": True}, **rule}


def save(path, *documents):
    """By renaming into place, as the docs advise."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.draft")
    draft.write_text(yaml.dump_all(documents, Dumper=yaml.CSafeDumper, sort_keys=False))
    os.replace(draft, path)
    return path
