"""Prints docs/api.md, from the docstrings of all that `import agefl` offers: `make api-page`."""

import inspect
import re

import agefl

LONGEST_DEFAULT = 40
GROUPS = {
    "Commands": ["run", "train", "compare", "reproduce", "report", "init", "Results"],
    "In a Flower app": ["AgeAwareCache", "discard", "flower_apps"],
    "Schedulers and selectors": [
        *("Observation", "Decision", "PolicyScheduler"),
        *("SlotObservation", "SlotPolicyScheduler"),
    ],
    "Errors and notes": ["InputError", "RunError", "Note"],
}


def signature_of(name, offered):
    """How it is called, without annotations. Nothing for what users are only given."""
    if name.endswith("Observation") or "Exception" in str(getattr(offered, "__mro__", "")):
        return ""
    signature = inspect.signature(offered)
    bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    bare = [
        each.replace(default=...) if len(repr(each.default)) > LONGEST_DEFAULT else each
        for each in bare
    ]
    shown = signature.replace(parameters=bare, return_annotation=signature.empty)
    return f"`agefl.{name}{shown}`\n\n".replace("Ellipsis", "…").replace("<factory>", "…")


def as_markdown(docstring):
    """Each Google-style section becomes a list."""

    def section(found):
        items = re.sub(r"\n {8,}", " ", found[2])
        items = re.sub(r"^ {4}([\w*, ]+): ", r"- `\1`: ", items, flags=re.MULTILINE)
        if not items.startswith("- "):
            return f"*{found[1]}:* {' '.join(items.split())}\n"
        return f"*{found[1]}:*\n\n{items}"

    return re.sub(r"^(\w+):\n((?: {4}.*\n?)+)", section, docstring, flags=re.MULTILINE).strip()


def page():
    parts = ["# Python API", "All that `import agefl` offers. Anything else may change."]
    for title, names in GROUPS.items():
        parts.append(f"## {title}")
        for name in names:
            offered = getattr(agefl, name)
            text = as_markdown(inspect.getdoc(offered))
            parts.append(f"### {name}\n\n{signature_of(name, offered)}{text}")
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    print(page(), end="")
