"""The shapes in which a console log reaches people."""

import gzip
import re

JENKINS = "[2026-08-12T13:20:19.395Z] "
ACTIONS = "2026-08-12T13:20:19.3950000Z "


def each_line(template, change=str):
    return lambda log: "".join(template.format(change(line)) + "\n" for line in log.splitlines())


SHAPES = {
    "jenkins": each_line(JENKINS + "{}"),
    "jenkins, pasted": each_line(JENKINS + "{}", str.strip),
    "jenkins, clock only": each_line("13:20:19  {}"),
    "jenkins note": each_line("\x1b[8mha:////4FAIL+Passed==\x1b[0m{}"),
    "actions": each_line(ACTIONS + "{}"),
    "gh run view": each_line("build\tRun tests\t" + ACTIONS + "{}"),
    "ctest": each_line("12: {}"),
    "comment": each_line("> {}"),
    "command output": each_line("# | {}"),
    "stacked": each_line("> " + ACTIONS + "3: {}"),
    "colour": each_line("\x1b[1;31m{}\x1b[0m", lambda line: line.replace(": ", "\x1b[m: ")),
    "links": lambda log: re.sub(r"\d\d", r"[\g<0>](https://example.org/1)", log),
    "no-break spaces": lambda log: log.replace(" ", "\N{NO-BREAK SPACE}"),
    "crlf": lambda log: log.replace("\n", "\r\n"),
    "cr": lambda log: log.replace("\n", "\r"),
    "blank lines": each_line("{}\n"),
    "no last newline": str.rstrip,
    "bom": lambda log: log.encode("utf-8-sig"),
    "utf-16": lambda log: log.replace("\n", "\r\n").encode("utf-16"),
    "utf-16be": lambda log: ("\ufeff" + log).encode("utf-16-be"),
    "stray bytes": lambda log: b"\x80" + log.encode().replace(b"\n", b"\xe9\n\xff\0"),
    "gzip": lambda log: gzip.compress(log.encode("utf-16")),
}
TAGGED_SHAPES = {
    "shard": each_line(JENKINS + "[GPU 3] {}"),
    "branch": each_line("[gfx942] {}"),
}


def facts(answer):
    faults = [(fault["kind"], fault["node"]) for fault in answer["faults"]]
    return answer["verdict"], answer["finished"], answer["total"], answer["failed_tests"], faults
