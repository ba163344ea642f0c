"""ask_prometheus.py ADDRESS DASHBOARD: prints what each panel's queries return, by title, and the alerts."""

import json
import sys
import urllib.parse
import urllib.request
from typing import Any


def ask(query: str) -> Any:
    for variable, value in (("$instance", ".*"), ("$device", "rxe0"), ("$resource", "ah")):
        query = query.replace(variable, value)
    with urllib.request.urlopen(f"http://{sys.argv[1]}/api/v1/query?query={urllib.parse.quote(query)}") as reply:
        return [{**series["metric"], "value": series["value"][1]} for series in json.load(reply)["data"]["result"]]


with open(sys.argv[2], encoding="utf-8") as file:
    answers = {panel["title"]: [ask(each["expr"]) for each in panel["targets"]] for panel in json.load(file)["panels"]}
print(json.dumps({"panels": answers, "alerts": ask("ALERTS")}))
