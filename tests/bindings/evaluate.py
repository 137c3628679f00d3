"""Evaluates a JSON list of expressions with one binding. HTCondor's can crash, so this is a process."""

import importlib
import json
import pickle
import sys
import tempfile

h = importlib.import_module(sys.argv[1])
d = importlib.import_module(f"{sys.argv[1]}.dags")


def described(event):
    values = {key: repr(event[key]) for key in event}
    return [event.type.name, event.cluster, event.proc, event.timestamp, repr(event), sorted(values.items())]


def after(subject, change):
    change(subject)
    return subject


def written(build):
    """The statements of the DAG file, and the other files' texts, once `build` has filled in a DAG."""
    with tempfile.TemporaryDirectory() as folder:
        path = d.write_dag(after(d.DAG(), build), folder)
        lines = sorted(line for line in path.read_text().splitlines() if not line.startswith("#"))
        return lines, sorted((each.name, each.read_text()) for each in path.parent.iterdir() if each != path)


def layer(dag, name, size, **settings):
    return dag.layer(name=name, vars=[{"n": n} for n in range(size)], **settings)


def answer(expression):
    names = {"h": h, "c": h.classad, "described": described, "after": after, "pickle": pickle}
    names |= {"d": d, "written": written, "layer": layer}
    try:
        return repr(eval(expression, names))
    except Exception as error:
        return f"raises {type(error).__name__}"


json.dump([answer(expression) for expression in json.load(sys.stdin)], sys.stdout)
