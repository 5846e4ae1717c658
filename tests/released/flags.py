"""What `--help` offers. Run as `write_pipeline.py` is run, it writes `flags.toml`."""

import json
import re
from pathlib import Path

from tests.released.command import semiparse

FLAGS = Path(__file__).with_name("flags.toml")


def entries(page, heading):
    """Each entry under a heading, as its term and its description."""
    section = re.search(rf"^{heading}:\n((?: .*\n)+)", page, re.MULTILINE)
    for entry in re.findall(r"^  (\S.*(?:\n   .*)*)", section[1] if section else "", re.MULTILINE):
        term, *description = re.split(r"\s{2,}", entry)
        yield term, " ".join(description)


def terms_of_use(description):
    table = {"required": True} if re.search(r"[\[ ]required]$", description) else {}
    if default := re.search(r"\[default: ([^;\]]*)", description):
        table["default"] = default[1]
    return table


def offered(command):
    """Arguments by their position, and options by their flags."""
    page = semiparse(command, "--help")
    arguments = enumerate(entries(page, "Arguments"), 1)
    table = {f"argument-{position}": terms_of_use(description) for position, (_, description) in arguments}
    for term, description in entries(page, "Options"):
        words = re.split(r",? (?:/ )?", term)
        value = next((word for word in words if not word.startswith("-")), "")
        option = {"takes_value": bool(value)} | terms_of_use(description)
        if "|" in value and value.islower():
            option["choices"] = re.search(r"[\w-]+(\|[\w-]+)+", value)[0].split("|")
        table |= {word: option for word in words if word.startswith("-")}
    return table


if __name__ == "__main__":
    with FLAGS.open("w") as file:
        for command, _ in entries(semiparse("--help"), "Commands"):
            print(f"[{command}]", file=file)
            for flag, table in offered(command).items():
                pairs = ", ".join(f"{key} = {json.dumps(value)}" for key, value in table.items())
                print(f"{flag} = {{{pairs}}}", file=file)
