"""Brief ways to spend, and to read what was spent."""

import csv
import io

from pdp.v1 import reports_pb2 as pb
from tests.support.admin import token_of


def viewers(**teams):
    """Arguments for `start` that give each name a viewer's token, for those teams or with None for all."""
    slots = [
        {"subject": f"user:{name}", "env": f"TOKEN_{name}", "viewer": True} | ({"teams": seen} if seen else {})
        for name, seen in teams.items()
    ]
    return {"adminTokens": slots, "env": {f"TOKEN_{name}": token_of(name) for name in teams}}


def report(admin, *by, view=None, **query):
    return admin.ReportUsage(pb.ReportUsageRequest(query=pb.UsageQuery(by=by, **query), view=view))


def csv_rows(text):
    return list(csv.DictReader(io.StringIO(text.removeprefix("\ufeff"), newline="")))
